"""A plan holds what the engine needs to run one metric: its routes, fields and faults."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from operator import or_
from typing import Any, Protocol, TypeVar

import numpy as np

from xutils._engine.inputs import LABELS, Inputs, plan_routes
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.samples import Collected
from xutils._engine.kinds.totals import Faults
from xutils._engine.kinds.votes import Ambiguity, Votes
from xutils._engine.schema import KEY_SET, Fields, Schema, State, pack
from xutils._engine.specs import PADDING_EXTRAS, InputSpec, WrapperSpec
from xutils._util import InputError, is_array, tree_leaves, tree_map, warn_caller
from xutils.backend import Array, Kernels, arrays_for, host

Result = TypeVar("Result")

_BAD_WEIGHTS = {
    "bad_weights": "weights are negative, infinite or NaN, or samples have a mask that is neither "
    "0 nor 1: pass finite weights of at least 0, and a bool mask that is true for what counts"
}
_NO_GRADIENT = (
    "a metric's state carries no gradient. For a loss, write out its formula, or call one of the "
    "differentiable functions of xutils.metrics, such as cross_entropy, cosine_similarity, psnr, "
    "ssim or si_sdr. To use this result as a constant, stop its gradient or detach it"
)


class Definition(Protocol):
    """The part of a `Metric` that a plan uses."""

    @property
    def measures_on_host(self) -> bool: ...
    def fields(self) -> Mapping[str, Kind]: ...
    def faults(self) -> Mapping[str, str | None]: ...
    def measure(self, *arguments: Any, **inputs: Any) -> Mapping[str, Any]: ...
    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any: ...


class Plan:
    """One metric's routes and fields, and the functions that merge and finish its states."""

    def __init__(
        self,
        metric: Definition,
        inputs: InputSpec,
        wrapping: WrapperSpec,
        ambiguities: Mapping[str, Ambiguity],
    ) -> None:
        self.metric, self.inputs, self.wrapping = metric, inputs, wrapping
        self.ambiguities, self.on_host = ambiguities, metric.measures_on_host
        unread = [*inputs.refused, *[n for n in PADDING_EXTRAS if n not in inputs.required]]
        dropped = [name for name in unread if inputs.sources.get(name, name) is None]
        self.refused = {n: error for n, error in inputs.refused.items() if n not in dropped}
        self.refuse(inputs.sources)
        sources = {name: own for name, own in inputs.sources.items() if name not in dropped}
        self.routes = plan_routes(inputs.required, inputs.forms, sources, inputs.encoders)
        self.label_keys = {route.name: route.key for route in self.routes if route.name in LABELS}
        self.class_names: tuple[str, ...] = getattr(inputs.strings, "names", ())
        reader = "" if inputs.strings is None else f"{self.label_keys} {inputs.strings.key}"
        self.string_keys = {key: f"{name} of {reader}" for name, key in self.label_keys.items()}
        self.derived_key = (
            f"derived {id(inputs.derive)} {[r.key for r in self.routes]}" if inputs.derive else ""
        )
        self.parameters_key = f"parameters {inputs.parameters_name}" if inputs.parameters else ""
        self.keys = [
            *[route.key for route in self.routes],
            *self.string_keys.values(),
            self.derived_key,
        ]
        """The keys of all routed inputs that the metric may read."""
        self.has_functions = bool(inputs.derive) or any([callable(r.source) for r in self.routes])  # noqa: C419
        self.faults = {**metric.faults(), **_BAD_WEIGHTS}
        for name, shape in inputs.checked_counts.items():
            cause = f"indices for the field {name!r} are outside 0 to {math.prod(shape) - 1}"
            self.faults[f"bad_indices_{name}"] = f"{cause}: enlarge its shape, or mask them"
        counters = dict.fromkeys(self.faults, Faults())
        votes = {
            n: Votes(shape=own.shape, by_sample=own.by_sample) for n, own in ambiguities.items()
        }
        self.schema = Schema({**metric.fields(), **counters, **votes, **wrapping.counters})
        if bare := [kind.__name__ for kind in self.schema.values() if isinstance(kind, type)]:
            raise InputError(f"fields() gave the class {bare[0]}: write kinds.{bare[0]}()")

    def positional_names(self, count: int, extras: Inputs) -> tuple[str, ...]:
        """Name `count` positional inputs: `pred` and `target`, or the metric's only input."""
        first = self.routes[0]
        is_only_input = count == 1 and first.is_direct and first.name not in extras
        return (first.name,) if is_only_input else ("pred", "target")[:count]

    def refuse(self, given: Mapping[str, Any]) -> None:
        """Raise if `given` has an extra that this metric must not silently ignore."""
        if errors := [error for name, error in self.refused.items() if name in given]:
            raise InputError(errors[0])

    # Functions of the states that users hold

    def fields_on(self, ops: Kernels, state: State, like: Array) -> Fields:
        """Unpack a state into fields on the backend of `ops` and the device of `like`."""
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
        with ops.ignore_float_errors():
            return pack(self.schema.merge(ops, first, second))

    def compute(self, state: State) -> Any:
        ops, like = arrays_for(*arrays_of(state))
        fields = tree_map(ops.detach, self.fields_on(ops, state, like))
        if any(map(ops.is_traced, tree_leaves(fields))):
            result = self.result_or_nan(ops, self.wrapping.read(self.schema, ops, fields))
        else:
            result = self.finish(self.schema.save(ops, fields))
            result = tree_map(lambda x: x if _is_text(x) else ops.asarray(x, like), result)
        refusal = f"{type(self.metric).__name__}: {_NO_GRADIENT}"
        return tree_map(lambda x: ops.depending_on(x, state, refusal), result)

    def result_or_nan(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        """Compute the result, or NaN after a fault. `Grouped` handles the faults of each group."""
        return self.nan_if_faulty(ops, totals, self.metric.result(ops, totals))

    def nan_if_faulty(self, ops: Kernels, totals: Mapping[str, Any], result: Any) -> Any:
        flags = [count > 0 for count, _ in self.fault_counts(ops, totals)]
        flags += [x.is_unresolved(ops, totals[n]) for n, x in self.ambiguities.items() if x.message]
        return _nan_if(ops, reduce(or_, [flag for flag in flags if flag.ndim == 0]), result)

    def fault_counts(
        self, ops: Kernels, totals: Mapping[str, Any]
    ) -> list[tuple[Array, str | None]]:
        """List how often each fault occurred, with its message."""
        problems = [(totals[name], message) for name, message in self.faults.items()]
        for name, kind in self.schema.items():
            if isinstance(kind, Collected) and kind.capacity is not None:
                message = f"samples did not fit into capacity={kind.capacity}: raise it"
                problems.append((ops.xp.clip(totals[name]["seen"] - kind.capacity, min=0), message))
        return [*problems, *[count(ops, totals) for count in self.wrapping.more_faults]]

    # Functions of saved states, which may have fields for keys that were found in the data

    def schema_with(self, fields: Iterable[str]) -> Schema:
        """Extend the schema by the fields for the keys that occur in `fields`, as in "mean/kl"."""
        plan = self._with_found_keys(fields)
        if plan is self:
            return self.schema
        key_sets = {name: self.schema.kind_of(name) for name in _key_sets(fields)}
        return Schema({**self.schema, **plan.schema, **key_sets})

    def merge_saved(self, *each: Fields) -> Fields:
        merged: Fields = {}
        with host().ignore_float_errors():
            for name, kind in self.schema_with([name for saved in each for name in saved]).items():
                parts = [saved[name] for saved in each if name in saved]
                merged[name] = kind.merge_all(host(), parts or [kind.empty(host(), None)])
        return merged

    def finish(self, saved: Fields) -> Any:
        """Compute the result of a saved state, in NumPy."""
        plan, totals = self.validated_totals(saved)
        with host().ignore_float_errors():
            result = plan.metric.result(host(), totals)
            if None in plan.faults.values():  # the other faults have raised
                result = plan.nan_if_faulty(host(), totals, result)
            return tree_map(np.array, result)  # a copy, since it may be a view of the state

    def finish_batch(self, saved: Fields, name: str) -> Any:
        """As `finish`, for one batch's state. A fault warns and gives NaN; `compute` will raise."""
        try:
            return self.finish(saved)
        except InputError as error:
            cause = error.args[0]
        of_nothing = self.finish(self.schema_with(saved).empty(host(), None))
        warn_caller(
            f"{_title(self.metric, name)}: {cause}. This batch gives NaN, and compute() would raise"
        )
        return _nan_if(host(), np.asarray(True), of_nothing)

    def validated_totals(self, saved: Fields) -> tuple["Plan", Fields]:
        """Return the plan for the keys in `saved`, and its totals. Raise if there were faults."""
        ops, plan = host(), self._with_found_keys(saved)
        if plan is not self:
            _check_same_keys(saved, plan.schema)
        with ops.ignore_float_errors():
            totals = plan.wrapping.read(plan.schema, ops, saved)
            for count, message in plan.fault_counts(ops, totals):
                if message is not None and np.count_nonzero(count):
                    raise InputError(f"{int(np.sum(count))} {message}")
            for name, own in plan.ambiguities.items():
                has_votes = own.message and np.count_nonzero(totals[name])
                if has_votes and np.count_nonzero(flags := own.is_unresolved(ops, totals[name])):
                    raise InputError(f"{self._slice_prefix(flags)}{own.message}")
        return plan, totals

    def _slice_prefix(self, flags: Array) -> str:
        """Name the first flagged slice, for an error. Return "" if `flags` are not by slice."""
        if self.wrapping.slices is None or not np.ndim(flags):
            return ""
        index = int(np.argmax(flags))
        return f"in slice {self.wrapping.slices[index] if self.wrapping.slices else index!r}, "

    def _with_found_keys(self, fields: Iterable[str]) -> "Plan":
        if (with_keys := self.inputs.with_keys) is None:
            return self
        keyed = [name for name in fields if "/" in name and not name.startswith(KEY_SET)]
        found = tuple(sorted({name.partition("/")[2] for name in keyed}))
        plan = plan_of(with_keys(found)) if found else self
        # A bootstrap of a large state has fewer buckets, and so differs from the one that ran.
        if found and any(plan.schema.get(name, own) != own for name, own in self.schema.items()):
            raise InputError(f"has too large a state to find keys in the data: pass keys={found}")
        return plan


def _key_sets(fields: Iterable[str]) -> list[str]:
    return sorted({name for name in fields if name.startswith(KEY_SET)})


def _check_same_keys(saved: Fields, keyed: Schema) -> None:
    """Raise if some batches gave no dict, or if a function's dicts had different keys."""
    without_key = [field for name, field in saved.items() if name not in keyed]
    if any(np.any(x["weight"] if isinstance(x, dict) else x) for x in without_key):
        raise InputError(
            "got a dict in some batches and a single value in others: use a dict in all"
        )
    sets = [name.removeprefix(KEY_SET) for name in _key_sets(saved)]
    if len(sets) > 1:
        raise InputError(different_keys(*[f"the keys ({keys})" for keys in sets[:2]]))


def different_keys(one: str, other: str) -> str:
    return (
        f"the function gave {one} for some samples and {other} for others: give every key for "
        "every sample, or make a metric with a mask of its own for each key"
    )


def plan_of(metric: Definition) -> Plan:
    return metric.__plan__  # type: ignore[attr-defined, no-any-return]


def for_each(
    plans: Mapping[str, Plan], action: Callable[..., Result], *by_name: Mapping[str, Any]
) -> dict[str, Result]:
    """Call `action(plan, ...)` for each plan, with its entry of each dict in `by_name`.

    An `InputError` gets the metric's name.
    """
    return {
        name: with_error_context(plan.metric, name, action, plan, *[own[name] for own in by_name])
        for name, plan in plans.items()
    }


def with_error_context(
    metric: Definition, name: str, call: Callable[..., Result], /, *args: Any
) -> Result:
    """Return `call(*args)`, and add the metric's name to any `InputError`."""
    try:
        return call(*args)
    except InputError as error:
        cause = error.args[0]
    raise InputError(cause, _title(metric, name))


def _title(metric: Definition, name: str) -> str:
    return type(metric).__name__ + (f" {name!r}" if name else "")


def arrays_of(state: State) -> list[Array]:
    if not isinstance(state, Mapping) or not all(is_array(array) for array in state.values()):
        got = type(state).__name__
        raise InputError(
            f"the first argument must be the state from init(), got {got}: write "
            "state = metric.update(state, pred, target), or let an Evaluator hold the state"
        )
    return list(state.values())


def _nan_if(ops: Kernels, condition: Array, result: Any) -> Any:
    if not ops.is_traced(condition) and not condition:
        return result

    def or_nan(array: Array) -> Array:
        return array if _is_text(array) else ops.xp.where(condition, math.nan, ops.floating(array))

    return tree_map(or_nan, result)


def _is_text(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "U"
