"""What running a model with tapped layers takes in any library of JAX."""

import functools
import itertools
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xutils._util import map_plain
from xutils.backend import Array, Call, OnHost, Runner, Tap

_TAP: ContextVar[Tap] = ContextVar("tap")
_RUNS = itertools.count()


class JaxRunner(Runner):
    def run(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        args, kwargs = map_plain(_on_device, (call.args, call.kwargs))
        token = _TAP.set(tap)
        try:
            with jax.disable_jit(), jax.default_matmul_precision("highest"):
                output = self.output(Call(args, kwargs, call.per_sample), paths, tap)
                return jax.block_until_ready(output)
        finally:
            _TAP.reset(token)

    def output(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        """As `run`, for arguments that are JAX's."""
        raise NotImplementedError

    def on_host(self, function: OnHost, *arrays: Array) -> Array:
        def with_values(*values: Array) -> Array:
            new = function(*map(np.asarray, values))
            return values[0] if new is None else new.astype(values[0].dtype)

        if not any(isinstance(array, jax.core.Tracer) for array in arrays):
            return jnp.asarray(with_values(*arrays))
        # Under vmap or remat the values exist only later, and a callback gets them then.
        like = jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype)
        return jax.pure_callback(with_values, like, *arrays, vmap_method="broadcast_all")


def tap_modules(modules: Mapping[str, Any], paths: Collection[str]) -> None:
    """Tap these modules of a model's copy. A class, unlike an identity, survives a transform."""
    run = next(_RUNS)
    for path in paths:
        module = modules[path]
        cls: Any = type(module)
        if callable(module) and not hasattr(cls, "_tapped_at"):
            object.__setattr__(module, "__class__", _tapped(cls, path))
            # remat keeps a trace, with its run's callbacks, for modules of one structure. NNX and
            # Equinox both count this attribute as structure.
            vars(module)["__qualname__"] = f"{cls.__name__} in run {run}"


@functools.cache  # JAX keeps each class of pytree for good
def _tapped(cls: Any, path: str) -> type:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _TAP.get()(path, functools.partial(cls.__call__, self), args, kwargs)

    namespace = {"__call__": call, "_tapped_at": path, "__module__": cls.__module__}
    subclass: type = type(cls)(cls.__name__, (cls,), namespace)
    return subclass


def _on_device(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, np.ndarray) else value
