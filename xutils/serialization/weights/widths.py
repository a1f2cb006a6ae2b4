"""The input and output widths of the layers that a plan fills, in their likely call order."""

from dataclasses import dataclass

from xutils.backend import CONVOLUTIONS, Role, Weights, leaf_of, path_of
from xutils.serialization.weights.layouts import Shape
from xutils.serialization.weights.matching import Pair, Plan
from xutils.serialization.weights.names import part_of
from xutils.serialization.weights.tensors import Tensors


@dataclass(frozen=True)
class LayerWidths:
    """A layer's weight, with its input and output widths and its number of spatial axes."""

    pair: Pair
    role: Role
    inputs: int
    outputs: int
    spatial_ndim: int

    @property
    def name(self) -> str:
        return self.pair.tensor.name

    @property
    def changes_channel_axis(self) -> bool:
        """Whether this is a convolution between Flax (channels last) and another library."""
        leaves = {leaf_of(self.name), leaf_of(self.pair.name)}
        return self.role in CONVOLUTIONS and "kernel" in leaves and len(leaves) == 2


def layer_widths(weights: Weights, plan: Plan, source: Tensors) -> list[LayerWidths]:
    """List the layers in order of definition: the source's if it is known, else the model's."""
    pairs = {pair.name: pair for pair in plan.pairs}
    found = [_widths(weights, pairs[each.name], each.layout.torch_shape) for each in plan.transfers]
    loaded = list(filter(None, found))
    if source_has_order(loaded):
        order = {tensor.tie: index for index, tensor in enumerate(source.values())}
        return sorted(loaded, key=lambda each: order.get(each.pair.tensor.tie, 0))
    places = {path: index for index, path in enumerate(weights.layers)}
    return sorted(loaded, key=lambda each: places.get(path_of(each.pair.name), 0))


def source_has_order(loaded: list[LayerWidths]) -> bool:
    """Whether the source knows its layers' order: a torch or Equinox model, live or from `save`."""
    return any(leaf_of(each.name) == "weight" and each.pair.tensor.layer for each in loaded)


def _widths(weights: Weights, pair: Pair, shape: Shape) -> LayerWidths | None:
    """Work out a weight's widths. `shape` is in torch's layout, unless `convert=` laid it out."""
    layers = [*filter(None, [weights.layers.get(path_of(pair.name)), pair.tensor.layer])]
    role = next((layer.role for layer in layers if layer.role), None)
    if not role and len(shape) == 2 and "kernel" in map(leaf_of, (pair.name, pair.tensor.name)):
        role = Role.LINEAR  # as in Linen's variables without their module
    if not role or part_of(pair.name) != "weight" or not shape:
        return None
    first, second = (*shape, shape[0])[:2]
    second *= max((layer.groups for layer in layers), default=1) if role in CONVOLUTIONS else 1
    if pair.is_converted and leaf_of(pair.name) == "kernel" and len(shape) > 1:
        inputs, outputs = shape[-2:]
    elif role in (Role.TRANSPOSED_CONVOLUTION, Role.EMBEDDING):
        inputs, outputs = first, second
    else:
        inputs, outputs = second, first
    if any(layer.kind == "BatchNorm1d" for layer in layers):
        role = Role.LAYER_NORM  # like a layer norm, it may take flattened features
    return LayerWidths(pair, role, inputs, outputs, len(shape) - 2)
