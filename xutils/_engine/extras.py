"""Finds the extras that some metrics of a collection read, and others must not ignore unasked."""

from collections.abc import Mapping

from xutils._engine.inputs import LABELS, Route
from xutils._engine.plan import Plan
from xutils._engine.specs import InputSpec

WEIGHTING = ("mask", "weights")


def unstated_extras(plans: Mapping[str, Plan]) -> list[tuple[str, str, str]]:
    """List each extra, metric and cure of `InputSpec.state_if_named` that applies."""
    routes = [(name, route) for name, plan in plans.items() for route in plan.routes]
    named = [r.name for _, r in routes if not r.is_direct and r.source and r.name in r.reads]
    guarded = [extra for plan in plans.values() for extra in plan.inputs.state_if_read]
    others = [
        r for name, r in routes if r.source and r.name not in plans[name].inputs.state_if_read
    ]
    named += [extra for r in others for extra in r.reads if extra in guarded]
    return [
        (r.name, name, plans[name].inputs.state_if_named[r.name])
        for name, r in routes
        if r.is_direct and r.name in named and r.name in plans[name].inputs.state_if_named
    ]


def is_padding(plan: Plan, route: Route) -> bool:
    return route.name == plan.inputs.padded_by and route.source is not None


def scores_padding(spec: InputSpec, padded: InputSpec) -> bool:
    """Whether a built-in metric reads the inputs of `padded`, with no word on their padding."""
    sources, extra = spec.sources, padded.padded_by
    if spec.has_user_measure or spec.has_function_keys or extra in [*spec.required, *sources]:
        return False
    if [name for name in WEIGHTING if sources.get(name) is not None]:
        return False
    same = [name for name in LABELS if sources.get(name, name) == padded.sources.get(name, name)]
    read = [n for n in LABELS if n in spec.required and (n in same or n not in sources)]
    return len(same) > 0 and len(read) == len(LABELS)
