"""A layer's settings as normalized text, so that they can be compared between libraries.

Only the settings that change a layer's output in eval mode are included.
"""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

Settings: TypeAlias = dict[str, str]


def epsilon_settings(layer: object) -> Settings:
    """The epsilon of a normalization layer, under any of its common attribute names."""
    stated = [getattr(layer, name, None) for name in ("eps", "epsilon", "variance_epsilon")]
    epsilon = next((each for each in stated if isinstance(each, numbers.Real)), None)
    return {} if epsilon is None else {"epsilon": f"{float(epsilon):.4g}"}


def window_settings(
    window: Sequence[int], stride: Any, dilation: Any, padding: Any, mode: str = "zeros"
) -> Settings:
    """The settings of a convolution.

    `padding` is a number, a number or a pair for each axis, or a name such as "SAME".
    """
    strides, dilations = per_axis(stride, len(window)), _dilations(window, dilation)
    spans = [extent - 1 for extent in extents(window, dilation)]
    name = padding.upper() if isinstance(padding, str) else None
    is_fixed = True
    if name is None or name == "VALID":
        sides = padding_pairs(0 if name else padding, len(window))
    elif name == "CAUSAL":
        sides = [(span, 0) for span in spans]
    else:
        extra = name == "SAME_LOWER"
        sides = [((span + extra) // 2, (span + 1 - extra) // 2) for span in spans]
        # Depending on the input size, a stride removes up to stride - 1 from the total padding.
        least = [max(span - step + 1, 0) for span, step in zip(spans, strides, strict=True)]
        is_fixed = [(total + extra) // 2 for total in least] == [before for before, _ in sides]
    settings = {
        "stride": format_per_axis(strides),
        "dilation": format_per_axis(dilations),
        "padding": format_per_axis(sides) if is_fixed else repr(name),
    }
    if any(map(any, sides)):
        settings["padding mode"] = mode.lower()
    return settings


def pool_settings(
    kind: str,
    window: Sequence[int],
    stride: Any,
    dilation: Any,
    padding: Any,
    ceil_mode: bool,
    counts_padding: bool,
) -> Settings:
    """The settings of a pooling layer, whose `kind` is "max" or "average"."""
    settings = window_settings(window, stride, dilation, padding)
    if settings.pop("padding mode", None) and kind == "average":
        settings["count_include_pad"] = str(counts_padding)
    size = format_per_axis(window)
    return settings | {"pooling": kind, "window": size, "ceil_mode": str(ceil_mode)}


def transposed_settings(
    window: Sequence[int], stride: Any, dilation: Any, crop: Any, mode: str = "zeros"
) -> Settings:
    """The settings of a transposed convolution that cuts `crop` off each side of its full output.

    The libraries define this layer's padding differently. In torch, the padding is the crop.
    """
    return {
        "stride": format_per_axis(per_axis(stride, len(window))),
        "dilation": format_per_axis(_dilations(window, dilation)),
        "padding": f"a crop of {format_per_axis(padding_pairs(crop, len(window)))}",
        "padding mode": mode.lower(),
    }


def crop_of(window: Sequence[int], dilation: Any, padding: Any) -> list[tuple[int, int]]:
    """A transposed convolution's crop, given the padding of the equivalent ordinary convolution."""
    sides = zip(extents(window, dilation), padding_pairs(padding, len(window)), strict=True)
    return [(extent - 1 - before, extent - 1 - after) for extent, (before, after) in sides]


def extents(window: Sequence[int], dilation: Any) -> list[int]:
    """How many positions a dilated window spans on each axis."""
    steps = per_axis(dilation, len(window))
    return [(size - 1) * step + 1 for size, step in zip(window, steps, strict=True)]


def per_axis(value: Any, axes: int) -> list[int]:
    return [1 if each is None else int(each) for each in _for_each_axis(value, axes)]


def padding_pairs(padding: Any, axes: int) -> list[tuple[int, int]]:
    """The padding before and after each axis."""
    sides = [per_axis(each, 2) for each in _for_each_axis(padding, axes)]
    return [(before, after) for before, after in sides]


def format_per_axis(values: Sequence[Any]) -> str:
    """Format one value for each axis as briefly as possible: `[(3, 3), (3, 3)]` becomes "3"."""
    distinct = {number for value in values for number in _for_each_axis(value, 1)}
    return str(distinct.pop() if len(distinct) == 1 else tuple(values))


def _for_each_axis(value: Any, axes: int) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) else [value]
    return values * axes if len(values) == 1 else values


def _dilations(window: Sequence[int], dilation: Any) -> list[int]:
    """The dilation of each axis, or 1 where the window has size 1 and dilation has no effect."""
    steps = per_axis(dilation, len(window))
    return [step if size > 1 else 1 for size, step in zip(window, steps, strict=True)]
