"""Recognizing common porting mistakes from the values of weights and activations."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import permutations

import numpy as np

from xutils.serialization.comparison.measuring import (
    SAMPLE,
    STAY,
    TO_FIRST,
    TO_LAST,
    Values,
    regrouped,
    relative_error,
    widened,
)

FLATTEN = (
    "the order of a flatten: Flax has features as (height, width, channels) and the other "
    "libraries as (channels, height, width)"
)


def _sigmoid(x: Values) -> Values:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


_ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "the exact GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "the tanh GELU": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "the sigmoid GELU": lambda x: x * _sigmoid(1.702 * x),
    "ReLU": lambda x: np.maximum(x, 0),
    "a leaky ReLU of 0.01": lambda x: np.maximum(x, 0.01 * x),
    "a leaky ReLU of 0.2": lambda x: np.maximum(x, 0.2 * x),
    "tanh": np.tanh,
    "SiLU": lambda x: x * _sigmoid(x),
}


def weight_cause(name: str, ours: Values, theirs: Values, tolerance: float) -> tuple[str, bool]:
    """Explain a weight that differs, and say whether it is only a permutation of the reference.

    Both arrays are in torch's layout.
    """

    def is_ours(values: Values) -> bool:
        return values.shape == ours.shape and relative_error(ours, values) <= tolerance

    if not ours.ndim or relative_error(_sorted(ours), _sorted(theirs)) > tolerance:
        return f"unloaded tensor: {name} does not have the reference's values", False
    space = tuple(range(2, ours.ndim))
    flips = [theirs, np.flip(theirs, space)] if space else [theirs]
    if ours.ndim > 1 and any(is_ours(each.swapaxes(0, 1)) for each in flips):
        return f"transposed square weight: {name} has its inputs and outputs swapped", True
    if len(space) > 1 and is_ours(theirs.swapaxes(-1, -2)):
        return f"transposed square weight: {name} has its height and width swapped", True
    if space and is_ours(flips[1]):
        return f"{name} is flipped in space", True
    if ours.ndim == 2 and any(
        _is_regrouped(*pair, tolerance) for pair in ((ours, theirs), (ours.T, theirs.T))
    ):
        return f"{FLATTEN}, and {name} is reordered", True
    return f"{name} has the reference's values in another order", True


def input_cause(
    ours: Values, theirs: Values, as_stored: Values, earlier: Iterable[Values], tolerance: float
) -> str | None:
    """Explain why a layer's input differs, if its values show the reason.

    `as_stored` is the reference's input, and `theirs` is the same in the model's layout. `earlier`
    has the outputs of the preceding layers.
    """
    if ours.ndim and _is_regrouped(ours, theirs, tolerance):
        return f"{FLATTEN}. Transpose before it, or reorder this layer's weight with convert="
    if ours.size == as_stored.size and relative_error(ours, as_stored) <= tolerance:
        return f"{FLATTEN}. The code reshapes here where it should transpose"
    first, second = _sample(ours), _sample(theirs)
    for before in (each for output in earlier for each in _in_shape(output, ours.shape)):
        if cause := _activation(first, second, _sample(before), tolerance):
            return cause
    factor = np.vdot(second, first).real / (np.vdot(second, second).real or 1)
    if abs(factor - 1) > tolerance and relative_error(ours, factor * widened(theirs)) <= tolerance:
        return f"the values are {factor:.4g} times the reference's"
    return None


def _activation(ours: Values, theirs: Values, before: Values, tolerance: float) -> str | None:
    """Find activations f and g with ours = f(before) and theirs = g(before).

    The test is ours * g = theirs * f, which also holds if a gate multiplies both sides.
    """
    values = {name: function(before.real) for name, function in _ACTIVATIONS.items()}
    errors = {
        (f, g): relative_error(ours * values[g], theirs * values[f])
        for f, g in permutations(values, 2)
    }
    # A ReLU that outputs only zeros passes with any partner, so the direct errors break ties.
    direct = {name: [relative_error(x, y) for x in (ours, theirs)] for name, y in values.items()}
    f, g = min(errors, key=lambda pair: (errors[pair], direct[pair[0]][0] + direct[pair[1]][1]))
    scale = values[g] if values[g].any() else values[f]
    if not errors[f, g] < min(relative_error(ours * scale, theirs * scale) / 4, 2 * tolerance):
        return None
    if "GELU" in f and "GELU" in g:
        return f"the form of GELU: {f} in the model, {g} in the reference"
    f, g = ("GELU" if "GELU" in name else name for name in (f, g))  # the exact form is uncertain
    return f"the activation: {f} in the model, {g} in the reference"


def _is_regrouped(ours: Values, theirs: Values, tolerance: float) -> bool:
    """Whether the last axis of one is (a, b) flattened, and that of the other (b, a)."""
    other = regrouped(theirs, ours)
    return relative_error(ours, other) <= tolerance < relative_error(ours, theirs)


def _in_shape(before: Values, shape: tuple[int, ...]) -> Iterator[Values]:
    """Yield an earlier output as it is, or flattened with its channels in either place."""
    if before.shape == shape:
        yield before
    elif before.size == math.prod(shape):
        for move in (STAY, TO_FIRST, TO_LAST) if before.ndim > 2 else (STAY,):
            yield np.moveaxis(np.atleast_1d(before), *move).reshape(shape)


def _sample(values: Values) -> Values:
    places = np.random.default_rng(0).integers(values.size, size=min(SAMPLE, 4 * values.size))
    sample = widened(values[np.unravel_index(places, values.shape)] if values.ndim else values)
    return sample.astype(np.result_type(sample, float))


def _sorted(values: Values) -> Values:
    return np.sort(widened(values), axis=None)
