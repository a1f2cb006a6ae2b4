"""Merging metric states across processes and devices, as their kinds say."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from xutils._comm import Communicator, rank, reduce_together
from xutils._engine import compensated_sum
from xutils._engine.collection import Collection
from xutils._engine.description import describe
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.samples import Collected
from xutils._engine.metric import Metric
from xutils._engine.plan import Plan, arrays_of, for_each
from xutils._engine.schema import ByMetric, Fields, Schema, State, pack
from xutils._util import tree_leaves, tree_map
from xutils.backend import Array, Collectives, Kernels, arrays_for, backend_for, host, is_tracing

_Unpacked = tuple[Kernels, Array, Fields]
ByReplicas = dict[tuple[int, ...], ByMetric]
"""Saved states, keyed by the ranks that hold a copy of each. An unshared state has the key ()."""


def sync(metric: Any, state: Any, *, axis_name: Hashable | None = None, group: Any = None) -> Any:
    """Merge a state with the states of the other processes, or of the other devices.

    Args:
        metric: The metric or `Collection` whose state it is.
        state: This process's or device's state. Go on updating this state, not the merged one.
        axis_name: Inside JAX's `shard_map` or `pmap`, the axis of the devices to merge.
        group: A torch subgroup to merge, in place of all processes.

    Returns:
        The state of the samples of all processes or devices.

    Notes:
        A sync of processes takes at most three steps, however many metrics there are. Nothing is
        pickled.

        1. An all-gather of 16 bytes per process holds a length, and a hash of the metrics' names
           and options.
        2. An all-gather holds the fields that do not add up, and the keys that a `Loss` found. Each
           process's part is padded to the longest. This step is skipped if there is nothing to
           send.
        3. One float64 all-reduce adds all sums, also on JAX without x64, so counts are exact up to
           2^53. A TPU has no true float64, so JAX sends the raw bits: an all-to-all gives each host
           a slice to add, and an all-gather returns the sums.

        In the all-reduce, an entry of a `Sum` or `Counts` field or a counter of bad values takes 8
        bytes, and an entry of a `Mean` takes 16. In the all-gather, an entry of a `Min` or `Max`
        takes 16 bytes, and an entry of `Moments` of v variables takes 8 (1 + v + v²). `Samples`
        takes, per unmasked sample, 4 bytes for each float32 score, 1 for each label and 4 for the
        weight. A gathered field also takes 100 to 300 bytes for its name and shape.

        An all-reduce moves about twice its buffer through each process, whatever their number. An
        all-gather gives every process the parts of all. The following sizes for 1,000 processes
        were calculated from one process's buffers, and no job of that size was run. They exclude
        the 16 kB of the first step.

        - `Accuracy(top_k=(1, 5))` reduces 80 B, `AUROC(bins=1000)` 16 kB, and
          `ConfusionMatrix(1000)` 8 MB. These metrics gather nothing.
        - `Max()` and `Pearson()` reduce 8 B and 56 B, and each process receives 0.17 MB and
          0.21 MB.
        - With a million samples in all, `AUROC()` and `AveragePrecision(100)` reduce 48 B and
          64 B, and each process receives 9.3 MB and 504 MB. Every process then sorts all samples.

        With `axis_name`, the sums travel in one all-to-all and one `psum`, and keep their
        precision. The other fields are gathered on every device, so a `capacity=` buffer takes its
        size times the number of devices.

        If a JAX mesh spans several processes, each of them already holds the state of all samples,
        so `compute` gives the whole result without a sync. A NumPy array or a number that is passed
        beside such sharded arrays must be the same on every process. A sync raises an error if it
        finds that the copies of the state differ.

    >>> from xutils import metrics as M
    >>> metric = M.Mean()
    >>> state = metric.update(metric.init(), [1.0, 2.0])
    >>> float(metric.compute(sync(metric, state)))
    1.5
    """
    if isinstance(metric, Metric):
        return sync(Collection({"": metric}), {"": state}, axis_name=axis_name, group=group)[""]
    if axis_name is not None:
        if group is not None:
            raise ValueError("give axis_name for JAX's devices or group for torch's, not both")
        return for_each(metric.plans, partial(_sync_devices, axis_name), _unpack(metric, state))

    comm = Communicator("sync", group)
    with comm.propagating_errors():
        unpacked = _unpack(metric, state)
        if is_tracing(*tree_leaves(state)):
            raise ValueError(
                "sync cannot reach other processes from inside a compiled function: call it "
                "outside, or in shard_map or pmap pass axis_name"
            )
        states: ByReplicas = {}
        for name, (ops, like, fields) in unpacked.items():
            whole = ops.compiler.on_mesh(lambda whole: whole, fields)
            saved = metric.plans[name].schema.save(ops, whole)
            states.setdefault(replicas_of(ops, like), {})[name] = saved
    merged = sync_saved(comm, metric.plans, lambda: states)
    return {
        name: pack(metric.plans[name].schema.restore(ops, merged[name], like))
        for name, (ops, like, _) in unpacked.items()
    }


def _unpack(collection: Any, state: Any) -> dict[str, _Unpacked]:
    def of_metric(plan: Plan, own: State) -> _Unpacked:
        ops, like = arrays_for(*arrays_of(own))
        return ops, like, plan.fields_on(ops, own, like)

    if not isinstance(collection, Collection):
        raise ValueError(
            f"sync takes a metric and its state, got a {type(collection).__name__}; for an "
            "Evaluator, call compute(sync=True)"
        )
    return for_each(collection.plans, of_metric, collection.pipeline.validate_state(state))


# Processes


def replicas_of(ops: Kernels, like: Array) -> tuple[int, ...]:
    """Return the ranks that hold copies of a state on the devices of `like`, or ()."""
    is_sharded = like is not None and ops.is_sharded(like)
    return backend_for(like).collectives.ranks_of(like) if is_sharded else ()


def is_first_replica(ranks: tuple[int, ...]) -> bool:
    """Whether this process is the one that counts a state that `ranks` all hold."""
    return not ranks or ranks[0] == rank()


def merge_each(plans: Mapping[str, Plan], states: list[ByMetric]) -> ByMetric:
    return {
        name: plan.merge_saved(*plan.wrapping.before_merge(plan, [s.get(name, {}) for s in states]))
        for name, plan in plans.items()
    }


def sync_saved(
    comm: Communicator, plans: Mapping[str, Plan], read: Callable[[], ByReplicas]
) -> ByMetric:
    """Merge the saved states of all processes, in at most three collectives."""
    with comm.propagating_errors():
        states = read()
        counted = [s for ranks, s in states.items() if comm.size == 1 or is_first_replica(ranks)]
        own = merge_each(plans, counted)
        for name, plan in plans.items():
            own[name] = plan.wrapping.before_sync(plan, own[name], comm.rank, comm.size)
        message = {
            "parcels": {n: p for n in plans if (p := _fields_to_gather(plans[n], own[n]))},
            "copies": {ranks: _fingerprint(saved) for ranks, saved in _replicated(states).items()},
        }
    if comm.size == 1:
        return own
    terms = {name or "the metric": describe(plan.metric) for name, plan in plans.items()}
    messages = [m for m in comm.gather(message if any(message.values()) else None, terms) if m]
    _check_copies([m["copies"] for m in messages])

    merged: ByMetric = {name: {} for name in plans}
    sums = {}
    for name in sorted(plans):
        parcels = [m["parcels"].get(name, {}) for m in messages]
        schema = plans[name].schema_with({field for parcel in parcels for field in parcel})
        for field, kind in sorted(schema.items()):
            if kind.adds_up:
                sums[name, field] = own[name].get(field, kind.empty(host(), None))
            else:
                merged[name][field] = _merge_parts(kind, [p[field] for p in parcels if field in p])
    totals = reduce_together(comm, list(sums.values()), "sum", np.float64)
    for (name, field), total in zip(sums, totals, strict=True):
        merged[name][field] = total
    return merged


def _fields_to_gather(plan: Plan, saved: Fields) -> Fields:
    """Select the fields that do not add up, and the names of fields for keys found in the data."""
    parcel: Fields = {}
    for field, kind in plan.schema_with(saved).items():
        if isinstance(kind, Collected):
            parcel[field] = _without_unused_rows(saved[field])
        elif not kind.adds_up:
            parcel[field] = saved[field]
        elif field not in plan.schema:
            parcel[field] = None
    return parcel


def _without_unused_rows(columns: dict[str, Array]) -> dict[str, Array]:
    kept = columns["weight"] != 0
    if np.all(kept):
        return columns
    return {part: column[kept] if column.ndim else column for part, column in columns.items()}


def _merge_parts(kind: Kind, parts: list[Any]) -> Any:
    if isinstance(kind, Collected) and not kind.grows:
        # Join the parts first, so that the buffer is copied once and not once for each process.
        joined = dataclasses.replace(kind, capacity=None).merge_all(host(), parts)
        seen = sum(part["seen"].astype(np.int64) for part in parts)
        parts = [kind.empty(host(), None), {**joined, "seen": np.asarray(seen)}]
    with host().ignore_float_errors():
        return kind.merge_all(host(), parts)


def _replicated(states: ByReplicas) -> dict[tuple[int, ...], ByMetric]:
    """Select the states that other ranks hold too, keyed by the first and last of those ranks."""
    return {(ranks[0], ranks[-1]): saved for ranks, saved in states.items() if len(ranks) > 1}


def _fingerprint(saved: ByMetric) -> Array:
    """Reduce each metric's state to a number that depends on its values and their positions."""

    def of_array(array: Array) -> float:
        values = np.abs(np.where(np.isfinite(array), array, 0).astype(np.float64)).ravel()
        return float(np.log1p(np.sum(values * np.linspace(1, 2, values.size))))

    return np.array([sum(map(of_array, tree_leaves(saved[name]))) for name in sorted(saved)])


