"""Inputs that only the host can read, as one metric takes them: strings, tables, masked arrays."""

import numpy as np

from xutils._engine.inputs import LABELS, Inputs, not_an_array, to_host
from xutils._engine.plan import Plan
from xutils._engine.strings import Strings, check_column_order
from xutils._engine.weighting import Weighting
from xutils._util import InputError
from xutils.backend import Array, Kernels, host, reject_masked_values


def read_strings(
    plan: Plan, ops: Kernels, like: Array, strings: dict[str, Strings], routed: Inputs
) -> None:
    """Add to `routed` the metric's integers for the `strings`, which are by route."""
    keys = plan.label_keys
    own = {name: strings[key] for name, key in keys.items() if key in strings}
    if not own:
        return
    if plan.inputs.strings is None:
        name = next(iter(own))
        raise InputError(not_an_array(name, own[name].value))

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


def check_hidden(plan: Plan, key: str, array: Array, routed: Inputs) -> None:
    """Refuse a masked array on the route `key`, if the metric would count what it hides."""
    names = {route.key: route.name for route in plan.routes if route.key in routed}
    if key not in names:
        return
    kept, _ = _weighting(plan, routed, without=key).over(array.shape)
    counted = np.ma.getmaskarray(array) & (True if kept is None else kept)
    idle = {"target": plan.inputs.ignored_label, "mask": 0, "weights": 0}.get(names[key])
    if np.any(counted & (array.data != idle)):
        reject_masked_values(array)


def _weighting(plan: Plan, routed: Inputs, without: str | None = None) -> Weighting:
    """Which samples count. This waits for the device, so it is only for doubtful values."""
    keys = [route.key for route in plan.routes if route.name in ("mask", "weights")]
    guards = [routed[key] for key in keys if key in routed and key != without]
    return Weighting(host(), [np.asarray(to_host(guard)) != 0 for guard in guards], None)
