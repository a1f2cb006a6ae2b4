"""Hands a metric its routed inputs, and checks what its `measure` gives."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from xutils._engine.batch import Batch, Extent, cast_votes, shared
from xutils._engine.inputs import Inputs
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.samples import Collected
from xutils._engine.memo import Memo
from xutils._engine.plan import Plan
from xutils._engine.reducing import Measured
from xutils._engine.schema import KEY_SET
from xutils._util import InputError, is_array, tree_leaves, tree_map
from xutils.backend import Array, Kernels


def derive(plan: Plan, ops: Kernels, routed: Inputs, is_shared: bool) -> Any:
    inputs = {route.name: routed[route.key] for route in plan.routes if route.key in routed}
    return plan.inputs.derive(ops, inputs, is_shared)  # type: ignore[misc]


def measure(
    plan: Plan,
    ops: Kernels,
    routed: Inputs,
    extent: Extent,
    like: Array,
    results: dict[Hashable, Any] | None,
) -> Measured:
    """Measure one batch. `results` is the cache that several metrics share."""
    inputs, masks, origins, shares = {}, [], [], plan.inputs.is_built_in
    strings: tuple[str, ...] = ()
    for route in plan.routes:
        key = route.key
        value = routed.get(key)
        if value is None:
            if key not in plan.string_keys or plan.string_keys[key] not in routed:
                continue
            key, strings = plan.string_keys[key], (*strings, route.name)
            value = routed[key]
        if results is not None and not shares and is_array(value):
            # User code might change an array that other metrics share, or have yet to buffer.
            is_small = not plan.on_host and math.prod(value.shape) <= ops.most_to_buffer
            value = ops.copy(value) if is_small or callable(route.source) else value
        origins.append((value, key))
        if route.name == "mask":
            masks.append(value)
        else:
            inputs[route.name] = value
    parameters = routed.get(plan.parameters_key)
    origins += [(x, f"{plan.parameters_key} {i}") for i, x in enumerate(parameters or ())]
    memo = Memo(results, origins) if results is not None and shares else None
    batch = Batch(ops, masks, inputs.pop("weights", None), extent.length, memo)
    batch.strings, batch.like, batch.derived = strings, like, routed.get(plan.derived_key)
    batch.rows, batch.updates = extent.rows, extent.updates
    batch.parameters = parameters
    values = plan.metric.measure(batch, **inputs)
    if plan.on_host:
        values = tree_map(_list_as_array, values, is_leaf=lambda x: isinstance(x, list))
    if shapes := plan.inputs.checked_counts:
        values = {n: _in_range(batch, n, shapes.get(n), x) for n, x in values.items()}
    if plan.inputs.has_user_measure:
        for name, own in values.items():
            _check_measured(name, own, plan.schema.kind_of(name), inputs)
    if plan.inputs.has_function_keys and plan.inputs.with_keys is not None:
        keys = {name.partition("/")[2] for name in values if "/" in name}
        if keys:
            cast_votes(batch, KEY_SET + ", ".join(sorted(keys)), 0, 0)

    if batch.fingerprint is not None:
        inputs["target"] = batch.fingerprint
    weighting = batch.weighting
    if weighting.weights is not None:
        batch.reject("bad_weights", weighting.spread(is_invalid_weight(batch, weighting.weights)))
    for mask in masks:
        if ops.kind(mask) != "bool":
            batch.reject("bad_weights", weighting.spread(_is_invalid_mask(batch, mask)))
    return Measured(batch, values, inputs, masks)


@shared
def is_invalid_weight(ops: Kernels, weights: Array) -> Array:
    weights = ops.floating(weights)
    return ~((weights >= 0) & (weights < math.inf))


@shared
def _is_invalid_mask(ops: Kernels, mask: Array) -> Array:
    """Flag each row with values other than 0 and 1, such as indices or an additive mask."""
    mask = ops.floating(mask)
    odd = (mask != 0) & (mask != 1)
    return ops.xp.any(odd, axis=tuple(range(1, odd.ndim))) if odd.ndim > 1 else odd


def _in_range(batch: Batch, name: str, shape: tuple[int, ...] | None, cells: Any) -> Any:
    """Count the indices outside a `Counts` field as faults, and replace them by 0."""
    if type(cells) is tuple:
        return _in_range(batch, name, shape, cells[0]), *cells[1:]
    if shape is None or not is_array(cells):
        return cells
    if batch.ops.kind(cells) == "float" and 0 not in cells.shape:  # an empty list becomes floats
        raise InputError(
            f"measure gave the Counts field {name!r} indices of dtype {cells.dtype}, but they must "
            "be integers: round them as you intend, and cast with batch.xp.astype(x, "
            "batch.xp.int32). To sum floats by cell, give the pair (indices, amounts)"
        )
    cells = batch.xp.astype(cells, batch.ops.index_dtype(cells))
    is_outside = (cells < 0) | (cells >= math.prod(shape))
    batch.reject(f"bad_indices_{name}", is_outside)
    return batch.xp.where(is_outside, 0, cells)


def _check_measured(name: str, values: Any, kind: Kind, inputs: Inputs) -> None:
    """Raise if a user's `measure` gave values in the wrong form, or reduced the batch itself."""
    if isinstance(kind, Collected) and is_array(values):
        raise InputError(f"measure gave {name!r} an array: give a dict of {list(kind.columns)}")
    first = values if is_array(values) else tree_leaves(values)[0]
    is_one = getattr(first, "ndim", 0) == kind.sample_ndim
    if is_one and any(getattr(leaf, "ndim", 1) for leaf in tree_leaves(inputs)):
        raise InputError(
            f"measure gave {name!r} one value for the whole batch, but must give one per "
            "sample: keep the batch axis, even for a single sample, and let the field's kind "
            "reduce it"
        )


def _list_as_array(values: Any) -> Any:
    return np.asarray(values) if isinstance(values, list) else values
