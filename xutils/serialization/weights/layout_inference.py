"""Inferring the layouts of a source's tensor and of the model's weight that it fills."""

from dataclasses import dataclass

from xutils.backend import MAPS, UNSEEN, Layer, Role, dotted, leaf_of, path_of
from xutils.serialization.weights.layouts import (
    Layout,
    Shape,
    bias_layout,
    is_vector,
    weight_layout,
)
from xutils.serialization.weights.names import part_of, projection_of
from xutils.serialization.weights.tensors import Tensor

_NORMS = set(Role) - {*MAPS, Role.EMBEDDING}
_ROLES_BY_LEAF = {
    "kernel": set(MAPS),
    "embedding": {Role.EMBEDDING, Role.LINEAR},  # an output head may be tied to the embedding
    **dict.fromkeys(("scale", "gamma", "beta"), _NORMS),
}


class Mismatch(Exception):
    """The tensor does not fit this weight. `strict=False` skips such a tensor."""


class Unconvertible(Exception):
    """The tensor belongs to this weight, but its layout cannot be determined."""


class Transposed(Unconvertible):
    """The tensor would fit if it were transposed."""


@dataclass(frozen=True)
class Side:
    """One side of a pair: a weight of the model, or a tensor of the source."""

    name: str
    shape: Shape
    layer: Layer | None
    in_container: bool
    is_equinox: bool = False
    is_partly_converted: bool = False
    """Whether `convert=` lays out another tensor of its layer."""

    @property
    def leaf(self) -> str:
        return leaf_of(self.name)

    @property
    def role(self) -> Role | None:
        return self.layer.role if self.layer else None

    @property
    def is_unknown(self) -> bool:
        return self.layer not in (None, UNSEEN) and self.role is None

    @property
    def is_loose(self) -> bool:
        """Whether the parameter belongs to no layer, like a class token."""
        return self.role is None and (self.in_container or not self.is_unknown)

    @property
    def is_elementwise(self) -> bool:
        """Whether the parameter is a vector outside any known layer, like a LayerScale's."""
        is_free = self.is_loose or bool(self.layer and self.layer.is_elementwise)
        return is_free and is_vector(self.shape)

    def __str__(self) -> str:
        kind = self.layer.kind if self.layer else "layer"
        return f"the {kind} at {path_of(self.name) or 'the root'}"


def side_of(tensor: Tensor, new_name: str, ours: Side | None = None) -> Side:
    """Describe a source tensor. It keeps its leaf name (`kernel`), which shows the layout."""
    path, leaf = path_of(new_name), leaf_of(tensor.name)
    keeps_leaf = part_of(leaf) and part_of(leaf) == part_of(new_name)
    name = dotted([path, leaf]) if keeps_leaf else new_name
    # If the model's layer is unknown and the names agree, ignore the layer that the file records.
    is_same = tensor.layer_path is None and ours and not ours.role and ours.leaf == leaf_of(name)
    layer = None if is_same else tensor.layer
    return Side(name, tensor.shape, layer, tensor.in_container, tensor.is_equinox)


def layouts(ours: Side, theirs: Side, cross_library: bool) -> tuple[Layout, Layout]:
    """Return both sides' layouts. With `cross_library`, the source is another library's model."""
    as_they_are = Layout.plain(ours.shape), Layout.plain(theirs.shape)
    is_bias = part_of(ours.name) == part_of(theirs.name) == "bias"
    if _are_elementwise(ours, theirs) or (is_bias and ours.is_partly_converted):
        return bias_layout(ours.shape), bias_layout(theirs.shape)
    if ours.is_unknown or theirs.is_unknown:
        _check_copyable(ours, theirs, cross_library)
        return as_they_are
    role, part = ours.role or theirs.role or _role_by_name(ours, theirs), part_of(ours.name)
    _check_alike(ours, theirs, role)
    if part == "bias" and (role in MAPS or projection_of(ours.name)):
        return bias_layout(ours.shape), bias_layout(theirs.shape)
    if part != "weight" or role not in (*MAPS, None):
        return as_they_are

    if _have_same_layout(ours, theirs, role):
        return as_they_are
    # A kernel in a file is assumed to have the default layout. A live model's may have another.
    unclear = [ours] if ours.role is None else []
    unclear += [theirs] if theirs.layer is UNSEEN else []
    unclear = [side for side in unclear if _is_kernel(side) and not _is_plain(side, role)]
    if unclear or role is None:
        raise Unconvertible(unseen_layer_error([*unclear, ours][0]))
    return _layout(ours, role, theirs), _layout(theirs, role, ours)


