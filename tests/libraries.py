"""The array libraries that tests run on, each behind the same two conversions."""

import contextlib
import dataclasses
import functools
import importlib
import os
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from xutils.backend import arrays_for, compiler
from xutils.backend import to_numpy as to_numpy

ROOT = Path(__file__).parent.parent
forget_compiled_steps = compiler._slot.cache_clear
TORCH_COMPILERS = ("torch-dynamo", "torch-inductor")
# As in pyproject.toml.
WARNINGS = "error,ignore:jax.sharding.SingleDeviceSharding,ignore:`torch.jit.script_method` is"


def environment(**variables):
    """The environment for a process that a test starts. There too, warnings are errors."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "backends")])
    return {**os.environ, "PYTHONPATH": path, "PYTHONWARNINGS": WARNINGS, **variables}


@dataclasses.dataclass(frozen=True)
class Library:
    """`lib(array)` takes NumPy data there; `to_numpy` brings any array back."""

    name: str
    device: str = "cpu"

    @property
    def backend(self):
        return self.name.partition("-")[0]

    @property
    def has_float64(self):
        return self.name not in ("jax", "strict-float32")

    def __call__(self, value):
        value = np.asarray(value)
        if value.dtype == np.float64 and not self.has_float64:
            value = value.astype(np.float32)
        if self.backend == "numpy":
            return value.copy()
        if self.backend == "torch":
            torch = importlib.import_module("torch")
            if value.dtype.name == "bfloat16":
                return torch.tensor(value.astype(np.float32), device=self.device).bfloat16()
            return torch.tensor(value.copy(), device=self.device)
        if self.backend == "jax":
            return importlib.import_module("jax.numpy").array(value)
        strict = importlib.import_module("array_api_strict")
        # Off the default device, strict refuses arrays that were made without `device=`.
        device = strict.Device("device1" if self.has_float64 else "no_float64")
        return strict.asarray(value.copy(), device=device)

    @contextlib.contextmanager
    def active(self):
        with contextlib.ExitStack() as settings:
            if self.backend == "jax":
                settings.enter_context(importlib.import_module("jax").enable_x64(self.has_float64))
            if self.name == "torch-dynamo":  # traces and guards, but generates no C++
                torch = importlib.import_module("torch")
                tracing = functools.partial(torch.compile, backend="eager")
                settings.enter_context(mock.patch.object(torch, "compile", tracing))
                forget_compiled_steps()
                settings.callback(forget_compiled_steps)
            yield self


@contextlib.contextmanager
def as_on_an_accelerator(library, enabled=True):
    """Takes the branches of a GPU on torch, and of a TPU on JAX, wherever the arrays are."""

    def of_tpu(*, default, tpu=None, **_):
        return (tpu or default)()

    with contextlib.ExitStack() as patches:
        if enabled:
            kernels = type(arrays_for(library(0.0))[0])
            patches.enter_context(mock.patch.object(kernels, "on_host", lambda *_: False))
        if enabled and library.backend == "jax":
            jax = importlib.import_module("jax")
            patches.enter_context(mock.patch.object(jax.lax, "platform_dependent", of_tpu))
            for forget in (jax.clear_caches, forget_compiled_steps):
                forget()
                patches.callback(forget)
        yield


def params(*names):
    """Parameters for those libraries, marked with the framework that each needs."""
    marks = {"torch": [pytest.mark.torch], "jax": [pytest.mark.jax]}
    marks["strict"] = [pytest.mark.once]  # it checks only that we keep to the standard
    slow = {"torch-inductor": [pytest.mark.slow]}
    return [
        pytest.param(name, marks=marks.get(Library(name).backend, []) + slow.get(name, []), id=name)
        for name in names
    ]


def share_an_mlir_context():
    """JAX builds a context for each program that it lowers, in a fifth of a quick test's time.

    One context for all is a change to JAX, so it is only for runs that skip optimisations anyway.
    """
    if os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS") and find_spec("jax"):
        mlir = importlib.import_module("jax._src.interpreters.mlir")
        mlir.make_ir_context = functools.cache(mlir.make_ir_context)


@contextlib.contextmanager
def compiled_steps():
    """A list that gets an entry for each of our steps that XLA compiles."""
    jax, names = importlib.import_module("jax"), []

    def listen(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration") and fun_name == "jit(step)":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def sizes(*counts):
    """Numbers of processes as parameters. The quick sessions start only the jobs of two."""
    return [pytest.param(count, marks=[pytest.mark.slow] * (count != 2)) for count in counts]
