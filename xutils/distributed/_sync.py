"""Merging metric states across processes and devices, as their kinds say."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from xutils._tree import tree_leaves, tree_map
from xutils.backend import Array, Arrays, Collectives, arrays_for, backend_for
from xutils.distributed._processes import rank
from xutils.distributed._world import World, reduce_together
from xutils.metrics import Metric
from xutils.metrics import _wide as wide
from xutils.metrics._checks import InputError
from xutils.metrics._describe import describe
from xutils.metrics._saved import merge_saved, schema_of
from xutils.metrics._schema import Fields, Schema, State, host, pack
from xutils.metrics.kinds import Kind, Samples

ByMetric = dict[str, Fields]

Holdings = dict[tuple[int, ...], ByMetric]
"""Saved states, each under the ranks that all have a copy of it, or under () if it has none."""


def sync(
    metric: Metric, state: State, *, axis_name: Hashable | None = None, group: Any = None
) -> State:
    """The state of the samples of all processes. `state` is left as it is: go on from that.

    With `axis_name`, inside JAX's `shard_map` or `pmap`, it is that of the devices along the axis.

    >>> from xutils import metrics as M
    >>> metric = M.Mean()
    >>> state = metric.update(metric.init(), [1.0, 2.0])
    >>> float(metric.compute(sync(metric, state)))
    1.5
    """
    if axis_name is not None:
        if group is not None:
            raise ValueError("give axis_name for JAX's devices or group for torch's, not both")
        ops, like, fields = _opened(metric, state)
        engine = backend_for(like).collectives
        return pack(_sync_devices(engine, axis_name, ops, metric._schema, fields))

    world = World("sync", group)
    with world.preparing():
        ops, like, fields = _opened(metric, state)
        if any(ops.is_traced(array) for array in state.values()):
            raise ValueError(
                "sync cannot reach other processes from inside a compiled function: call it "
                "outside, or in shard_map or pmap pass axis_name"
            )
        saved = metric._schema.save(ops, ops.on_mesh(lambda whole: whole, fields))
    holdings = {holders_of(ops, like): {"the metric": saved}}
    merged = sync_saved(world, {"the metric": metric}, lambda: holdings)["the metric"]
    return pack(metric._schema.restore(ops, merged, like))


def _opened(metric: Metric, state: State) -> tuple[Arrays, Array, Fields]:
    if not isinstance(metric, Metric):
        raise ValueError(
            f"sync takes a metric and its state, got a {type(metric).__name__}; for an Evaluator, "
            "call compute(sync=True)"
        )
    try:
        ops, like = arrays_for(*metric._arrays_of(state))
        return ops, like, metric._fields_on(ops, state, like)
    except InputError as error:
        raise metric._blamed(error) from None


# Processes


def holders_of(ops: Arrays, like: Array) -> tuple[int, ...]:
    """The ranks that share a state that lies beside `like`."""
    is_sharded = like is not None and ops.is_sharded(like)
    return backend_for(like).collectives.holders(like) if is_sharded else ()


def counts_here(holders: tuple[int, ...]) -> bool:
    """A state that several processes hold counts on the first of them."""
    return not holders or holders[0] == rank()


def merge_each(metrics: Mapping[str, Metric], states: list[ByMetric]) -> ByMetric:
    return {n: merge_saved(metric, *[s[n] for s in states]) for n, metric in metrics.items()}


def sync_saved(
    world: World, metrics: Mapping[str, Metric], read: Callable[[], Holdings]
) -> ByMetric:
    """The saved states of all processes merged, in three collectives at most."""
    with world.preparing():
        holdings = read()
        counted = [s for holders, s in holdings.items() if world.size == 1 or counts_here(holders)]
        own = merge_each(metrics, counted)
        message = {
            "parcels": {n: p for n in metrics if (p := _parcel(metrics[n], own[n]))},
            "copies": {ranks: _fingerprint(saved) for ranks, saved in _shared(holdings).items()},
        }
    if world.size == 1:
        return own
    terms = {name: describe(metric) for name, metric in metrics.items()}
    messages = [m for m in world.gather(message if any(message.values()) else None, terms) if m]
    _check_copies([m["copies"] for m in messages])

    merged: ByMetric = {name: {} for name in metrics}
    sums = {}
    for name in sorted(metrics):
        parcels = [m["parcels"].get(name, {}) for m in messages]
        schema = schema_of(metrics[name], {field for parcel in parcels for field in parcel})
        for field, kind in sorted(schema.items()):
            if kind.adds_up:
                sums[name, field] = own[name].get(field, kind.empty(host(), None))
            else:
                merged[name][field] = _merged(kind, [p[field] for p in parcels if field in p])
    totals = reduce_together(world, list(sums.values()), "sum", np.float64)
    for (name, field), total in zip(sums, totals, strict=True):
        merged[name][field] = total
    return merged


def _parcel(metric: Metric, saved: Fields) -> Fields:
    """What must be gathered: the fields that do not add up, and the names found in the data."""
    parcel: Fields = {}
    for field, kind in schema_of(metric, saved).items():
        if isinstance(kind, Samples):
            parcel[field] = _without_unused_rows(saved[field])
        elif not kind.adds_up:
            parcel[field] = saved[field]
        elif field not in metric._schema:
            parcel[field] = None
    return parcel


def _without_unused_rows(columns: dict[str, Array]) -> dict[str, Array]:
    kept = columns["weight"] != 0
    if np.all(kept):
        return columns
    return {part: column[kept] if column.ndim else column for part, column in columns.items()}


def _merged(kind: Kind, parts: list[Any]) -> Any:
    if isinstance(kind, Samples) and not kind.grows:
        # Joined first, so that the buffer is copied once and not once a process.
        joined = dataclasses.replace(kind, capacity=None).merge_all(host(), parts)
        seen = sum(part["seen"].astype(np.int64) for part in parts)
        parts = [kind.empty(host(), None), {**joined, "seen": np.asarray(seen)}]
    with host().quiet():
        return kind.merge_all(host(), parts)


def _shared(holdings: Holdings) -> dict[tuple[int, ...], ByMetric]:
    """The states with copies elsewhere, each under the first and the last of its holders."""
    return {(ranks[0], ranks[-1]): saved for ranks, saved in holdings.items() if len(ranks) > 1}


def _fingerprint(saved: ByMetric) -> Array:
    """A number for each metric, which depends on where in its state a value lies."""

    def of_array(array: Array) -> float:
        values = np.abs(np.where(np.isfinite(array), array, 0).astype(np.float64)).ravel()
        return float(np.log1p(np.sum(values * np.linspace(1, 2, values.size))))

    return np.array([sum(map(of_array, tree_leaves(saved[name]))) for name in sorted(saved)])


def _check_copies(each: list[dict[Any, Array]]) -> None:
    """JAX trusts that what is not sharded is equal everywhere. If it was not, the copies differ."""
    first: dict[Any, Array] = {}
    for copies in each:
        for holders, fingerprint in copies.items():
            if np.any(np.abs(first.setdefault(holders, fingerprint) - fingerprint) > 1e-6):
                raise ValueError(
                    "the state lies on a mesh that spans the processes, but they gave it different "
                    "inputs: make each batch one global array, with "
                    "jax.make_array_from_process_local_data, or keep weights and batches local"
                )


# Devices


def _sync_devices(
    engine: Collectives, axis_name: Hashable, ops: Arrays, schema: Schema, fields: Fields
) -> Fields:
    sums = {name: fields[name] for name, kind in schema.items() if kind.adds_up}
    rest = {name: field for name, field in fields.items() if name not in sums}
    merged = _add_devices(engine, axis_name, ops, schema, sums)
    if rest:
        stacked = engine.stack_over(axis_name, rest)
        growing = {name: stacked.pop(name) for name in rest if schema[name].grows}
        merged |= tree_map(ops.xp.concat, growing)
        if stacked:
            merged |= engine.fold(functools.partial(schema.merge, ops), stacked)
    return {name: merged[name] for name in fields}


def _add_devices(
    engine: Collectives, axis_name: Hashable, ops: Arrays, schema: Schema, sums: Fields
) -> Fields:
    """All wide sums as one array."""
    xp, sizes = ops.xp, [math.prod(schema[name].saved_shape) for name in sums]
    pair = (2,) if wide.is_pair(ops, next(iter(sums.values()))) else ()
    flat = xp.concat([xp.reshape(field, (*pair, -1)) for field in sums.values()], axis=-1)
    total = engine.add_over(axis_name, functools.partial(wide.add, ops), flat)
    return {
        name: xp.reshape(total[..., stop - size : stop], field.shape)
        for (name, field), size, stop in zip(sums.items(), sizes, np.cumsum(sizes), strict=True)
    }