def unknown_layer_error(side: Side) -> str:
    return f"{side} is not a layer whose layout is known: lay out its tensors with convert="


def _are_elementwise(ours: Side, theirs: Side) -> bool:
    """Known norms are excluded: a model's own norm may scale by 1 + weight, as Gemma's does."""
    has_such_a_layer = any(side.layer and side.layer.is_elementwise for side in (ours, theirs))
    return has_such_a_layer and ours.is_elementwise and theirs.is_elementwise


def _check_copyable(ours: Side, theirs: Side, cross_library: bool) -> None:
    """Raise unless a pair with a layer of unknown kind can safely be copied as it is."""
    message = unknown_layer_error(ours if ours.is_unknown else theirs)
    if ours.leaf != theirs.leaf or (cross_library and not (ours.is_loose and theirs.is_loose)):
        raise Unconvertible(message)
    if part_of(ours.name) == "weight" and (ours.role or theirs.role) in MAPS:
        raise Unconvertible(f"{message}, or to copy them by name, pass the source's state dict")


def _have_same_layout(ours: Side, theirs: Side, role: Role | None) -> bool:
    """Whether the leaf names are equal, and one side has no layer to suggest another layout."""
    if ours.leaf != theirs.leaf:
        return False
    layers = ours.layer, theirs.layer
    is_conv1d = any(layer and layer.inputs_first for layer in layers)
    return role is None or ((_is_kernel(ours) or is_conv1d) and None in layers)


def _is_plain(side: Side, role: Role | None) -> bool:
    """Whether the role alone determines a kernel's layout, whatever options its layer has."""
    if role is Role.LINEAR:
        return len(side.shape) == 2 or bool(projection_of(side.name))
    return role is Role.CONVOLUTION


def unseen_layer_error(side: Side) -> str:
    return (
        f"the kind of layer that has {side.name} is unknown: for Linen, pass the module with its "
        "variables, and an input for it as example="
    )


def _layout(side: Side, role: Role, other: Side) -> Layout:
    """Return a side's layout. A tensor without a known layer has its library's default."""
    by_default = Layer(
        "",
        role,
        groups=other.layer.groups if other.layer else 1,
        input_axes=2 if len(side.shape) == 3 and projection_of(side.name) == "out" else 1,
        flipped=role is Role.TRANSPOSED_CONVOLUTION and (_is_kernel(side) or side.is_equinox),
    )
    layer = side.layer if side.layer and side.role else by_default
    return weight_layout(layer, side.shape, _is_kernel(side))


def _is_kernel(side: Side) -> bool:
    return side.leaf == "kernel"


def _check_alike(ours: Side, theirs: Side, role: Role | None) -> None:
    for side in (ours, theirs) if role and ours.leaf != theirs.leaf else ():
        if role not in _ROLES_BY_LEAF.get(side.leaf, Role):
            raise Mismatch(f"a layer of the kind '{role}' has no {side.leaf}")
    if ours.role and theirs.role and ours.role != theirs.role:
        raise Mismatch(f"{ours.role} in the model, {theirs.role} in the source")
    heads = _heads(ours), _heads(theirs)
    if None not in heads and heads[0] != heads[1]:
        raise Mismatch("the model has {} heads, and the source {}".format(*heads))


def _heads(side: Side) -> int | None:
    """Return the number of attention heads. In a Flax kernel, the heads have their own axis."""
    is_projection = side.role in (Role.LINEAR, None) and projection_of(side.name)
    if is_projection and _is_kernel(side) and len(side.shape) == 3:
        return side.shape[0 if is_projection == "out" else 1]
    return side.layer.heads if side.layer else None


def _role_by_name(*sides: Side) -> Role | None:
    """Guess the role from leaf names. A convolution looks like a transposed one, so gives None."""
    for side in sides:
        if _is_kernel(side):
            is_linear = any(len(each.shape) == 2 for each in sides)
            return Role.LINEAR if is_linear else None
    names = {side.leaf for side in sides}
    return Role.EMBEDDING if "embedding" in names else Role.LAYER_NORM if "scale" in names else None
