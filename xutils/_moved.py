"""Modules that have moved. Users' pickles name the old paths, so those go on resolving."""

import importlib
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

# Former modules of each public package, whose names that package exports.
_FORMER = {
    "xutils.distributed": "_processes _sync",
    "xutils.metrics": """_base _batch _pixels _registry _sample_mean agreement basic bootstrap
        by_query confusion curves deviations disparity distributions functions generative hinge
        intelligibility interval joint_ratios label_ranking loss operating_points probability
        quantile ranking running surfaces top_k""",
    "xutils.metrics.kinds": "_base _moments _samples",
    "xutils.serialization": "_background _checkpointer _trees",
}
MOVED = {
    **{f"{new}.{old}": new for new, modules in _FORMER.items() for old in modules.split()},
    "xutils.backend.states": "xutils.backend.storage",
    "xutils.distributed._world": "xutils._comm.communicator",
    "xutils.evaluation._compare": "xutils.reports",
    "xutils.evaluation._report": "xutils.reports",
    "xutils.evaluation._table": "xutils.reports",
    "xutils.metrics._checks": "xutils._engine.checks",
    "xutils.metrics._schema": "xutils._engine.schema",
    "xutils.metrics._sources": "xutils._engine.inputs",
    "xutils.metrics.kinds._totals": "xutils._engine.kinds.totals",
    "xutils.serialization._errors": "xutils.serialization.format.errors",
    "xutils.serialization._models": "xutils.serialization.tree.models",
    "xutils.serialization._structure": "xutils.serialization.tree.structure",
    "xutils_jax.states": "xutils_jax.models.nnx",
}


class _Forwarder:
    """Imports an old path as a module that hands out the names of the new one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new = importlib.import_module(MOVED[module.__name__])
        vars(module)["__getattr__"] = partial(getattr, new)


sys.meta_path.append(_Forwarder())