def _check_copies(each: list[dict[Any, Array]]) -> None:
    """Raise if copies of a state differ. JAX only assumes that unsharded inputs are equal."""
    first: dict[Any, Array] = {}
    for copies in each:
        for ranks, fingerprint in copies.items():
            if np.any(np.abs(first.setdefault(ranks, fingerprint) - fingerprint) > 1e-6):
                raise ValueError(
                    "the state lies on a mesh that spans the processes, but they gave it different "
                    "inputs: make each batch one global array, with "
                    "jax.make_array_from_process_local_data, or keep weights and batches local"
                )


# Devices


def _sync_devices(axis_name: Hashable, plan: Plan, unpacked: _Unpacked) -> State:
    ops, like, fields = unpacked
    collectives, schema = backend_for(like).collectives, plan.schema
    sums = {name: fields[name] for name, kind in schema.items() if kind.adds_up}
    rest = {name: field for name, field in fields.items() if name not in sums}
    merged = _add_devices(collectives, axis_name, ops, schema, sums)
    if rest:
        stacked = collectives.stack_over(axis_name, rest)
        growing = {name: stacked.pop(name) for name in rest if schema[name].grows}
        merged |= tree_map(ops.xp.concat, growing)
        if stacked:
            merged |= collectives.fold(partial(schema.merge, ops), stacked)
    return pack({name: merged[name] for name in fields})


def _add_devices(
    collectives: Collectives, axis_name: Hashable, ops: Kernels, schema: Schema, sums: Fields
) -> Fields:
    """Add the wide sums over the devices, concatenated so that one collective does it."""
    xp, sizes = ops.xp, [math.prod(schema[name].saved_shape) for name in sums]
    pair = (2,) if compensated_sum.is_pair(ops, next(iter(sums.values()))) else ()
    flat = xp.concat([xp.reshape(field, (*pair, -1)) for field in sums.values()], axis=-1)
    total = collectives.add_over(axis_name, partial(compensated_sum.add, ops), flat)
    return {
        name: xp.reshape(total[..., stop - size : stop], field.shape)
        for (name, field), size, stop in zip(sums.items(), sizes, np.cumsum(sizes), strict=True)
    }
