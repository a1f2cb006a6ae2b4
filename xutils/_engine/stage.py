"""A step takes a batch into a state in three parts: route, measure and merge."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

from xutils._engine.batch import Extent
from xutils._engine.checks import as_real
from xutils._engine.compensated_sum import add_each
from xutils._engine.host_inputs import check_columns, check_masked_array, read_strings
from xutils._engine.inputs import Inputs, Route
from xutils._engine.measuring import derive, measure
from xutils._engine.plan import Plan, for_each, with_error_context
from xutils._engine.schema import ByMetric, Fields
from xutils._engine.strings import Strings
from xutils._util import tree_map
from xutils.backend import Array, Kernels, has_masked_values


class StepOutput(NamedTuple):
    """What a step gives back."""

    merged: ByMetric
    """The new values of the fields that the step was given and that the batch touched."""
    dynamic_deltas: ByMetric
    """The deltas of all other fields, such as growing fields and fields for newly found keys."""
    alone: Any
    """If the step was also given a blank state, the `StepOutput` for that state."""


class Stage:
    """The metrics of a pipeline that measure in one place: on the arrays' device, or on the host.

    A step runs the metrics whose fields it is given.
    """

    def __init__(self, plans: dict[str, Plan], on_host: bool) -> None:
        self.plans, self._on_host = plans, on_host
        self._routes: dict[str, tuple[Route, str]] = {}
        for name, plan in plans.items():
            for route in plan.routes:
                if route.key not in self._routes or route.form == "ranked array":
                    self._routes[route.key] = route, name
        self._shares = len([plan for plan in plans.values() if plan.inputs.required]) > 1
        self._deriving = {name: plan for name, plan in plans.items() if plan.inputs.derive}
        self._with_names = {name: plan for name, plan in self.plans.items() if plan.class_names}

    def step(
        self,
        ops: Kernels,
        extent: Extent,
        state: ByMetric,
        inputs: Inputs,
        blank: ByMetric | None = None,
        is_routed: bool = False,
        parameters: Inputs | None = None,
    ) -> StepOutput:
        """Add a batch to `state`, and to `blank`, a state of no samples, if that is given.

        `inputs` are the arguments of `update`, or with `is_routed`, the output of `route`.
        `parameters` are from the method of that name. Without them, each metric finds its own.
        """

        run = partial(self._step, ops, extent, is_routed)
        return ops.compiler.on_mesh(run, state, inputs, blank, parameters)

    def parameters(self, ops: Kernels, like: Array) -> Inputs:
        """Get the weights of the metrics' networks, on the device of `like`."""
        return {
            plan.parameters_key: with_error_context(plan.metric, name, load, ops, like)
            for name, plan in self.plans.items()
            if (load := plan.inputs.parameters)
        }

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
        for name, plan in self._deriving.items():
            values = with_error_context(plan.metric, name, derive, plan, ops, routed, self._shares)
            # The next function might write into the same array.
            is_alone = len(self._deriving) == 1
            routed[plan.derived_key] = values if is_alone else tree_map(ops.copy, values)
        return routed

    def _step(self, ops: Kernels, extent: Extent, is_routed: bool, *arguments: Any) -> StepOutput:
        state, inputs, blank, parameters = arguments
        routed = (
            inputs
            if is_routed
            else self.route(ops, inputs, state[next(iter(state))]["bad_weights"])
        )
        routed = {**routed, **parameters} if parameters else routed
        results: dict[Hashable, Any] | None = {} if self._shares else None
        deltas = {
            name: with_error_context(
                plan.metric, name, _deltas, plan, ops, extent, routed, state[name], results
            )
            for name, plan in self.plans.items()
            if name in state
        }
        return self._merge(ops, state, deltas, blank)

    def _merge(
        self, ops: Kernels, state: ByMetric, deltas: ByMetric, blank: ByMetric | None = None
    ) -> StepOutput:
        merged: ByMetric = {}
        dynamic: ByMetric = {}
        places, totals, additions = [], [], []
        for name in deltas:
            plan, held, merged[name], dynamic[name] = self.plans[name], state[name], {}, {}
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
        alone = None if blank is None else self._merge(ops, blank, deltas)
        return StepOutput(merged, dynamic, alone)


def _deltas(
    plan: Plan, ops: Kernels, extent: Extent, routed: Inputs, held: Fields, results: Any
) -> Fields:
    measured = measure(plan, ops, routed, extent, held["bad_weights"], results)
    return plan.wrapping.reduce(plan.schema, measured, held)
