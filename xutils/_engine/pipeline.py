"""Runs several metrics on one batch. `Collection`, `Metric` and the evaluator all use it."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from xutils._engine.batch import Extent
from xutils._engine.extras import WEIGHTING, is_padding, scores_padding, unstated_extras
from xutils._engine.inputs import Inputs
from xutils._engine.plan import Plan, arrays_of, for_each
from xutils._engine.schema import Fields, State, pack
from xutils._engine.stage import Stage
from xutils._util import InputError, is_array, is_listed_data, tree_leaves
from xutils.backend import Array, Kernels, arrays_for, arrays_like, host, is_tracing


class Pipeline:
    """The plans of named metrics, split into a stage on the device and a stage on the host."""

    def __init__(self, plans: dict[str, Plan]) -> None:
        self.plans = plans
        self.array_stage = Stage({n: p for n, p in plans.items() if not p.on_host}, False)
        self.host_stage = Stage({n: p for n, p in plans.items() if p.on_host}, True)
        self.routes = [route for plan in plans.values() for route in plan.routes]
        checks_order = any(route.form == "ranked array" for route in self.routes)
        self._reads_on_host = checks_order or bool(self.host_stage.plans)
        self._encoded = [route for route in self.routes if route.encode and route.encode.needs_host]
        self._needs_length = any(route.form == "array or dict" for route in self.routes)
        self._refusing = {name: plan for name, plan in plans.items() if plan.refused}
        self._needing = {n: plan for n, plan in plans.items() if plan.wrapping.pure_form_needs}
        self._unstated = unstated_extras(plans)
        padding = [(p.inputs, r) for p in plans.values() for r in p.routes if is_padding(p, r)]
        self.padding_extras = tuple([route.name for _, route in padding if route.is_direct])
        """The extras that a metric reads as the place of the padding, if they are given."""
        self._scoring_padding = [
            (name, spec, route)
            for spec, route in padding
            for name, plan in plans.items()
            if scores_padding(plan.inputs, spec)
        ]
        self._sample_tests = [
            plan.inputs.is_one_sample
            for plan in plans.values()
            if plan.inputs.is_one_sample is not None and "target" not in plan.inputs.sources
        ]

    def init(self, like: Any) -> dict[str, State]:
        ops, like = arrays_like(like)
        return {
            name: pack(plan.schema.empty(*((host(), None) if plan.on_host else (ops, like))))
            for name, plan in self.plans.items()
        }

    def update(self, state: Mapping[str, State], arguments: Inputs) -> dict[str, State]:
        if self.host_stage.plans and is_tracing(*tree_leaves([arguments, state], is_listed_data)):
            for_each(self.host_stage.plans, _refuse_trace)
        arrays = for_each(self.plans, lambda _, own: arrays_of(own), self.validate_state(state))
        given, updated = self.validate_arguments(arguments), dict(state)
        for_each(self._needing, partial(_require_inputs, given=given))
        extent, leaves = Extent(self.batch_length(given)), tree_leaves(given, is_listed_data)
        if self.host_stage.plans:
            updated.update(_run_stage(self.host_stage, host(), None, extent, state, given))
        if self.array_stage.plans:
            held = [x for name in self.array_stage.plans for x in arrays[name][:1]]
            ops, like = arrays_for(*leaves, *held)
            updated.update(_run_stage(self.array_stage, ops, like, extent, state, given))
        return updated

    def validate_state(self, state: Mapping[str, State]) -> Mapping[str, State]:
        if isinstance(state, Mapping) and set(state) == set(self.plans):
            return state
        got = f"the names {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise InputError(f"the state must be from init(), with {list(self.plans)}; got {got}")

    def validate_arguments(self, arguments: Mapping[str, Any]) -> Inputs:
        """Drop the arguments that are None. Raise for any that no metric reads, such as a typo."""
        given = {name: value for name, value in arguments.items() if value is not None}
        if len(given) > ("pred" in given) + ("target" in given):
            for_each(self._refusing, partial(Plan.refuse, given=given))
            for extra, name, cure in self._unstated:
                if extra in given:
                    raise InputError(
                        f"{extra} is named with .on, or is also read for another purpose, so it is "
                        f"unclear what {name!r} scores: {cure}"
                    )
            read = {"pred", "target", "mask", *[n for route in self.routes for n in route.reads]}
            read.update([route.name for route in self.routes if route.reads_its_own_input(given)])
            if unread := [name for name in given if name not in read]:
                raise InputError(
                    f"no metric reads {', '.join(unread)}: leave it out, or give it to a metric "
                    f"with .on(...). The metrics read {', '.join(sorted(read))}"
                )
        for name, padded, route in self._scoring_padding:
            # A mask or weights that the padded metric drops are meant for the other metrics.
            is_hidden = [n for n in WEIGHTING if n in given and padded.sources.get(n, n) is None]
            if (route.name in given or not route.is_direct) and not is_hidden:
                raise InputError(
                    f"{name!r} does not read {route.name}, and would score the padding: give it "
                    '.on(mask="valid"), and pass valid=, a bool for each element of target that is '
                    f"false in the padding. To score the padding, give it .on({route.name}=None)"
                )
        return given

    def needs_host(self, name: str) -> bool:
        """Whether the argument `name` may be read on the host, so that it must not move first."""
        return self._reads_on_host or any(r.name == name or not r.is_direct for r in self._encoded)

    def encodes(self, given: Inputs) -> bool:
        return any(route.name in given or not route.is_direct for route in self._encoded)

    def batch_length(self, given: Inputs, default: int | None = None) -> int | None:
        """Count the rows of `target`, or else of `pred`. Return None if no metric needs them."""
        if not self._needs_length:
            return None
        rows = self.batch_rows(given, ("target", "pred"))
        return default if rows is None else rows

    def batch_rows(self, given: Inputs, names: Iterable[str]) -> int | None:
        """Count the rows of the first of the named inputs that has an axis."""
        if self.is_one_sample(given):
            return 1
        for name in names:
            if lengths := self.list_lengths(given, name) or row_counts(given.get(name)):
                return lengths[0]
        return None

    def is_one_sample(self, given: Inputs) -> bool:
        """Whether a metric reads the batch as one sample with no batch axis, such as an image."""
        if not self._sample_tests:
            return False
        ndims = [given[name].ndim for name in ("pred", "target") if is_array(given.get(name))]
        return bool(ndims) and any([test(max(ndims)) for test in self._sample_tests])  # noqa: C419

    def list_lengths(self, given: Inputs, *names: str) -> list[int]:
        """Return the length of each named input that a metric reads as a list of samples."""
        forms = ("anything", "array or rows")
        samples = [r.name for r in self.routes if r.form in forms and r.is_direct]
        samples += ["pred"] * ("values" in samples and "target" not in given)  # the only input
        lists = [given.get(name) for name in names if name in samples]
        tables = [r for r in self.routes if r.form == "array or rows" and r.name in names]
        lists += [given.get(r.source) for r in tables if isinstance(r.source, str)]
        return [len(value) for value in lists if isinstance(value, (list, tuple))]


def row_counts(tree: Any) -> list[int]:
    """List the length of each array in `tree` with an axis, and of each list of other values."""
    return [
        len(leaf) if is_list_of_values(leaf) else leaf.shape[0]
        for leaf in tree_leaves(tree, is_leaf=is_list_of_values)
        if is_list_of_values(leaf) or getattr(leaf, "ndim", None)
    ]


def is_list_of_values(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple))
    return is_list and not any(map(is_array, tree_leaves(value, is_listed_data)))


def _run_stage(
    stage: Stage, ops: Kernels, like: Array, extent: Extent, state: Any, given: Inputs
) -> dict[str, State]:
    fields = for_each(stage.plans, lambda plan, own: plan.fields_on(ops, own, like), state)
    with ops.ignore_float_errors():
        output = stage.step(ops, extent, fields, given)
    states = for_each(stage.plans, _next_state, fields, output.merged, output.dynamic_deltas)
    for own in states.values():  # lets `compute` notice that it is being differentiated
        own["bad_weights"] = ops.depending_on(own["bad_weights"], given)
    return states


def _next_state(plan: Plan, fields: Fields, merged: Fields, dynamic_deltas: Fields) -> State:
    """Pack the updated fields. Only an `Evaluator` can add a field, or grow one in a trace."""
    if dynamic_deltas:
        raise InputError(
            "got a dict of values: name its keys, as in Loss(keys=('kl', 'ce')) or "
            "mean_of(function, keys=('em', 'f1'))"
        )
    for name, field in merged.items():
        if plan.schema[name].grows and is_tracing(field["weight"]):
            raise InputError(
                "keeps every sample, and a compiled function cannot grow its state: pass "
                "capacity=<most samples>, or use an Evaluator"
            )
    return pack({**fields, **merged})


def _require_inputs(plan: Plan, given: Inputs) -> None:
    for name, error in plan.wrapping.pure_form_needs.items():
        if plan.inputs.sources.get(name, given.get(name)) is None:
            raise InputError(error)


def _refuse_trace(plan: Plan) -> None:
    raise InputError(
        "measures on the host, so it cannot run inside a compiled function: update it outside, or "
        "use an Evaluator, which compiles the other metrics and runs this one beside them"
    )
