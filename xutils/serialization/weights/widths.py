"""The layers that a plan fills, with their widths and in their likely order."""

from dataclasses import dataclass

from xutils.backend import CONVOLUTIONS, Role, Weights, leaf_of, path_of
from xutils.serialization.weights.layouts import Shape
from xutils.serialization.weights.matching import Pair, Plan
from xutils.serialization.weights.names import part_of
from xutils.serialization.weights.tensors import Tensors


@dataclass(frozen=True)
class Loaded:
    """A layer's weight on its way in, with its widths."""

    pair: Pair
    role: Role
    inputs: int
    outputs: int
    space: int

    @property
    def name(self) -> str:
        return self.pair.tensor.name

    @property
    def changes_channel_axis(self) -> bool:
        """Flax has channels last, and the other libraries have them first."""
        words = {leaf_of(self.name), leaf_of(self.pair.name)}
        return self.role in CONVOLUTIONS and "kernel" in words and len(words) == 2


def loaded_layers(weights: Weights, plan: Plan, source: Tensors) -> list[Loaded]:
    """In the order in which the layers were made, which a live model of torch's keeps best."""
    pairs = {pair.name: pair for pair in plan.pairs}
    found = [_loaded(weights, pairs[each.name], each.layout.torch_shape) for each in plan.transfers]
    loaded = list(filter(None, found))
    if keeps_its_order(loaded):
        order = {tensor.tie: index for index, tensor in enumerate(source.values())}
        return sorted(loaded, key=lambda each: order.get(each.pair.tensor.tie, 0))
    places = {path: index for index, path in enumerate(weights.layers)}
    return sorted(loaded, key=lambda each: places.get(path_of(each.pair.name), 0))


def keeps_its_order(loaded: list[Loaded]) -> bool:
    """Whether the source is a torch or Equinox model, or a file of `save` that has one."""
    return any(leaf_of(each.name) == "weight" and each.pair.tensor.layer for each in loaded)


def _loaded(weights: Weights, pair: Pair, shape: Shape) -> Loaded | None:
    """`shape` is torch's, unless `convert=` has laid the weight out."""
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
    return Loaded(pair, role, inputs, outputs, len(shape) - 2)
