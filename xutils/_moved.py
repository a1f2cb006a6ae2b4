"""Modules that have moved. Users' pickles name the old paths, so those go on resolving."""

import importlib
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType

_FLAT_METRICS = """
_pixels _sample_mean agreement basic bootstrap by_query confusion curves deviations disparity
distributions functions generative hinge intelligibility interval joint_ratios label_ranking loss
operating_points probability quantile ranking running surfaces top_k
""".split()  # noqa: SIM905
MOVED = {
    **{f"xutils.metrics.{name}": "xutils.metrics" for name in _FLAT_METRICS},
    "xutils.backend.states": "xutils.backend.storage",
    "xutils.distributed._processes": "xutils._comm.processes",
    "xutils.distributed._sync": "xutils._engine.syncing",
    "xutils.distributed._world": "xutils._comm.communicator",
    "xutils.evaluation._compare": "xutils.reports",
    "xutils.evaluation._report": "xutils.reports",
    "xutils.evaluation._table": "xutils.reports",
    "xutils.metrics._base": "xutils._engine.metric",
    "xutils.metrics._batch": "xutils._engine.batch",
    "xutils.metrics._checks": "xutils._engine.checks",
    "xutils.metrics._describe": "xutils._engine.description",
    "xutils.metrics._registry": "xutils._engine.registry",
    "xutils.metrics._schema": "xutils._engine.schema",
    "xutils.metrics._sources": "xutils._engine.inputs",
    "xutils.metrics.kinds._base": "xutils._engine.kinds.base",
    "xutils.metrics.kinds._moments": "xutils._engine.kinds.moments",
    "xutils.metrics.kinds._samples": "xutils._engine.kinds.samples",
    "xutils.metrics.kinds._totals": "xutils._engine.kinds.totals",
    "xutils.serialization._background": "xutils.serialization.checkpoint.background",
    "xutils.serialization._checkpointer": "xutils.serialization.checkpoint.checkpointer",
    "xutils.serialization._errors": "xutils.serialization.format.errors",
    "xutils.serialization._models": "xutils.serialization.tree.models",
    "xutils.serialization._structure": "xutils.serialization.tree.structure",
    "xutils.serialization._trees": "xutils.serialization.tree.files",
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
