"""Deciding the layouts of a source's tensor and of the weight that it is for."""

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
_ROLES_WITH_A = {
    "kernel": set(MAPS),
    "embedding": {Role.EMBEDDING, Role.LINEAR},  # a head that is tied to it
    **dict.fromkeys(("scale", "gamma", "beta"), _NORMS),
}


class Misfit(Exception):
    """The tensor is not for this weight, which `strict=False` passes over."""


class Unconvertible(Exception):
    """The tensor is for this weight, in a layout that cannot be told."""


class Turned(Unconvertible):
    """The tensor would fit with its axes the other way round."""


@dataclass(frozen=True)
class Side:
    """A weight of the model, or a tensor of the source."""

    name: str
    shape: Shape
    layer: Layer | None
    in_container: bool
    is_equinox: bool = False
    is_partly_converted: bool = False
    """Whether `convert=` lays out another tensor of its layer."""

    @property
    def word(self) -> str:
        return leaf_of(self.name)

    @property
    def role(self) -> Role | None:
        return self.layer.role if self.layer else None

    @property
    def is_unknown(self) -> bool:
        return self.layer not in (None, UNSEEN) and self.role is None

    @property
    def is_loose(self) -> bool:
        """Whether it is a parameter beside layers, as a class token is, and not in one."""
        return self.role is None and (self.in_container or not self.is_unknown)

    @property
    def is_elementwise(self) -> bool:
        """Whether it is a vector that no known layer gives a meaning, as a LayerScale's is."""
        is_free = self.is_loose or bool(self.layer and self.layer.is_elementwise)
        return is_free and is_vector(self.shape)

    def __str__(self) -> str:
        kind = self.layer.kind if self.layer else "layer"
        return f"the {kind} at {path_of(self.name) or 'the root'}"


def side_of(tensor: Tensor, new_name: str, ours: Side | None = None) -> Side:
    """The word that it came with tells its layout, unless that is no library's."""
    path, leaf = path_of(new_name), leaf_of(tensor.name)
    name = (
        dotted([path, leaf]) if part_of(leaf) and part_of(leaf) == part_of(new_name) else new_name
    )
    # A weight with no known layer may be the very one that was saved, so a record is no use.
    is_twin = tensor.layer_path is None and ours and not ours.role and ours.word == leaf_of(name)
    layer = None if is_twin else tensor.layer
    return Side(name, tensor.shape, layer, tensor.in_container, tensor.is_equinox)


def layouts(ours: Side, theirs: Side, across: bool) -> tuple[Layout, Layout]:
    """`across` says that the source is a model of another library."""
    as_they_are = Layout.plain(ours.shape), Layout.plain(theirs.shape)
    is_bias = part_of(ours.name) == part_of(theirs.name) == "bias"
    if _are_elementwise(ours, theirs) or (is_bias and ours.is_partly_converted):
        return bias_layout(ours.shape), bias_layout(theirs.shape)
    if ours.is_unknown or theirs.is_unknown:
        _check_copyable(ours, theirs, across)
        return as_they_are
    role, part = ours.role or theirs.role or _role_by_name(ours, theirs), part_of(ours.name)
    _check_alike(ours, theirs, role)
    if part == "bias" and (role in MAPS or projection_of(ours.name)):
        return bias_layout(ours.shape), bias_layout(theirs.shape)
    if part != "weight" or role not in (*MAPS, None):
        return as_they_are

    if _are_twins(ours, theirs, role):
        return as_they_are
    # A file's kernel has its library's default layout. A model's need not.
    unclear = [ours] if ours.role is None else []
    unclear += [theirs] if theirs.layer is UNSEEN else []
    unclear = [side for side in unclear if _is_kernel(side) and not _is_plain(side, role)]
    if unclear or role is None:
        raise Unconvertible(unseen_layer([*unclear, ours][0]))
    return _layout(ours, role, theirs), _layout(theirs, role, ours)


