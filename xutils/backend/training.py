"""The training interface: optimizers, timing and random crops."""

import time
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xutils.backend.arrays import Array
from xutils.backend.kernels import Kernels


@dataclass(frozen=True, eq=False)
class DecayGroups:
    """A model and the names of its decayed parameters, for a framework without parameter groups."""

    model: Any
    weight_decay: float
    decayed: Set[str]


@dataclass(frozen=True)
class SGD:
    """torch's SGD, with its names and defaults. The weight decay is added to the gradient."""

    lr: Any = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    maximize: bool = False


@dataclass(frozen=True)
class _AdamOptions:
    """The options that torch's Adam and AdamW share."""

    lr: Any = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    maximize: bool = False


@dataclass(frozen=True)
class Adam(_AdamOptions):
    """torch's Adam. Unless decoupled, the weight decay is added to the gradient."""

    decoupled_weight_decay: bool = False


@dataclass(frozen=True)
class AdamW(_AdamOptions):
    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = True


UpdateRule: TypeAlias = SGD | Adam | AdamW


class Training:
    """The operations that a training loop needs from one framework."""

    def __init__(self, ops: Kernels) -> None:
        self.ops = ops

    # Optimizers

    def decay_groups(self, model: Any, weight_decay: float, spared: Set[str]) -> Any:
        """A replacement for `model` in `optimizer` that decays all parameters except `spared`."""
        raise _no_optimizers()

    def decay_selection(self, groups: Any) -> Any:
        """Convert a result of `decay_groups` to the form that the framework's optimizers take."""
        return groups

    def optimizer(
        self, model: Any, rule: UpdateRule, hints: Mapping[str, Any], state: Any = None
    ) -> Any:
        """Create the optimizer, starting from `state`. The `hints` choose among torch's kernels."""
        raise _no_optimizers()

    # Timing

    def bind(self, function: Callable[..., Any], arguments: Any, jit: bool) -> Callable[[], Any]:
        """Bind `arguments` to `function`, so that a timed call has minimal overhead."""
        return partial(self.ops.compiler.jit(function) if jit else function, *arguments)

    def time_call(self, call: Callable[[], Any], like: Array) -> float:
        """The seconds until the result of `call` is ready. The device of `like` must be idle."""
        start = time.perf_counter()
        self.ops.wait(call())
        return time.perf_counter() - start

    # Random crops

    def random_int(self, generator: Any, bound: int) -> Any:
        """A uniform integer in [0, bound)."""
        if not isinstance(generator, np.random.Generator):
            raise TypeError(
                "expected a NumPy Generator, a torch Generator or a JAX key, such as "
                f"xutils.seeding.generator gives, got {type(generator).__name__}"
            )
        return int(generator.integers(bound))


def _no_optimizers() -> TypeError:
    return TypeError(
        "found no torch or JAX parameters to optimize: pass a torch or NNX module, Linen "
        "variables as JAX arrays, or what xutils.training.weight_decay_groups returns"
    )
