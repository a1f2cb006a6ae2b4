"""Weights that fit by their shapes and may still be wrong, for what neither side can show."""

from collections.abc import Container, Iterable

from xutils.backend import Role, Weights, dotted, leaf_of, path_of
from xutils.serialization.weights.flattens import beside_a_flatten
from xutils.serialization.weights.matching import Pair, Plan
from xutils.serialization.weights.tensors import Tensors
from xutils.serialization.weights.widths import Loaded, loaded_layers
from xutils.serialization.weights.wording import listed


def doubts(weights: Weights, plan: Plan, source: Tensors, ignored: Container[str]) -> list[str]:
    """`source` has all the source's tensors, before any was renamed, left out or converted."""
    is_copy = all(p.name == p.tensor.name and not p.is_converted for p in plan.pairs)
    if is_copy and not plan.turned and not any(_turned_by_their_biases(source)):
        return []  # the common case, of a model's own file
    loaded = loaded_layers(weights, plan, source)
    found = _turned(weights, plan, loaded, source)
    if "flatten" not in ignored and (names := beside_a_flatten(loaded, plan.pairs)):
        found.append(
            f"{listed(names)} may be beside a flatten or a reshape of a convolution's features, "
            "which Flax orders (height, width, channels) and the other libraries (channels, "
            "height, width): reorder the layer's tensors with convert=. If both models use one "
            'order, pass ignore_settings=["flatten"]'
        )
    if "transpose_kernel" not in ignored and (names := _of_unknown_direction(loaded)):
        found.append(
            f"the source does not say whether the transposed convolution of {listed(names)} had "
            "transpose_kernel=True, and both ways fit: load from the Flax model itself, or lay it "
            'out with convert=. If it had the default, pass ignore_settings=["transpose_kernel"]'
        )
    return found


def _turned(weights: Weights, plan: Plan, loaded: list[Loaded], source: Tensors) -> list[str]:
    """Matrices that a file keeps the other way round, as GPT-2's Conv1D does.

    A square one fits either way, so it is in doubt beside such a matrix, or under its name.
    """
    names = [pair.tensor.name for pair in plan.pairs if pair.name in plan.turned]
    bare = [each for each in loaded if each.role is Role.LINEAR and not each.pair.tensor.layer]
    bare = [each for each in bare if not _is_copied(weights, each.pair)]
    known = [*names, *_turned_by_their_biases(source), *[e.name for e in bare if _was_turned(e)]]
    kin = {(leaf_of(name), *_kinship(name)) for name in known}
    squares = [
        each.name
        for each in bare
        if each.inputs == each.outputs and not each.pair.is_converted
        if any(word == leaf_of(each.name) and _is_kin(each.name, *rest) for word, *rest in kin)
    ]
    cure = "lay out these layers' tensors with convert="
    if names:
        also = f", and the square {listed(squares)} may be stored so too" if squares else ""
        shapes = next(iter(plan.turned.values()))
        return [f"{listed(names)} would fit only the other way round ({shapes}){also}: {cure}"]
    if squares:
        cause = f"{known[0]} is stored the other way round"
        return [f"{cause}, so the square {listed(squares)} may be too: {cure}"]
    return []


def _is_copied(weights: Weights, pair: Pair) -> bool:
    """Whether the model keeps the matrix as its own files do, whichever way round that is."""
    layer = weights.layers.get(path_of(pair.name))
    is_linear = layer and layer.role and not layer.inputs_first
    return not is_linear and leaf_of(pair.name) == leaf_of(pair.tensor.name)


def _turned_by_their_biases(source: Tensors) -> Iterable[str]:
    for name, tensor in source.items():
        bias = source.get(dotted([path_of(name), "bias"]))
        if bias and leaf_of(name) in ("weight", "kernel") and len(set(tensor.shape)) == 2:
            inputs = tensor.shape[0 if leaf_of(name) == "kernel" else 1]
            if len(tensor.shape) == 2 and bias.shape == (inputs,) and not tensor.layer:
                yield name


def _was_turned(each: Loaded) -> bool:
    stored = each.pair.tensor.shape
    widths = (each.outputs, each.inputs)
    turned = widths if leaf_of(each.name) == "kernel" else widths[::-1]
    return each.pair.is_converted and each.inputs != each.outputs and stored == turned


def _kinship(name: str) -> tuple[str, str]:
    """The module that has a tensor's layer, and the layer's key there."""
    return path_of(path_of(name)), leaf_of(path_of(name))


def _is_kin(name: str, parent: str, key: str) -> bool:
    own_parent, own_key = _kinship(name)
    return own_key == key or f".{parent}".endswith(f".{own_parent}")  # which may be unwrapped


def _of_unknown_direction(loaded: list[Loaded]) -> list[str]:
    """A kernel that is not square shows by its fit how the model's were laid out."""
    bare = [
        each
        for each in loaded
        if each.role is Role.TRANSPOSED_CONVOLUTION and each.changes_channel_axis
        if leaf_of(each.name) == "kernel" and not (each.pair.tensor.layer or each.pair.is_converted)
    ]
    return [each.name for each in bare] if all(e.inputs == e.outputs for e in bare) else []
