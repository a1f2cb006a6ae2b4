"""Finding the layers next to a flatten, whose features the libraries order differently.

A flatten need not be a layer, so it is inferred from a width that equals a convolution's channels
times a number of positions.
"""

import re
from collections.abc import Container
from dataclasses import replace

from xutils.backend import Role, path_of
from xutils.serialization.weights.matching import Pair
from xutils.serialization.weights.widths import LayerWidths, source_has_order

_NORMS_OF_CHANNELS = (Role.BATCH_NORM, Role.GROUP_NORM, Role.INSTANCE_NORM)
_NORMS_OF_FEATURES = (Role.LAYER_NORM, Role.RMS_NORM)
_MAX_IMAGE_CHANNELS = 3


def next_to_flatten(loaded: list[LayerWidths], pairs: list[Pair]) -> list[str]:
    """Return the source names of the tensors that need reordering, and that `convert=` skips."""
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
    if not source_has_order(loaded) and _is_alphabetical(loaded):
        # The order is not the call order, so skip the layers that the convolutions can feed.
        linear = [each for each in loaded if each.role is Role.LINEAR]
        fed = _reached(channels, linear)
        given = {each.outputs for each in linear if each.inputs in fed}
        after = [each for each in after if each.inputs not in given]
        before = [each for each in before if each.outputs not in fed]
    after = _not_behind_a_converted_layer(after, loaded)
    before = _not_behind_a_converted_layer(before, backwards)
    after += _fed_by_no_layer(loaded)
    # A linear layer after a flatten keeps its output order, so its bias needs no reordering.
    weights = {each.pair.name for each in after}
    whole = [*before, *[each for each in after if each.role is not Role.LINEAR]]
    layers = {path_of(each.pair.name) for each in whole}
    return [
        pair.tensor.name
        for pair in pairs
        if (pair.name in weights or path_of(pair.name) in layers) and not pair.is_converted
    ]


def _not_behind_a_converted_layer(
    suspects: list[LayerWidths], layers: list[LayerWidths]
) -> list[LayerWidths]:
    """Drop the suspects that continue a chain of linear layers whose first `convert=` reorders.

    A hidden width such as 256 is often a multiple of the channels too. Once the user has shown
    which layer is next to the flatten, that layer explains the width. Convolutions that branch
    may end in a second flatten of just that width, so then every suspect stays.
    """
    convolutions = [each for each in layers if each.changes_channel_axis]
    has_one_start = all(
        each.inputs in {earlier.outputs for earlier in convolutions[:index]}
        for index, each in enumerate(convolutions)
        if index
    )
    if not has_one_start or len(_last_widths(convolutions)) > 1:
        return suspects
    flattened = {each.inputs for each in suspects if each.pair.is_converted}
    hidden: set[int] = set()
    explained = set()
    for each in layers:
        if each.changes_channel_axis:
            hidden = set()
        elif each.inputs in hidden - flattened:
            explained.add(each.pair.name)
            hidden.add(each.outputs)
        elif each.role is Role.LINEAR and each.pair.is_converted and each.inputs in flattened:
            hidden.add(each.outputs)
    return [each for each in suspects if each.pair.name not in explained]


def _is_alphabetical(loaded: list[LayerWidths]) -> bool:
    """Whether JAX may have sorted the layers by name. Within one sequence, that is call order."""
    names = [re.sub(r"\d+", "", path_of(each.pair.name)) for each in loaded]
    tops = [name.partition(".")[0] for name in names]
    return tops == sorted(tops) and len(set(names)) > 1


def _last_widths(convolutions: list[LayerWidths]) -> set[int]:
    """Return the possible widths of the last convolution: all paths from them lead back to them."""
    widths = {each.outputs for each in convolutions}
    onward = {width: _reached({width}, convolutions) for width in widths}
    return {width for width in widths if all(width in onward[other] for other in onward[width])}


def _reached(widths: set[int], layers: list[LayerWidths]) -> set[int]:
    while new := {each.outputs for each in layers if each.inputs in widths} - widths:
        widths = widths | new
    return widths


def _after_a_convolution(
    loaded: list[LayerWidths], unexplained: Container[int] = ()
) -> list[LayerWidths]:
    """Find the layers whose input width looks like a flattened convolution's output.

    `unexplained` has the widths that no layer outputs. Such a width may also be a flatten that is
    concatenated with other features.
    """
    found: list[LayerWidths] = []
    last: LayerWidths | None = None
    for each in loaded:
        if each.changes_channel_axis:
            last = each if each.outputs > _MAX_IMAGE_CHANNELS else None
        elif last and each.role in _NORMS_OF_CHANNELS:  # which may follow a concatenation
            last = replace(last, outputs=each.outputs)
        elif last and _is_flattened(each.inputs, last, each.inputs in unexplained):
            found += [] if each.role is Role.EMBEDDING else [each]
            if each.role is Role.LINEAR and each.outputs == each.inputs:
                last = None  # the next layer of this width takes its outputs
        elif each.role is Role.LINEAR:
            last = None
    return found if any(each.role is Role.LINEAR for each in found) else []


def _fed_by_no_layer(loaded: list[LayerWidths]) -> list[LayerWidths]:
    """Find linear layers with a flattened width that no layer outputs, in any position."""
    convolutions = [each for each in loaded if each.changes_channel_axis]
    producers = [each for each in loaded if each.role not in _NORMS_OF_FEATURES]
    return [
        each
        for each in loaded
        if each.role is Role.LINEAR and any(_is_flattened(each.inputs, c) for c in convolutions)
        if not any(other.outputs == each.inputs for other in producers if other is not each)
    ]


def _is_flattened(width: int, convolution: LayerWidths, may_have_more: bool = False) -> bool:
    """Whether `width` is the convolution's channels times at least two positions per axis.

    A smaller multiple is more likely a concatenation of pooled features.
    """
    positions, rest = divmod(width, convolution.outputs)
    return (
        (may_have_more or not rest)
        and convolution.outputs > 1
        and positions >= 2**convolution.spatial_ndim
    )