def unknown_layer(side: Side) -> str:
    return f"{side} is not a layer whose layout is known: lay out its tensors with convert="


def _are_elementwise(ours: Side, theirs: Side) -> bool:
    """A known norm does not pair so: a model's own may scale by 1 + weight, as Gemma's does."""
    has_such_a_layer = any(side.layer and side.layer.is_elementwise for side in (ours, theirs))
    return has_such_a_layer and ours.is_elementwise and theirs.is_elementwise


def _check_copyable(ours: Side, theirs: Side, across: bool) -> None:
    """For a pair of which one is in a layer that is not known."""
    refusal = unknown_layer(ours if ours.is_unknown else theirs)
    if ours.word != theirs.word or (across and not (ours.is_loose and theirs.is_loose)):
        raise Unconvertible(refusal)
    if part_of(ours.name) == "weight" and (ours.role or theirs.role) in MAPS:
        raise Unconvertible(f"{refusal}, or to copy them by name, pass the source's state dict")


def _are_twins(ours: Side, theirs: Side, role: Role | None) -> bool:
    """Whether one is a bare tensor with the other's word, and so has the other's layout."""
    if ours.word != theirs.word:
        return False
    layers = ours.layer, theirs.layer
    is_conv1d = any(layer and layer.inputs_first for layer in layers)
    return role is None or ((_is_kernel(ours) or is_conv1d) and None in layers)


def _is_plain(side: Side, role: Role | None) -> bool:
    """Whether the role is enough to tell a kernel's layout, whatever options its layer has."""
    if role is Role.LINEAR:
        return len(side.shape) == 2 or bool(projection_of(side.name))
    return role is Role.CONVOLUTION


def unseen_layer(side: Side) -> str:
    return (
        f"nothing tells what kind of layer {side.name} is in: for Linen, pass the module with its "
        "variables, and an input for it as example="
    )


def _layout(side: Side, role: Role, other: Side) -> Layout:
    """A tensor without a layer has the layout that its library gives it by default."""
    by_default = Layer(
        "",
        role,
        groups=other.layer.groups if other.layer else 1,
        input_axes=2 if len(side.shape) == 3 and projection_of(side.name) == "out" else 1,
        flipped=role is Role.TRANSPOSED_CONVOLUTION and (_is_kernel(side) or side.is_equinox),
    )
    return weight_layout(
        side.layer if side.layer and side.role else by_default, side.shape, _is_kernel(side)
    )


def _is_kernel(side: Side) -> bool:
    return side.word == "kernel"


def _check_alike(ours: Side, theirs: Side, role: Role | None) -> None:
    for side in (ours, theirs) if role and ours.word != theirs.word else ():
        if role not in _ROLES_WITH_A.get(side.word, Role):
            raise Misfit(f"a layer of the kind '{role}' has no {side.word}")
    if ours.role and theirs.role and ours.role != theirs.role:
        raise Misfit(f"{ours.role} in the model, {theirs.role} in the source")
    heads = _heads(ours), _heads(theirs)
    if None not in heads and heads[0] != heads[1]:
        raise Misfit("the model has {} heads, and the source {}".format(*heads))


def _heads(side: Side) -> int | None:
    """Flax's attention gives them an axis of their own."""
    is_projection = side.role in (Role.LINEAR, None) and projection_of(side.name)
    if is_projection and _is_kernel(side) and len(side.shape) == 3:
        return side.shape[0 if is_projection == "out" else 1]
    return side.layer.heads if side.layer else None


def _role_by_name(*sides: Side) -> Role | None:
    """Where neither has a layer. Nothing tells a convolution from a transposed one."""
    for side in sides:
        if _is_kernel(side):
            is_linear = any(len(each.shape) == 2 for each in sides)
            return Role.LINEAR if is_linear else None
    words = {side.word for side in sides}
    return Role.EMBEDDING if "embedding" in words else Role.LAYER_NORM if "scale" in words else None
