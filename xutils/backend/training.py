"""The training interface: parameters, optimizers, timing and random crops.

The defaults treat a model as a plain tree of arrays.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xutils._tree import is_array
from xutils.backend.arrays import Array, Arrays


class Parameter(NamedTuple):
    name: str
    """The path through the model, joined by dots. A tied weight comes once under each name."""
    array: Array
    trainable: bool = True


@dataclass(frozen=True, eq=False)
class DecayGroups:
    """A model and the names of the parameters that decay, for a framework without groups."""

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
class Adam:
    """torch's Adam. Unless decoupled, the weight decay is added to the gradient."""

    lr: Any = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    maximize: bool = False
    decoupled_weight_decay: bool = False


@dataclass(frozen=True)
class AdamW(Adam):
    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = True


UpdateRule: TypeAlias = SGD | Adam


class Training:
    """What a training loop needs of one framework."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    # Parameters

    def parameters(self, model: Any) -> list[Parameter]:
        """The parameters of a model, or of a tree: its "params", if it has that key."""
        if isinstance(model, Mapping) and "params" in model:
            model = model["params"]
        return [Parameter(name, array) for name, array in named_arrays(model)]

    def gradients(self, holder: Any) -> list[Array]:
        """The gradient arrays in a leaf of a tree, which may be an object of this framework."""
        if is_array(holder):
            return [holder]
        raise TypeError(f"expected a tree of gradient arrays, got {type(holder).__name__}")

    def is_bias_or_scale(self, parameter: Parameter) -> bool:
        """Whether weight decay should spare `parameter`."""
        return bool(parameter.array.ndim == 1)

    def norms_and_biases(self, model: Any) -> list[Array]:
        """The normalisation layers' parameters, and the convolution and linear layers' biases."""
        return [p.array for p in self.parameters(model) if is_named_bias_or_scale(p)]

    # Optimizers

    def decay_groups(self, model: Any, weight_decay: float, spared: Set[str]) -> Any:
        """What `optimizer` takes in place of `model`, to decay all but the `spared` names."""
        raise _no_optimizers()

    def decay_selection(self, groups: Any) -> Any:
        """`decay_groups` in the form that the framework's own optimizers take."""
        return groups

    def optimizer(
        self, model: Any, rule: UpdateRule, hints: Mapping[str, Any], state: Any = None
    ) -> Any:
        """The optimizer, starting from `state`. The `hints` choose among torch's kernels."""
        raise _no_optimizers()

    # Timing

    def bind(self, function: Callable[..., Any], arguments: Any, jit: bool) -> Callable[[], Any]:
        """`function(*arguments)` as a call that has as little else to do as possible."""
        return partial(self.arrays.compile(function) if jit else function, *arguments)

    def time_call(self, call: Callable[[], Any], like: Array) -> float:
        """The seconds until the result of `call` is there, on the device of `like`, now idle."""
        start = time.perf_counter()
        self.arrays.wait(call())
        return time.perf_counter() - start

    def accelerated(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        """Copies of the model, its variables and the inputs, on the accelerator if there is one.

        With `half`, their floats are float16.
        """
        raise TypeError(f"expected a torch or Flax module, got {type(model).__name__}")

    # Random crops

    def draw_below(self, generator: Any, bound: int) -> Any:
        """A uniform integer in [0, bound)."""
        if not isinstance(generator, np.random.Generator):
            raise TypeError(
                "expected a NumPy Generator, a torch Generator or a JAX key, such as "
                f"xutils.seeding.generator gives, got {type(generator).__name__}"
            )
        return int(generator.integers(bound))


def named_arrays(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Array]]:
    if is_array(tree):
        yield ".".join(path), tree
    elif isinstance(tree, (Mapping, list, tuple)):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_arrays(branch, (*path, str(key)))
    elif tree is not None:
        raise TypeError(
            f"expected a model or a tree of arrays, got {type(tree).__name__}"
            + (f" at {'.'.join(path)}" if path else "")
        )


def is_named_bias_or_scale(parameter: Parameter) -> bool:
    return parameter.name.rpartition(".")[2] in ("bias", "scale")


def _no_optimizers() -> TypeError:
    return TypeError(
        "found no torch or JAX parameters to optimize: pass a torch or NNX module, Linen "
        "variables as JAX arrays, or what xutils.training.weight_decay_groups returns"
    )
