"""The names and shapes that a model's weights would have in another library."""

import math
from dataclasses import replace

from xutils.backend import MAPS, UNSEEN, ArraySpec, Layer, Role, Weights, dotted, leaf_of, path_of
from xutils.serialization.weights.layout_inference import (
    side_of,
    unknown_layer_error,
    unseen_layer_error,
)
from xutils.serialization.weights.layouts import Shape, weight_layout
from xutils.serialization.weights.names import canonical_names, is_bookkeeping, part_of
from xutils.serialization.weights.tensors import Tensor, Tensors, ancestors

_TORCH_NAMES = {"weight": "weight", "mean": "running_mean", "var": "running_var"}
_FLAX_WEIGHT_NAMES: dict[Role | None, str] = {
    **dict.fromkeys(MAPS, "kernel"),
    Role.EMBEDDING: "embedding",
}


class TargetModel(Weights):
    """A model without values. A plan that fills it gives each weight in the layout of `library`."""

    def __init__(self, model: Weights, tensors: Tensors, library: str) -> None:
        super().__init__({}, {})
        self.library, self._model = library, model
        self.tensors: Tensors = {}
        """The source's tensors, under this model's paths."""
        self.errors: list[str] = []
        for name, tensor in tensors.items():
            if tensor.unusable:
                self.errors.append(f"{name} is {tensor.unusable}")
            elif library == model.library or not is_bookkeeping(name):
                self.tensors[self._name(name, leaf_of(name))] = tensor
                self._add(name, tensor)
        self.errors = list(dict.fromkeys(self.errors))

    def _add(self, name: str, tensor: Tensor) -> None:
        layer, part = self._model.layers.get(path_of(name)), part_of(name)
        side = side_of(tensor, name)
        is_same_library = self.library == self._model.library
        if layer is UNSEEN and not is_same_library and not tensor.is_converted:
            self.errors.append(unseen_layer_error(side))
        elif is_same_library or not (layer and layer.role and part):
            if not (is_same_library or side.is_loose or side.is_elementwise or self._is_bias(name)):
                self.errors.append(unknown_layer_error(side))
            self._put(self._name(name, leaf_of(name)), tensor, tensor.shape, tensor.layer)
        elif attention := self._attention_of(name):
            self._add_projection(name, tensor, *attention)
        else:
            self._add_part(self._name(name, self._leaf_name(part, layer)), tensor, layer)

    def _is_bias(self, name: str) -> bool:
        """Whether `name` is the bias of a layer whose weight `convert=` has laid out."""
        weights = [self.tensors.get(self._name(name, leaf)) for leaf in ("weight", "kernel")]
        return part_of(name) == "bias" and any(each and each.is_converted for each in weights)

    def _leaf_name(self, part: str, layer: Layer) -> str:
        if self.library == "torch":
            return _TORCH_NAMES.get(part, part)
        return _FLAX_WEIGHT_NAMES.get(layer.role, "scale") if part == "weight" else part

    def _add_part(self, name: str, tensor: Tensor, layer: Layer) -> None:
        shape, is_flax = _torch_shape(tensor, layer), self.library == "flax"
        is_transposed = layer.role is Role.TRANSPOSED_CONVOLUTION
        if is_flax and is_transposed and layer.groups > 1 and not tensor.is_converted:
            self.errors.append(f"Flax has no transposed convolution with groups, as {name} needs")
        if leaf_of(name) == "kernel":
            shape = (*shape[2:], *(shape[:2] if is_transposed else shape[1::-1]))
        target = replace(layer, input_axes=1, inputs_first=False, flipped=is_flax and is_transposed)
        self._put(name, tensor, tensor.shape if tensor.is_converted else shape, target)

    def _attention_of(self, name: str) -> tuple[str, int] | None:
        """Return the path and head count of the built-in attention layer that has this weight."""
        for path in ancestors(name)[-2:]:
            if (layer := self._model.layers.get(path)) and layer.heads:
                return path, layer.heads
        return None

    def _add_projection(self, name: str, tensor: Tensor, path: str, heads: int) -> None:
        """Add a projection. Flax gives the heads an axis, and torch fuses query, key and value."""
        layer, common = self._model.layers[path_of(name)], canonical_names(name)
        outputs, *inputs = _torch_shape(tensor, layer)
        outputs //= len(common)
        start, linear = self._path(path), Layer(layer.kind, Role.LINEAR, heads=heads)
        for projection, part in (each.split(".")[-2:] for each in common):
            is_out = projection == "out"
            if projection not in ("query", "key", "value", "out"):  # such as a norm of the queries
                self._add_part(self._name(name, self._leaf_name(part, layer)), tensor, layer)
            elif self.library == "flax":
                split = (heads, -(-(inputs[0] if is_out and inputs else outputs) // heads))
                out_shape = (*split, outputs) if inputs else (outputs,)
                shape = out_shape if is_out else (*inputs, *split)
                full_name = dotted([start, projection, "kernel" if inputs else "bias"])
                self._put(full_name, tensor, shape, replace(linear, input_axes=1 + is_out))
            elif is_out:
                self._put(dotted([start, "out_proj", part]), tensor, (outputs, *inputs), linear)
            elif part == "bias" or self._has_one_width(path):
                leaf = f"in_proj_{part}"
                self._put(dotted([start, leaf]), tensor, (3 * outputs, *inputs), linear)
            else:
                leaf = f"{projection[0]}_proj_weight"
                self._put(dotted([start, leaf]), tensor, (outputs, *inputs), linear)

    def _has_one_width(self, attention: str) -> bool:
        names = [dotted([attention, each, "weight"]) for each in ("query", "key", "value")]
        arrays = self._model.arrays
        inside = [name for name in arrays if name.startswith(attention)]
        shapes = {arrays[name].shape for name in inside if canonical_names(name)[0] in names}
        return len(shapes) == 1

    def _put(self, name: str, tensor: Tensor, shape: Shape, layer: Layer | None) -> None:
        self.arrays[name] = ArraySpec(tensor.dtype, shape)
        if layer:
            self.layers[path_of(name)] = layer

    def _name(self, name: str, leaf: str) -> str:
        return dotted([self._path(path_of(name)), leaf])

    def _path(self, path: str) -> str:
        """Translate a path. A sequence's layers are at `0` in torch, and at `layers.0` in NNX."""
        keys, layers = [], self._model.layers
        for parent, own in zip(ancestors(path), [*ancestors(path), path][1:], strict=True):
            key = leaf_of(own)
            parts = key.rsplit("_", 1) if own in layers and layers[own].is_listed else [key]
            if parent in layers and layers[parent].is_sequential:
                parts = parts[parts[0] == "layers" :]
                if self.library == "flax" and (key.isdigit() or key.startswith("layers")):
                    parts = ["layers", *parts]
            keys += parts
        return dotted(keys)


def _torch_shape(tensor: Tensor, layer: Layer) -> Shape:
    if part_of(tensor.name) == "weight" and layer.role in MAPS:
        return weight_layout(layer, tensor.shape, leaf_of(tensor.name) == "kernel").torch_shape
    return (math.prod(tensor.shape),) if layer.role in MAPS else tensor.shape
