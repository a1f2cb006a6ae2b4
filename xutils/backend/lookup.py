"""Finding the backend of an array, a model or a name.

torch.compile traces the array lookups, so they use no cache and only plain import statements.
"""

import importlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

from xutils._util import children, is_array, require, tree_leaves
from xutils.backend.collectives import Collectives
from xutils.backend.kernels import Kernels, PortableKernels
from xutils.backend.live import Live
from xutils.backend.models import ModelAdapter
from xutils.backend.random import Random
from xutils.backend.shards import Shards
from xutils.backend.storage import Storage
from xutils.backend.training import Training

Interface = TypeVar("Interface")

NAMES = ("numpy", "torch", "jax")
_BACKEND_OF_PACKAGE = {
    "torch": "torch",
    **dict.fromkeys(("jax", "jaxlib", "flax", "equinox"), "jax"),
}
# The adapter module of each model library. The last entry handles all other pytrees.
_ADAPTERS = {
    "torch": "xutils_torch.models",
    "flax.nnx": "xutils_jax.models.nnx",
    "flax.linen": "xutils_jax.models.linen",
    "equinox": "xutils_jax.models.equinox",
    "jax": "xutils_jax.models",
}


class _Part(Generic[Interface]):
    """An attribute of `Backend` that imports the instance `xutils_<backend>.<module>.<MODULE>`."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __get__(self, backend: "Backend", owner: type) -> Interface:
        module = importlib.import_module(f"xutils_{backend.name}.{self._module}")
        return cast(Interface, getattr(module, self._module.upper()))


@dataclass(frozen=True)
class Backend:
    """One framework's implementations of the interface, each imported at first use."""

    name: str

    ops = _Part[Kernels]("kernels")
    models = _Part[ModelAdapter]("models")
    """The adapter for plain trees of this framework's arrays."""
    training = _Part[Training]("training")
    random = _Part[Random]("random")
    storage = _Part[Storage]("storage")
    collectives = _Part[Collectives]("collectives")
    shards = _Part[Shards]("shards")
    live = _Part[Live]("live")


def backend_for(source: Any) -> Backend:
    """The backend of `source`, which is a backend's name, an array, a model or a tree of them.

    A value that belongs to no framework, such as None, gets the NumPy backend.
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


def imported_adapters() -> list[ModelAdapter]:
    """The adapters of the model libraries that this program has already imported."""
    modules = [module for library, module in _ADAPTERS.items() if sys.modules.get(library)]
    return [(sys.modules.get(name) or importlib.import_module(name)).MODELS for name in modules]


def adapter_for(model: Any) -> ModelAdapter:
    """The adapter of the library that `model` comes from, or else the adapter for its arrays."""
    owner = next((adapter for adapter in imported_adapters() if adapter.owns(model)), None)
    return owner or backend_for([model]).models


def is_compiling() -> bool:
    """Whether torch.compile is tracing the caller. It traces NumPy arrays too, invisibly."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_compiling())


def is_tracing(*values: Any) -> bool:
    """Whether any of `values` cannot be read now, as inside a compiled function."""
    return is_compiling() or any(arrays_for(value)[0].is_traced(value) for value in values)


def host() -> Kernels:
    """NumPy's operations."""
    return _kernels_of("numpy")


def to_numpy(array: Any) -> np.ndarray[Any, Any]:
    """Convert any backend's array to NumPy. The result may share memory with `array`."""
    return arrays_for(array)[0].to_numpy(array)


def arrays_for(*values: Any) -> tuple[Kernels, Any]:
    """The array operations for `values`, and the value whose device the others should move to.

    A framework's arrays take priority over NumPy arrays and Python numbers, and an accelerator
    takes priority over the CPU.
    """
    frameworks = [_framework_of(value) for value in values]
    framework = _common(frameworks)
    if framework is not None:
        ops = _kernels_of(framework)
        own = [values[i] for i, name in enumerate(frameworks) if name is not None]
        for value in own:
            if not ops.on_host(value):
                return ops, value
        return ops, own[0]
    for value in values:
        if hasattr(value, "__array_namespace__"):
            namespace = value.__array_namespace__()
            if namespace.__name__ != "numpy":
                return PortableKernels(namespace), value
    return _kernels_of("numpy"), None


def arrays_like(like: Any) -> tuple[Kernels, Any]:
    """Like `arrays_for`, for a `like=` argument: a backend's name, an array, or None for NumPy."""
    if isinstance(like, str) and like in NAMES and sys.modules.get(like) is not None:
        return _kernels_of(like), None
    if isinstance(like, str):
        return backend_for(like).ops, None
    if like is not None and not is_array(like):
        raise ValueError(
            f"like must be an array or one of {', '.join(NAMES)}, got {type(like).__name__}"
        )
    return arrays_for(like)


def _framework_of(value: object) -> str | None:
    """The name of the framework if `value` is a torch or JAX array, and otherwise None."""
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
    owner = next((_BACKEND_OF_PACKAGE[p] for p in packages if p in _BACKEND_OF_PACKAGE), None)
    jax = sys.modules.get("jax")
    may_be_pytree = not owner and children(value) is None and not isinstance(value, Iterator)
    if jax and may_be_pytree:  # a pytree class that another library registered
        return "jax" if any(isinstance(x, jax.Array) for x in jax.tree.leaves(value)) else None
    return owner


def _common(frameworks: Iterable[str | None]) -> str | None:
    common = None
    for framework in frameworks:
        if common and framework and framework != common:
            raise ValueError(
                f"got {common} arrays beside {framework} arrays: convert them to one framework, "
                "or to NumPy, which works with both"
            )
        common = common or framework
    return common


def _kernels_of(name: str) -> Kernels:
    if name == "torch":
        import xutils_torch.kernels

        return xutils_torch.kernels.KERNELS
    if name == "jax":
        import xutils_jax.kernels

        return xutils_jax.kernels.KERNELS
    import xutils_numpy.kernels

    return xutils_numpy.kernels.KERNELS
