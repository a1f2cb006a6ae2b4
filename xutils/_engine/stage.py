"""A step takes a batch into a state in three parts: route, measure and merge."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

from xutils._engine.checks import as_real
from xutils._engine.compensated_sum import add_each
from xutils._engine.host_inputs import check_columns, check_masked_array, read_strings
from xutils._engine.inputs import Inputs, Route
from xutils._engine.plan import Plan, for_each, with_error_context
from xutils._engine.schema import ByMetric, Fields
from xutils._engine.strings import Strings
from xutils.backend import Array, Kernels, has_masked_values, host


class StepOutput(NamedTuple):
    """What a step gives back."""

    merged: ByMetric
    """The new values of the fields that the step was given and that the batch touched."""
    dynamic_deltas: ByMetric
    """The deltas of all other fields, such as growing fields and fields for newly found keys."""
    alone: ByMetric
    """If the step was also given a blank state, that state after the batch."""


class Stage:
    """The metrics of a pipeline that measure in one place: on the arrays' device, or on the host.

    A step's `length` is the number of rows, or None. It weighs a value that stands for the whole
    batch, such as a mean loss.
    """

    def __init__(self, plans: dict[str, Plan], on_host: bool) -> None:
        self.plans, self._on_host = plans, on_host
        self._routes: dict[str, tuple[Route, str]] = {}
        for name, plan in plans.items():
            for route in plan.routes:
                if route.key not in self._routes or route.form == "ranked array":
                    self._routes[route.key] = route, name
        self._with_names = {name: plan for name, plan in self.plans.items() if plan.class_names}

    def step(
        self,
        ops: Kernels,
        length: int | None,
        state: ByMetric,
        inputs: Inputs,
        blank: ByMetric | None = None,
        is_routed: bool = False,
    ) -> StepOutput:
        """Add a batch to `state`, and to `blank`, a state of no samples, if that is given.

        `inputs` are the arguments of `update`, or with `is_routed`, the output of `route`.
        """

        # `blank` is Any, because Dynamo fails on `| None` in a nested function's annotations.
        def run(state: ByMetric, inputs: Inputs, blank: Any) -> StepOutput:
            if not is_routed:
                like = None if self._on_host else state[next(iter(state))]["bad_weights"]
                inputs = self.route(ops, inputs, like)
            return self.merge(ops, state, self.measure(ops, length, inputs, state), blank)

        return ops.compiler.on_mesh(run, state, inputs, blank)

    def step_routed(
        self, ops: Kernels, length: int | None, state: ByMetric, routed: Inputs, blank: Any = None
    ) -> StepOutput:
        return self.step(ops, length, state, routed, blank, is_routed=True)

    def route(self, ops: Kernels, given: Inputs, like: Array) -> Inputs:
        """Find and convert each input that the metrics read, once, and key it by its route."""
        routed, masked, strings = {}, [], {}
        if self._with_names:
            for_each(self._with_names, lambda plan: check_columns(plan, given))
        for key, (route, name) in self._routes.items():
            if route.is_direct and route.name in ("mask", "weights") and route.name not in given:
                continue  # the usual case
            metric = self.plans[name].metric
            value = with_error_context(metric, name, route.follow, ops, given, like, self._on_host)
            if type(value) is Strings:
                strings[key] = value
            elif value is not None:
                routed[key] = value
                if route.form != "anything" and has_masked_values(value):
                    masked.append(route)
        if strings:
            for_each(self.plans, lambda plan: read_strings(plan, ops, like, strings, routed))
        for route in masked:
            for_each(self.plans, partial(check_masked_array, key=route.key, routed=routed))
            routed[route.key] = as_real(ops, route.name, ops.asarray(routed[route.key].data, like))
        return routed

    def measure(
        self, ops: Kernels, length: int | None, routed: Inputs, state: ByMetric
    ) -> ByMetric:
        results: dict[Hashable, Any] | None = {} if len(self.plans) > 1 else None
        return {
            name: with_error_context(
                plan.metric, name, plan.deltas, ops, routed, length, results, state.get(name, {})
            )
            for name, plan in self.plans.items()
        }

    def merge(
        self, ops: Kernels, state: ByMetric, deltas: ByMetric, blank: ByMetric | None = None
    ) -> StepOutput:
        merged: ByMetric = {}
        dynamic: ByMetric = {}
        places, totals, additions = [], [], []
        for name, plan in self.plans.items():
            held, merged[name], dynamic[name] = state.get(name, {}), {}, {}
            for field, delta in deltas[name].items():
                if field not in held:
                    dynamic[name][field] = delta
                elif plan.schema[field].adds_up:
                    places.append((name, field))
                    totals.append(held[field])
                    additions.append(plan.schema[field].as_field(ops, delta))
                else:
                    merged[name][field] = plan.schema[field].merge(ops, held[field], delta)
        for (name, field), total in zip(places, add_each(ops, totals, additions), strict=True):
            merged[name][field] = total
        alone = {} if blank is None else self.merge(ops, blank, deltas).merged
        return StepOutput(merged, dynamic, alone)


def accumulate_on_host(plan: Plan, batches: Iterable[Inputs]) -> Fields:
    """Return the saved state after `batches` of NumPy inputs. Sources set by `.on` are bypassed."""
    stage, ops = Stage({"": plan}, on_host=True), host()
    fields = plan.schema.empty(ops, None)
    for inputs in batches:
        routed = {route.key: inputs[route.name] for route in plan.routes if route.name in inputs}
        with ops.ignore_float_errors():
            fields.update(stage.step_routed(ops, None, {"": fields}, routed).merged[""])
    return plan.schema.save(ops, fields)
