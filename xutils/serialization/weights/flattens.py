"""Finding the layers beside a flatten, whose features the libraries put in different orders.

No layer states a flatten, so it is told by a width that is a convolution's channels times a number
of positions.
"""

from dataclasses import replace

from xutils.backend import Role, path_of
from xutils.serialization.weights.matching import Pair
from xutils.serialization.weights.widths import Loaded

_NORMS_OF_CHANNELS = (Role.BATCH_NORM, Role.GROUP_NORM, Role.INSTANCE_NORM)
_NORMS_OF_FEATURES = (Role.LAYER_NORM, Role.RMS_NORM)
_MOST_CHANNELS_OF_AN_IMAGE = 3


def beside_a_flatten(loaded: list[Loaded], pairs: list[Pair]) -> list[str]:
    """The source's names of the tensors that would need reordering, and that `convert=` leaves."""
    if not any(each.changes_channel_axis for each in loaded):
        return []
    after = _after_a_convolution(loaded) + _fed_by_no_layer(loaded)
    backwards = [replace(each, inputs=each.outputs, outputs=each.inputs) for each in loaded[::-1]]
    channels = {each.outputs for each in loaded if each.changes_channel_axis}
    before = [each for each in _after_a_convolution(backwards) if each.inputs not in channels]
    # A bias follows a layer's outputs, which only a linear layer after a flatten keeps in order.
    weights = {each.pair.name for each in after}
    whole = [*before, *[each for each in after if each.role is not Role.LINEAR]]
    layers = {path_of(each.pair.name) for each in whole}
    return [
        pair.tensor.name
        for pair in pairs
        if (pair.name in weights or path_of(pair.name) in layers) and not pair.is_converted
    ]


def _after_a_convolution(loaded: list[Loaded]) -> list[Loaded]:
    found: list[Loaded] = []
    last: Loaded | None = None
    for each in loaded:
        if each.changes_channel_axis:
            last = each if each.outputs > _MOST_CHANNELS_OF_AN_IMAGE else None
        elif last and each.role in _NORMS_OF_CHANNELS:  # which may follow a concatenation
            last = replace(last, outputs=each.outputs)
        elif last and _is_flattened(each.inputs, last) and each.role is not Role.EMBEDDING:
            found.append(each)
        elif each.role is Role.LINEAR:
            last = None
    return found if any(each.role is Role.LINEAR for each in found) else []


def _fed_by_no_layer(loaded: list[Loaded]) -> list[Loaded]:
    """A model may make its layers in another order than it calls them."""
    convolutions = [each for each in loaded if each.changes_channel_axis]
    givers = [each for each in loaded if each.role not in _NORMS_OF_FEATURES]
    return [
        each
        for each in loaded
        if each.role is Role.LINEAR and any(_is_flattened(each.inputs, c) for c in convolutions)
        if not any(other.outputs == each.inputs for other in givers if other is not each)
    ]


def _is_flattened(width: int, convolution: Loaded) -> bool:
    """Fewer positions than two on each axis are more likely pooled features, side by side."""
    positions, rest = divmod(width, convolution.outputs)
    return not rest and convolution.outputs > 1 and positions >= 2**convolution.space
