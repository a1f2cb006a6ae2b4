"""Chooses the metrics for which small batches are kept, to be measured together later.

A small batch's time is all Python and kernel launches, so a hundred together cost little more
than one. No metric declares that this is right for it: a trial on zeros shows whether it is.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from xutils._engine import Extent, Inputs, Plan, measure
from xutils._util import tree_leaves
from xutils.backend import Array, Kernels, host
from xutils.evaluation._layout import Layout, filled

MAX_BATCHES, _ENOUGH_BATCHES = 128, 16
_MAX_ELEMENTS = 2**19  # beyond this, a CPU's temporaries get slow
_TRIAL_UPDATES, _MAX_TRIALS = 3, 1024
_TRIALS: dict[Any, int] = {}
"""What `_trial` gave for each metric and layout."""


class Buffering(NamedTuple):
    """What is kept of each batch of one layout."""

    names: frozenset[str]
    """The metrics that wait."""
    layout: Layout
    """The layout of their inputs."""
    indices: tuple[int, ...]
    """Where those inputs are among the batch's arrays."""
    capacity: int
    """How many batches are measured together."""


def buffering_for(
    plans: Mapping[str, Plan], layout: Layout, ops: Kernels, like: Array
) -> Buffering | None:
    """Choose the metrics that may wait, or give None if there are none."""
    specs = [_Spec(*array, index) for index, array in enumerate(layout.arrays)]
    routed, names, kept = filled(layout.places, specs), [], {}
    capacity = MAX_BATCHES
    for name, plan in plans.items():
        own = {key: routed[key] for key in plan.keys if key in routed}
        if own_capacity := _capacity(plan, own, layout.extent, ops, like):
            capacity = min(capacity, own_capacity)
            names.append(name)
            kept.update(own)
    if not names:
        return None
    own_layout, used = Layout.of(kept, layout.extent)
    return Buffering(frozenset(names), own_layout, tuple([spec.index for spec in used]), capacity)


def joined(ops: Kernels, layout: Layout, count: int, buffer: list[Any]) -> tuple[Inputs, Extent]:
    """Concatenate the `count` batches of each array in `buffer`. Scalars stay stacked."""
    arrays, (length, rows, _) = [_stacked(ops, batches) for batches in buffer], layout.extent
    arrays = [x[0, ...] if count == 1 else ops.flatten_leading(x, min(x.ndim, 2)) for x in arrays]
    extent = Extent(length and length * count, rows and rows * count, count)
    return filled(layout.places, arrays), extent


def _stacked(ops: Kernels, batches: Any) -> Array:
    return ops.xp.asarray([*map(ops.xp.asarray, batches)]) if type(batches) is list else batches


class _Spec:
    """Stands for an array of a layout."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, index: int) -> None:
        self.shape, self.dtype, self.index, self.size = shape, dtype, index, math.prod(shape)


def _capacity(plan: Plan, specs: Inputs, extent: Extent, ops: Kernels, like: Array) -> int:
    """Find how many such batches a metric may measure together, or 0 if it must not wait."""
    sizes = [spec.size for spec in tree_leaves(specs)] or [1]
    # A user's `measure` never waits, since it may read anything, and raise for any value.
    # A `mean_of` counts as built in: its function has already run, with the routes.
    if not plan.inputs.is_built_in or min(sizes) == 0 or max(sizes) > ops.most_to_buffer:
        return 0
    if plan.inputs.parameters:  # a network is never cheap, even in the trial
        return 0
    layout = Layout.of(specs, extent)[0]
    key = repr(plan.metric), layout, ops.keeps_float64(like)  # text keeps no user's function alive
    if (values := _TRIALS.get(key)) is None:
        if len(_TRIALS) >= _MAX_TRIALS:
            _TRIALS.clear()
        zeros = [ops.zeros_on_host((_TRIAL_UPDATES, *own), dtype) for own, dtype in layout.arrays]
        values = _TRIALS[key] = _trial(plan, host().for_state_of(ops, like), layout, zeros)
    is_worth_it = 0 < values * _ENOUGH_BATCHES <= _MAX_ELEMENTS
    return max(_ENOUGH_BATCHES, _MAX_ELEMENTS // max(*sizes, values)) if is_worth_it else 0


def _trial(plan: Plan, ops: Kernels, layout: Layout, zeros: list[Array]) -> int:
    """Count a batch's per-sample values, or give 0 if batches of this layout cannot be joined.

    They can if joining them only lengthens the first axis of those values, since no metric's result
    depends on how its samples are split. A batch that is in error fails the trial too, so it is
    measured at once, and raises at its own update.
    """
    sums = [name for name, kind in plan.schema.items() if kind.adds_up and not kind.saved_shape]
    held, found = {name: plan.schema[name].empty(ops, None) for name in sums}, []
    for count in (1, _TRIAL_UPDATES):
        routed, extent = joined(ops, layout, count, [array[:count] for array in zeros])
        try:
            with ops.ignore_float_errors():
                batch, values, *_ = measured = measure(plan, ops, routed, extent, None, None)
                plan.wrapping.reduce(plan.schema, measured, held)
        except Exception:
            return 0
        if not batch.can_wait:
            return 0
        # The first axis is divided by the number of batches. A scalar counts as one row.
        shapes = [((*x.shape, 1)[0] / count, *x.shape[1:]) for x in tree_leaves(values)]
        found.append((shapes, [*batch.votes]))
    return int(max([1, *map(math.prod, shapes)])) if found[0] == found[1] else 0
