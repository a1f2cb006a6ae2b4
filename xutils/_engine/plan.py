"""A metric as the engine runs it: its routes, the kinds of its fields, and its faults."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from xutils._engine.batch import Batch, Ragged, Weighted
from xutils._engine.inputs import LABELS, Inputs, plan_routes
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.recent import Recent, WindowDelta
from xutils._engine.kinds.samples import Samples
from xutils._engine.kinds.totals import Counts, Faults, Mean, Sum
from xutils._engine.kinds.votes import Ambiguity, Votes
from xutils._engine.schema import Fields, Schema, State, pack
from xutils._engine.sharing import Memo, shared
from xutils._engine.specs import InputSpec, WrapperSpec
from xutils._util import InputError, is_array, tree_leaves, tree_map, warn_caller
from xutils.backend import Array, Kernels, arrays_for, host

if TYPE_CHECKING:
    from xutils._engine.metric import Metric

Result = TypeVar("Result")

_BAD_WEIGHTS = {
    "bad_weights": "weights are negative, infinite or NaN, or samples have a mask that is neither "
    "0 nor 1 (a mask is true for what counts: compare yours to make it so)"
}
_NO_GRADIENT = (
    "a metric's state carries no gradient. For a loss, write out its formula, or call one of the "
    "differentiable functions of xutils.metrics, such as cross_entropy, cosine_similarity, psnr, "
    "ssim or si_sdr. To use this result as a constant, stop its gradient or detach it"
)
_SHARED_KINDS = (Counts, Faults, Mean, Sum)  # which have no options but a shape and groups


class Plan:
    def __init__(
        self,
        metric: "Metric",
        inputs: InputSpec,
        wrapping: WrapperSpec,
        ambiguities: Mapping[str, Ambiguity],
    ) -> None:
        self.metric, self.inputs, self.wrapping = metric, inputs, wrapping
        self.ambiguities, self.on_host = ambiguities, metric.measures_on_host
        dropped = [name for name in inputs.refused if inputs.sources.get(name, name) is None]
        self.refused = {n: error for n, error in inputs.refused.items() if n not in dropped}
        self.refuse(inputs.sources)
        sources = {name: own for name, own in inputs.sources.items() if name not in dropped}
        self.routes = plan_routes(inputs.required, inputs.forms, sources, inputs.encoders)
        self.label_keys = {route.name: route.key for route in self.routes if route.name in LABELS}
        self.class_names: tuple[str, ...] = getattr(inputs.strings, "names", ())
        way = "" if inputs.strings is None else f"{self.label_keys} {inputs.strings.key}"
        self.string_keys = {key: f"{name} of {way}" for name, key in self.label_keys.items()}
        self.faults = {**metric.faults(), **_BAD_WEIGHTS}
        counters = {name: Faults(groups=wrapping.fault_groups.get(name)) for name in self.faults}
        votes = {name: _votes_on(name, own, wrapping) for name, own in ambiguities.items()}
        self.schema = Schema({**metric.fields(), **counters, **votes})
        self._aging = [name for name, kind in self.schema.items() if isinstance(kind, Recent)]

    def refuse(self, given: Mapping[str, Any]) -> None:
        """Raise for an input that this metric would be wrong to pass over."""
        for name, error in self.refused.items():
            if name in given:
                raise InputError(error)

    def deltas(
        self,
        ops: Kernels,
        routed: Inputs,
        length: int | None,
        results: dict[Hashable, Any] | None,
        held: Fields,
    ) -> Fields:
        """What one batch adds to the `held` fields. `results` is what others computed from it."""
        inputs, masks, origins, shares = {}, [], [], self.inputs.is_built_in
        strings: tuple[str, ...] = ()
        for route in self.routes:
            key = route.key
            value = routed.get(key)
            if value is None:
                if key not in self.string_keys or self.string_keys[key] not in routed:
                    continue
                key, strings = self.string_keys[key], (*strings, route.name)
                value = routed[key]
            if results is not None and not shares and callable(route.source) and is_array(value):
                value = ops.copy(value)
            origins.append((value, key))
            if route.name == "mask":
                masks.append(value)
            else:
                inputs[route.name] = value
        memo = Memo(results, origins) if results is not None and shares else None
        batch = Batch(ops, masks, inputs.pop("weights", None), length, memo)
        batch.strings = strings
        measured = self.metric.measure(batch, **inputs)
        if self.on_host:
            measured = tree_map(_list_as_array, measured, is_leaf=lambda x: isinstance(x, list))

        weighting = batch.weighting
        if weighting.weights is not None:
            batch.reject(
                "bad_weights", weighting.spread(is_invalid_weight(batch, weighting.weights))
            )
        for mask in masks:
            if ops.kind(mask) != "bool":
                batch.reject("bad_weights", weighting.spread(_not_a_mask(batch, mask)))

        deltas: Fields = {}
        buckets = None if self.wrapping.resampling is None else self.wrapping.resampling.buckets
        if buckets is not None and measured:
            if self.inputs.targets_may_differ and "unit" in inputs:
                del inputs["target"]  # from the checksum
            bucket, deltas = buckets.assign(batch, measured, inputs, masks, held)
        for name, values in (*measured.items(), *batch.rejected.items()):
            # A key found in the data, as in "mean/kl", has the kind of the field without it.
            kind = self.schema.get(name) or self.schema.get(name.partition("/")[0])
            if kind is None:
                raise InputError(f"measure gave {name!r}, which fields() and faults() do not name")
            if self.inputs.has_user_measure and name in measured:
                _check_not_reduced(name, values, kind, inputs)
            if buckets is not None and buckets.holds(kind):
                deltas[name] = _delta(kind, buckets.batch_for(kind, batch, bucket), values)
            else:
                deltas[name] = _delta(kind, batch, values)
        for name, votes in batch.votes.items():
            if name in self.schema:
                deltas[name] = self.schema[name].delta(batch, (*votes, held.get(name)))
        for name in self._aging:
            deltas[name] = WindowDelta(deltas.get(name))
        return deltas

    # States, as users hold them

    def fields_on(self, ops: Kernels, state: State, like: Array) -> Fields:
        own, held = arrays_for(*state.values())
        fields = self.schema.unpack(own, state)
        if own.xp is not ops.xp or own.widest_float(held) != ops.widest_float(like):
            return self.schema.restore(ops, self.schema.save(own, fields), like)
        if ops.are_in_place(state.values(), like):
            return fields
        return dict(tree_map(lambda array: ops.asarray(array, like), fields))

    def merge(self, state: State, other: State) -> State:
        ops, like = arrays_for(*arrays_of(state), *arrays_of(other))
        first, second = self.fields_on(ops, state, like), self.fields_on(ops, other, like)
        with ops.quiet():
            return pack(self.schema.merge(ops, first, second))

    def compute(self, state: State) -> Any:
        ops, like = arrays_for(*arrays_of(state))
        fields = tree_map(ops.detach, self.fields_on(ops, state, like))
        if any(map(ops.is_traced, tree_leaves(fields))):
            result = self.conclude(ops, self.read(ops, fields))
        else:
            result = self.finish(self.schema.save(ops, fields))
            result = tree_map(lambda x: x if _is_text(x) else ops.asarray(x, like), result)
        refusal = f"{type(self.metric).__name__}: {_NO_GRADIENT}"
        return tree_map(lambda x: ops.depending_on(x, state, refusal), result)

    def read(self, ops: Kernels, fields: Fields) -> Fields:
        """The totals that the metric's `result` is given. A bootstrap reads its own."""
        if self.wrapping.resampling is None:
            return self.schema.read(ops, fields)
        return {
            name: (kind.current if kind.is_measured else kind.read)(ops, fields[name])
            for name, kind in self.schema.items()
        }

    def conclude(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        """The result, NaN if there was a fault. One that is counted by group is the group's."""
        return self.unless_faulty(ops, totals, self.metric.result(ops, totals))

    def unless_faulty(self, ops: Kernels, totals: Mapping[str, Any], result: Any) -> Any:
        flags = [count > 0 for count, _ in self.problems(ops, totals)]
        flags += [flag for flag, _ in self.unsettled(ops, totals)]
        occurred = [flag for flag in flags if flag.ndim == 0]
        return _nan_if(ops, ops.xp.any(ops.xp.stack(occurred)), result)

    def problems(self, ops: Kernels, totals: Mapping[str, Any]) -> list[tuple[Array, str | None]]:
        """How often each fault occurred, beside its message."""
        problems = [(totals[name], message) for name, message in self.faults.items()]
        for name, kind in self.schema.items():
            if isinstance(kind, Samples) and kind.capacity is not None:
                message = f"samples did not fit into capacity={kind.capacity}: raise it"
                problems.append((ops.xp.clip(totals[name]["seen"] - kind.capacity, min=0), message))
        if self.wrapping.resampling is not None:
            problems.append(self.wrapping.resampling.buckets.problem(ops, totals))
        return problems

    def unsettled(self, ops: Kernels, totals: Mapping[str, Any]) -> list[tuple[Array, str]]:
        """Whether the inputs had two readings that no option chose between, beside the message."""
        return [
            (own.is_unresolved(ops, totals[name]), own.message)
            for name, own in self.ambiguities.items()
            if own.message is not None
        ]

    # Saved forms, which may have fields for keys that were found in the data

    def schema_with(self, fields: Iterable[str]) -> Schema:
        plan = self._including(fields)
        return self.schema if plan is self else Schema({**self.schema, **plan.schema})

    def merge_saved(self, *each: Fields) -> Fields:
        merged: Fields = {}
        with host().quiet():
            for name, kind in self.schema_with([name for saved in each for name in saved]).items():
                parts = [saved[name] for saved in each if name in saved]
                merged[name] = kind.merge_all(host(), parts or [kind.empty(host(), None)])
        return merged

    def finish(self, saved: Fields) -> Any:
        """The result in NumPy."""
        plan, totals = self.checked(saved)
        with host().quiet():
            return tree_map(np.asarray, plan.conclude(host(), totals))

    def finish_batch(self, saved: Fields, name: str) -> Any:
        """The result of a batch that also goes into a state, whose `finish` raises."""
        try:
            return self.finish(saved)
        except InputError as error:
            cause = error.args[0]
        of_nothing = self.finish(self.schema_with(saved).empty(host(), None))
        warn_caller(
            f"{title(self.metric, name)}: {cause}. This batch gives NaN, and compute() would raise"
        )
        return _nan_if(host(), np.asarray(True), of_nothing)

    def checked(self, saved: Fields) -> tuple["Plan", Fields]:
        """The plan for the keys that were found, and its totals. Bad values are an error."""
        ops, plan = host(), self._including(saved)
        if any(
            map(np.any, tree_leaves([saved[name] for name in saved if name not in plan.schema]))
        ):
            raise InputError(
                "got a dict in some batches and a single value in others: give that one a key too"
            )
        with ops.quiet():
            totals = plan.read(ops, saved)
            for count, message in plan.problems(ops, totals):
                if message is not None and np.any(count):
                    raise InputError(f"{int(np.sum(count))} {message}")
            for is_unresolved, message in plan.unsettled(ops, totals):
                if np.any(is_unresolved):
                    raise InputError(self._in_slice(is_unresolved) + message)
        return plan, totals

    def _in_slice(self, flags: Array) -> str:
        """For an error: the first slice that is flagged, if the flags are by slice."""
        if self.wrapping.slices is None or not np.ndim(flags):
            return ""
        index = int(np.argmax(flags))
        return f"in slice {self.wrapping.slices[index] if self.wrapping.slices else index!r}, "

    def regrouped(self, saved: Fields) -> tuple["Plan", Fields]:
        """The plan and the saved state that are of whole samples."""
        regroup = self.wrapping.regroup
        return (self, saved) if regroup is None else regroup(self.checked(saved)[1])

    def _including(self, fields: Iterable[str]) -> "Plan":
        if (with_keys := self.inputs.with_keys) is None:
            return self
        found = tuple(sorted({name.partition("/")[2] for name in fields if "/" in name}))
        return plan_of(with_keys(found)) if found else self


def _votes_on(name: str, own: Ambiguity, wrapping: WrapperSpec) -> Kind:
    groups = wrapping.fault_groups.get(name)
    votes = Votes(shape=own.shape, by_sample=own.by_sample, groups=groups)
    return Recent.of(votes, wrapping.window) if own.is_per_result and wrapping.window else votes


def plan_of(metric: "Metric") -> Plan:
    return metric.__plan__  # type: ignore[attr-defined, no-any-return]


def for_each(
    plans: Mapping[str, Plan], action: Callable[..., Result], *by_name: Mapping[str, Any]
) -> dict[str, Result]:
    """`action(plan, *its entries in by_name)` for each plan. An error names the metric."""
    return {
        name: with_error_context(
            plan.metric, name, action, plan, *[entries[name] for entries in by_name]
        )
        for name, plan in plans.items()
    }


def with_error_context(
    metric: "Metric", name: str, call: Callable[..., Result], /, *args: Any, **kwargs: Any
) -> Result:
    """Call, and name the metric in any `InputError`."""
    try:
        return call(*args, **kwargs)
    except InputError as error:
        cause = error.args[0]
    raise InputError(cause, title(metric, name))


def title(metric: "Metric", name: str) -> str:
    return type(metric).__name__ + (f" {name!r}" if name else "")


def arrays_of(state: State) -> list[Array]:
    if not isinstance(state, Mapping) or not all(is_array(array) for array in state.values()):
        got = type(state).__name__
        raise InputError(
            f"the first argument must be the state from init(), got {got}: write "
            "state = metric.update(state, pred, target), or let an Evaluator hold the state"
        )
    return list(state.values())


@shared
def is_invalid_weight(ops: Kernels, weights: Array) -> Array:
    weights = ops.floating(weights)
    return ~((weights >= 0) & (weights < math.inf))


@shared
def _not_a_mask(ops: Kernels, mask: Array) -> Array:
    """For each row, whether it looks like an index, a length or an additive mask."""
    mask = ops.floating(mask)
    odd = (mask != 0) & (mask != 1)
    return ops.xp.any(odd, axis=tuple(range(1, odd.ndim))) if odd.ndim > 1 else odd


def _delta(kind: Kind, batch: Batch, values: Any) -> Any:
    weighting = batch.weighting
    if isinstance(values, Weighted):
        masks = [] if values.has_score is None else [values.has_score]
        reweighted = Batch(batch.ops, masks, values.weights)
        reweighted.weighting.group = weighting.group
        return kind.delta(reweighted, values.values)
    if isinstance(values, Ragged):
        flattened = Batch(batch.ops)
        flattened.weighting = weighting.repeated(values.lengths)
        return kind.delta(flattened, values.values)
    if batch.memo is None or type(kind) not in _SHARED_KINDS:
        return kind.delta(batch, values)
    recipe = (type(kind).__name__, kind.shape, kind.groups, values, weighting.weights)
    return batch.memo.get((*recipe, weighting.group, *weighting.masks), kind.delta, batch, values)


def _check_not_reduced(name: str, values: Any, kind: Kind, inputs: Inputs) -> None:
    """A value for each batch, such as its mean, would make the result depend on the batch size."""
    is_batch = any(getattr(leaf, "ndim", 1) for leaf in tree_leaves(inputs))
    if is_batch and getattr(tree_leaves(values)[0], "ndim", 0) == kind.sample_ndim:
        raise InputError(
            f"measure gave {name!r} one value for the whole batch, but must give one a sample: "
            "leave the reduction to the field's kind, or give a single sample a batch axis"
        )


def _list_as_array(values: Any) -> Any:
    return np.asarray(values) if isinstance(values, list) else values


def _nan_if(ops: Kernels, condition: Array, result: Any) -> Any:
    if not ops.is_traced(condition) and not condition:
        return result

    def or_nan(array: Array) -> Array:
        return array if _is_text(array) else ops.xp.where(condition, math.nan, ops.floating(array))

    return tree_map(or_nan, result)


def _is_text(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "U"
