"""The parts of running a model with tapped layers that all JAX libraries share."""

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
        """Like `run`, but the arguments are already JAX arrays."""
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
    """Tap the modules at `paths` by changing their class, which survives JAX transforms.

    The modules must belong to a copy of the model.
    """
    run = next(_RUNS)
    for path in paths:
        module = modules[path]
        cls: Any = type(module)
        if callable(module) and not hasattr(cls, "_tapped_at"):
            object.__setattr__(module, "__class__", _tapped(cls, path))
            # remat caches a trace, with its callbacks, by module structure. NNX and Equinox count
            # this attribute as structure, so each run gets a new trace.
            vars(module)["__qualname__"] = f"{cls.__name__} in run {run}"


@functools.cache  # JAX never frees a registered pytree class
def _tapped(cls: Any, path: str) -> type:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _TAP.get()(path, functools.partial(cls.__call__, self), args, kwargs)

    namespace = {"__call__": call, "_tapped_at": path, "__module__": cls.__module__}
    subclass: type = type(cls)(cls.__name__, (cls,), namespace)
    return subclass


def _on_device(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, np.ndarray) else value
