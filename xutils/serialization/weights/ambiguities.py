"""Finding weights whose shapes fit, but whose layout neither side can confirm."""

from collections.abc import Container, Iterable

from xutils.backend import Role, Weights, dotted, leaf_of, path_of
from xutils.serialization.weights.flattens import next_to_flatten
from xutils.serialization.weights.matching import Pair, Plan
from xutils.serialization.weights.name_summary import summarize_names
from xutils.serialization.weights.tensors import Tensors
from xutils.serialization.weights.widths import LayerWidths, layer_widths


def find_ambiguities(
    weights: Weights, plan: Plan, source: Tensors, ignored: Container[str]
) -> list[str]:
    """Return an error message for each ambiguity that the user has not chosen to ignore.

    `source` has all of the source's tensors, before any was renamed, dropped or converted.
    """
    is_copy = all(p.name == p.tensor.name and not p.is_converted for p in plan.pairs)
    if is_copy and not plan.transposed and not any(_transposed_per_bias(source)):
        return []  # the common case: a model loads its own file
    loaded = layer_widths(weights, plan, source)
    found = _transposed(weights, plan, loaded, source)
    if "flatten" not in ignored and (names := next_to_flatten(loaded, plan.pairs)):
        found.append(
            f"{summarize_names(names)} may be beside a flatten or a reshape of a convolution's "
            "features, which Flax orders (height, width, channels) and the other libraries "
            "(channels, height, width): reorder the layer's tensors with convert=. If both models "
            'use one order, pass ignore_settings=["flatten"]'
        )
    if "transpose_kernel" not in ignored and (names := _ambiguous_transposed_convs(loaded)):
        found.append(
            f"the source does not say whether the transposed convolution of "
            f"{summarize_names(names)} had transpose_kernel=True, and both layouts fit: load from "
            "the Flax model itself, or lay it out with convert=. If it had the default, "
            'pass ignore_settings=["transpose_kernel"]'
        )
    return found


def _transposed(
    weights: Weights, plan: Plan, loaded: list[LayerWidths], source: Tensors
) -> list[str]:
    """Report matrices that the source stores transposed, as GPT-2's Conv1D does.

    A square matrix fits either way. It is reported if a transposed matrix is in the same module, or
    in a layer of the same name.
    """
    names = [pair.tensor.name for pair in plan.pairs if pair.name in plan.transposed]
    bare = [each for each in loaded if each.role is Role.LINEAR and not each.pair.tensor.layer]
    bare = [each for each in bare if not _is_copied(weights, each.pair)]
    known = [*names, *_transposed_per_bias(source), *[e.name for e in bare if _was_transposed(e)]]
    related = {(leaf_of(name), *_parent_and_key(name)) for name in known}
    squares = [
        each.name
        for each in bare
        if each.inputs == each.outputs and not each.pair.is_converted
        if any(
            leaf == leaf_of(each.name) and _is_related(each.name, *rest) for leaf, *rest in related
        )
    ]
    cure = "lay out these layers' tensors with convert="
    if names:
        also = (
            f", and the square {summarize_names(squares)} may be stored so too" if squares else ""
        )
        shapes = next(iter(plan.transposed.values()))
        return [f"{summarize_names(names)} would fit only if transposed ({shapes}){also}: {cure}"]
    if squares:
        cause = f"{known[0]} is stored transposed"
        return [f"{cause}, so the square {summarize_names(squares)} may be too: {cure}"]
    return []


def _is_copied(weights: Weights, pair: Pair) -> bool:
    """Whether the tensor is copied as it is, because the model uses the layout of its own files."""
    layer = weights.layers.get(path_of(pair.name))
    is_linear = layer and layer.role and not layer.inputs_first
    return not is_linear and leaf_of(pair.name) == leaf_of(pair.tensor.name)


def _transposed_per_bias(source: Tensors) -> Iterable[str]:
    """Yield the matrices whose bias has the length of their input axis, not their output axis."""
    for name, tensor in source.items():
        bias = source.get(dotted([path_of(name), "bias"]))
        if bias and leaf_of(name) in ("weight", "kernel") and len(set(tensor.shape)) == 2:
            inputs = tensor.shape[0 if leaf_of(name) == "kernel" else 1]
            if len(tensor.shape) == 2 and bias.shape == (inputs,) and not tensor.layer:
                yield name


def _was_transposed(each: LayerWidths) -> bool:
    """Whether `convert=` transposed this matrix."""
    stored = each.pair.tensor.shape
    widths = (each.outputs, each.inputs)
    transposed = widths if leaf_of(each.name) == "kernel" else widths[::-1]
    return each.pair.is_converted and each.inputs != each.outputs and stored == transposed


def _parent_and_key(name: str) -> tuple[str, str]:
    """Return the path of the module that holds a tensor's layer, and the layer's key in it."""
    return path_of(path_of(name)), leaf_of(path_of(name))


def _is_related(name: str, parent: str, key: str) -> bool:
    own_parent, own_key = _parent_and_key(name)
    return own_key == key or f".{parent}".endswith(
        f".{own_parent}"
    )  # the path may have lost a wrapper


def _ambiguous_transposed_convs(loaded: list[LayerWidths]) -> list[str]:
    """List the Flax transposed convolutions that fit with or without `transpose_kernel`.

    If any such kernel is not square, its shape settles the layout of all of them.
    """
    bare = [
        each
        for each in loaded
        if each.role is Role.TRANSPOSED_CONVOLUTION and each.changes_channel_axis
        if leaf_of(each.name) == "kernel" and not (each.pair.tensor.layer or each.pair.is_converted)
    ]
    return [each.name for each in bare] if all(e.inputs == e.outputs for e in bare) else []
