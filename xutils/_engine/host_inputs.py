"""Reads and validates the inputs that need the host: strings, tables and masked arrays."""

import numpy as np

from xutils._engine.conversion import to_host
from xutils._engine.inputs import LABELS, Inputs, not_an_array
from xutils._engine.plan import Plan
from xutils._engine.strings import Strings, check_column_order
from xutils._engine.weighting import Weighting
from xutils._util import InputError
from xutils.backend import Array, Kernels, host, reject_masked_values


def read_strings(
    plan: Plan, ops: Kernels, like: Array, strings: dict[str, Strings], routed: Inputs
) -> None:
    """Convert `strings`, keyed by route, to the metric's integers, and add them to `routed`."""
    keys = plan.label_keys
    own = {name: strings[key] for name, key in keys.items() if key in strings}
    if not own:
        return
    if plan.inputs.strings is None:
        is_users = plan.inputs.derive or not plan.inputs.is_built_in
        cure = ". For text, use mean_of_each or measures_on_host" if is_users else ""
        raise InputError(not_an_array(name := next(iter(own)), own[name].value) + cure)

    def kept(shape: tuple[int, ...]) -> Array:
        return _weighting(plan, routed).any_within(shape, None)

    inputs = {name: routed.get(key) for name, key in keys.items()} | own
    for name, integers in plan.inputs.strings(inputs, kept).items():
        if (key := plan.string_keys[keys[name]]) not in routed:
            routed[key] = ops.asarray(integers, like)


def check_columns(plan: Plan, given: Inputs) -> None:
    for route in plan.routes:
        if route.name in LABELS and isinstance(route.source, str):
            check_column_order(route.name, given.get(route.source), plan.class_names)


def check_masked_array(plan: Plan, key: str, routed: Inputs) -> None:
    """Raise if the metric would count entries that the masked array on the route `key` hides."""
    names = {route.key: route.name for route in plan.routes if route.key in routed}
    if key not in names:
        return
    array = routed[key]
    kept, _ = _weighting(plan, routed, without=key).over(array.shape)
    counted = np.ma.getmaskarray(array) & (True if kept is None else kept)
    harmless = {"target": plan.inputs.ignored_label, "mask": 0, "weights": 0}.get(names[key])
    if np.any(counted & (array.data != harmless)):
        reject_masked_values(array)


def _weighting(plan: Plan, routed: Inputs, without: str | None = None) -> Weighting:
    """Combine the masks and weights on the host. This waits for the device, so call it rarely."""
    keys = [route.key for route in plan.routes if route.name in ("mask", "weights")]
    arrays = [routed[key] for key in keys if key in routed and key != without]
    return Weighting(host(), [np.asarray(to_host(array)) != 0 for array in arrays], None)
