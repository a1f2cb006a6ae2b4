"""Finding the backend of an array, a model or a name.

torch.compile traces the array look-ups, so they keep no cache and import with plain statements.
"""

import importlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

from xutils._extras import require
from xutils._tree import is_array, tree_leaves
from xutils.backend.arrays import Arrays
from xutils.backend.collectives import Collectives
from xutils.backend.models import Models
from xutils.backend.random import Random
from xutils.backend.shards import Shards
from xutils.backend.states import States
from xutils.backend.training import Training

NAMES = ("numpy", "torch", "jax")
_BACKEND_OF_PACKAGE = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "flax": "jax"}


@dataclass(frozen=True)
class Backend:
    """One framework's implementations of the interface, each imported at first use."""

    name: str

    @property
    def arrays(self) -> Arrays:
        return cast(Arrays, self._part("arrays"))

    @property
    def models(self) -> Models:
        return cast(Models, self._part("models"))

    @property
    def training(self) -> Training:
        return cast(Training, self._part("training"))

    @property
    def random(self) -> Random:
        return cast(Random, self._part("random"))

    @property
    def states(self) -> States:
        return cast(States, self._part("states"))

    @property
    def collectives(self) -> Collectives:
        return cast(Collectives, self._part("collectives"))

    @property
    def shards(self) -> Shards:
        return cast(Shards, self._part("shards"))

    def _part(self, part: str) -> object:
        """The instance `xutils_<name>.<part>.<PART>`."""
        return getattr(importlib.import_module(f"xutils_{self.name}.{part}"), part.upper())


def backend_for(source: Any) -> Backend:
    """The backend that `source` names or belongs to: a name, array, model or tree of them.

    What belongs to no framework, None included, is NumPy's.
    """
    if not isinstance(source, str):
        return Backend(_owner_of(source) or _common(map(_owner_of, tree_leaves(source))) or "numpy")
    if source not in NAMES:
        raise ValueError(f"unknown backend {source!r}: choose from {', '.join(NAMES)}")
    require(source, extra=source)
    return Backend(source)


def imported_backends() -> list[Backend]:
    """The backends whose framework this program has already imported, NumPy first."""
    return [Backend(name) for name in NAMES if sys.modules.get(name) is not None]


def arrays_for(*values: Any) -> tuple[Arrays, Any]:
    """The array operations for `values`, and the one among them whose device the rest follow.

    NumPy arrays and Python numbers defer to a framework's arrays, and the host to an accelerator.
    """
    frameworks = [_framework_of(value) for value in values]
    framework = _common(frameworks)
    if framework is not None:
        ops = _arrays_named(framework)
        own = [values[i] for i, name in enumerate(frameworks) if name is not None]
        for value in own:
            if not ops.on_host(value):
                return ops, value
        return ops, own[0]
    for value in values:
        if hasattr(value, "__array_namespace__"):
            namespace = value.__array_namespace__()
            if namespace.__name__ != "numpy":
                return Arrays(namespace), value
    return _arrays_named("numpy"), None


def arrays_like(like: Any) -> tuple[Arrays, Any]:
    """As `arrays_for`, for a `like=` argument: a backend's name, an array, or None for NumPy."""
    if isinstance(like, str) and like in NAMES and sys.modules.get(like) is not None:
        return _arrays_named(like), None
    if isinstance(like, str):
        return backend_for(like).arrays, None
    if like is not None and not is_array(like):
        raise ValueError(
            f"like must be an array or one of {', '.join(NAMES)}, got {type(like).__name__}"
        )
    return arrays_for(like)


def _framework_of(value: object) -> str | None:
    """The framework whose array `value` is."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return "torch"
    if isinstance(value, (int, float, type(None))):
        return None
    jax = sys.modules.get("jax")
    return "jax" if jax is not None and isinstance(value, jax.Array) else None


def _owner_of(value: object) -> str | None:
    """The framework that `value` belongs to, be it an array, a module or an optimizer."""
    packages = [cls.__module__.partition(".")[0] for cls in type(value).__mro__]
    return next((_BACKEND_OF_PACKAGE[p] for p in packages if p in _BACKEND_OF_PACKAGE), None)


def _common(frameworks: Iterable[str | None]) -> str | None:
    common = None
    for framework in frameworks:
        if common and framework and framework != common:
            raise ValueError(
                f"got {common} arrays beside {framework} arrays: convert one side, "
                "or pass it as NumPy arrays, which go with either"
            )
        common = common or framework
    return common


def _arrays_named(name: str) -> Arrays:
    if name == "torch":
        import xutils_torch.arrays

        return xutils_torch.arrays.ARRAYS
    if name == "jax":
        import xutils_jax.arrays

        return xutils_jax.arrays.ARRAYS
    import xutils_numpy.arrays

    return xutils_numpy.arrays.ARRAYS
