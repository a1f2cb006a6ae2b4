"""The ways to pass the user's inputs to a model: channels first or last, batched or not."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._util import is_array, map_plain, tree_leaves
from xutils.backend import Call, Runner, to_numpy
from xutils.serialization.comparison.measuring import TO_FIRST, TO_LAST, Move, is_float


def calls_for(runner: Runner, inputs: tuple[Any, ...]) -> dict[str, Call]:
    """Return the calls to try in order, keyed by a description for error messages."""
    is_named = len(inputs) == 1 and isinstance(inputs[0], Mapping)
    inputs = map_plain(_on_host, (dict(inputs[0]),) if is_named else inputs)
    layouts = {"as given": inputs}
    if images := [each for each in tree_leaves(inputs) if _may_have_channels(each)]:
        ndim = max(each.ndim for each in images)
        layouts["with channels last"] = _moved(inputs, ndim, TO_LAST)
        layouts["with channels first"] = _moved(inputs, ndim, TO_FIRST)
        if ndim == 3:
            layouts["as one image with channels last"] = _moved(inputs, ndim, (0, -1))
            layouts["as one image with channels first"] = _moved(inputs, ndim, (-1, 0))
    calls = {}
    # Try single samples first: a per-sample layer may accept a square batch, and be wrong.
    for per_sample in [True, False] if runner.may_take_one_sample else [False]:
        for layout, args in layouts.items():
            style = f"{layout}, a sample at a time" if per_sample else layout
            if is_named:
                calls[f"{style}, by name"] = Call((), args[0], per_sample)
            calls[style] = Call(args, {}, per_sample)
    return calls


def _on_host(value: Any) -> Any:
    return to_numpy(value) if is_array(value) else value


def _may_have_channels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim >= (3 if is_float(value.dtype) else 4)


def _moved(inputs: tuple[Any, ...], ndim: int, move: Move) -> Any:
    def moved(value: Any) -> Any:
        is_image = _may_have_channels(value) and value.ndim == ndim
        return np.moveaxis(value, *move) if is_image else value

    return map_plain(moved, inputs)
