"""Finding the layers beside a flatten, whose features the libraries put in different orders.

No layer states a flatten, so it is told by a width that is a convolution's channels times a number
of positions.
"""

import re
from collections.abc import Container
from dataclasses import replace

from xutils.backend import Role, path_of
from xutils.serialization.weights.matching import Pair
from xutils.serialization.weights.widths import Loaded, keeps_its_order

_NORMS_OF_CHANNELS = (Role.BATCH_NORM, Role.GROUP_NORM, Role.INSTANCE_NORM)
_NORMS_OF_FEATURES = (Role.LAYER_NORM, Role.RMS_NORM)
_MOST_CHANNELS_OF_AN_IMAGE = 3


def beside_a_flatten(loaded: list[Loaded], pairs: list[Pair]) -> list[str]:
    """The source's names of the tensors that would need reordering, and that `convert=` leaves."""
    if not any(each.changes_channel_axis for each in loaded):
        return []
    backwards = [replace(each, inputs=each.outputs, outputs=each.inputs) for each in loaded[::-1]]
    unexplained = {each.inputs for each in loaded} - {each.outputs for each in loaded}
    after, before = _after_a_convolution(loaded, unexplained), _after_a_convolution(backwards)
    convolutions = [each for each in loaded if each.changes_channel_axis]
    pooled = _last_widths(convolutions)
    channels = {each.outputs for each in convolutions}
    after = [each for each in after if each.inputs not in pooled]
    before = [each for each in before if each.inputs not in channels]
    if not keeps_its_order(loaded) and _is_alphabetical(loaded):
        # Neighbours tell little, so a layer that the convolutions can feed is left out.
        linear = [each for each in loaded if each.role is Role.LINEAR]
        fed = _reached(channels, linear)
        given = {each.outputs for each in linear if each.inputs in fed}
        after = [each for each in after if each.inputs not in given]
        before = [each for each in before if each.outputs not in fed]
    after += _fed_by_no_layer(loaded)
    # A bias follows a layer's outputs, which only a linear layer after a flatten keeps in order.
    weights = {each.pair.name for each in after}
    whole = [*before, *[each for each in after if each.role is not Role.LINEAR]]
    layers = {path_of(each.pair.name) for each in whole}
    return [
        pair.tensor.name
        for pair in pairs
        if (pair.name in weights or path_of(pair.name) in layers) and not pair.is_converted
    ]


def _is_alphabetical(loaded: list[Loaded]) -> bool:
    """Whether the order may be JAX's sorting. In one sequence, that is the order of the call."""
    names = [re.sub(r"\d+", "", path_of(each.pair.name)) for each in loaded]
    tops = [name.partition(".")[0] for name in names]
    return tops == sorted(tops) and len(set(names)) > 1


def _last_widths(convolutions: list[Loaded]) -> set[int]:
    """The channels that the convolutions may end on: every way on from them leads back."""
    widths = {each.outputs for each in convolutions}
    onward = {width: _reached({width}, convolutions) for width in widths}
    return {width for width in widths if all(width in onward[other] for other in onward[width])}


def _reached(widths: set[int], layers: list[Loaded]) -> set[int]:
    while new := {each.outputs for each in layers if each.inputs in widths} - widths:
        widths = widths | new
    return widths


def _after_a_convolution(loaded: list[Loaded], unexplained: Container[int] = ()) -> list[Loaded]:
    """A width that no layer gives may also be a flatten with further features joined to it."""
    found: list[Loaded] = []
    last: Loaded | None = None
    for each in loaded:
        if each.changes_channel_axis:
            last = each if each.outputs > _MOST_CHANNELS_OF_AN_IMAGE else None
        elif last and each.role in _NORMS_OF_CHANNELS:  # which may follow a concatenation
            last = replace(last, outputs=each.outputs)
        elif last and _is_flattened(each.inputs, last, each.inputs in unexplained):
            found += [] if each.role is Role.EMBEDDING else [each]
            if each.role is Role.LINEAR and each.outputs == each.inputs:
                last = None  # the next layer of this width takes its outputs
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


def _is_flattened(width: int, convolution: Loaded, may_have_more: bool = False) -> bool:
    """Fewer positions than two on each axis are more likely pooled features, side by side."""
    positions, rest = divmod(width, convolution.outputs)
    return (
        (may_have_more or not rest)
        and convolution.outputs > 1
        and positions >= 2**convolution.space
    )
