"""Matching a source's tensors to a model's weights by name, layer and shape, without reading."""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xutils.backend import Weights, path_of
from xutils.serialization.weights.layout_inference import (
    Mismatch,
    Side,
    Transposed,
    Unconvertible,
    layouts,
    side_of,
    unknown_layer_error,
)
from xutils.serialization.weights.layouts import Layout, Shape
from xutils.serialization.weights.names import (
    canonical_names,
    is_bookkeeping,
    loose_names,
    num_slices,
    part_of,
)
from xutils.serialization.weights.tensors import LayerIndex, Tensor, Tensors

SliceKey = tuple[str, int]
"""A tensor's name and a slice's index. torch's attention fuses three slices in one tensor."""


@dataclass(frozen=True)
class Piece:
    """Slice `index` of `count` equal slices of a source tensor, along its first axis in torch."""

    tensor: Tensor
    layout: Layout
    index: int = 0
    count: int = 1

    @property
    def torch_shape(self) -> Shape:
        shape = self.layout.torch_shape
        return shape if self.count == 1 else (shape[0] // self.count, *shape[1:])

    def in_torch_layout(self) -> np.ndarray[Any, Any]:
        whole = self.layout.to_torch(self.tensor.read())
        return whole if self.count == 1 else np.split(whole, self.count)[self.index]


@dataclass(frozen=True)
class Transfer:
    """A weight, and the pieces that form it when they are concatenated in torch's layout."""

    name: str
    dtype: np.dtype[Any]
    layout: Layout
    pieces: list[Piece]

    @property
    def origin(self) -> object:
        return self.layout, [(p.tensor.tie, p.layout, p.index) for p in self.pieces]

    def values(self) -> np.ndarray[Any, Any]:
        parts = [piece.in_torch_layout() for piece in self.pieces]
        return self.layout.from_torch(parts[0] if len(parts) == 1 else np.concatenate(parts))


@dataclass(frozen=True)
class Pair:
    """A weight and a tensor whose names match, whether or not their shapes do."""

    name: str
    tensor: Tensor
    """The source's tensor, before `convert=`."""
    is_converted: bool


@dataclass
class Plan:
    pairs: list[Pair] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    """One transfer for each weight, even if the weight is tied under several names."""
    absent: list[str] = field(default_factory=list)
    """The weights for which the source has no tensor."""
    mismatches: dict[str, str] = field(default_factory=dict)
    """The weights whose tensors do not fit, each with the reason."""
    missing: list[str] = field(default_factory=list)
    """All weights that stay unfilled, in the model's order."""
    unused: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Errors that would silently corrupt the model, and so also stop a non-strict load."""
    transposed: dict[str, str] = field(default_factory=dict)
    """The weights whose tensors fit only when transposed, each with both shapes."""


def plan_for(weights: Weights, tensors: Tensors, cross_library: bool) -> Plan:
    """Plan the transfers. With `cross_library`, the tensors are from another library's model."""
    plan, owners, sources = Plan(), LayerIndex(weights), _sources(weights, tensors)
    sources |= _single_vectors(weights, owners, tensors, sources)
    by_tie: dict[object, Transfer] = {}
    converted = {path_of(n) for (n, _), (source, _) in sources.items() if tensors[source].original}
    for name in [name for name in weights.arrays if _is_matched(name, sources)]:
        slices = [sources[slice_key] for slice_key in _slices(name)]
        for tensor in dict.fromkeys(tensors[source] for source, _ in slices):
            plan.pairs.append(Pair(name, tensor.original or tensor, tensor.is_converted))
        side = replace(_side(name, owners), is_partly_converted=path_of(name) in converted)
        try:
            transfer = _transfer(side, slices, weights, tensors, cross_library)
            if not _agree(first := by_tie.setdefault(weights.tie(name), transfer), transfer):
                raise Unconvertible(
                    f"{first.name} and {name} are tied, but the source's values differ: drop one "
                    "by rename="
                )
        except Mismatch as mismatch:
            plan.mismatches[name] = str(mismatch)
        except Transposed as shapes:
            plan.transposed[name] = str(shapes)
        except Unconvertible as message:
            plan.errors.append(str(message))
    plan.transfers = list(by_tie.values())
    unfilled = [name for name in weights.arrays if weights.tie(name) not in by_tie]
    plan.missing = [name for name in unfilled if not is_bookkeeping(name)]
    plan.absent = [name for name in plan.missing if not _is_matched(name, sources.keys())]

    taken = set(sources.values())
    used = {tensor.tie for name, tensor in tensors.items() if _is_matched(name, taken)}
    left = {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.tie not in used and not is_bookkeeping(name) and not weights.has_no_use_for(name)
    }
    plan.unused = [tensor.name for tensor in left.values()]
    if cross_library:
        ours = [_side(name, owners) for name in plan.absent]
        plan.errors += _unknown_layers(ours, [side_of(t, name) for name, t in left.items()])
    plan.errors = list(dict.fromkeys(plan.errors))
    return plan


def _side(name: str, owners: LayerIndex) -> Side:
    return Side(name, (), owners.layer(name), owners.is_container(name))


def _sources(weights: Weights, tensors: Tensors) -> dict[SliceKey, SliceKey]:
    """Pair equal names first, then canonical names, and then loose names."""
    found = {
        slice_key: slice_key
        for name in weights.arrays
        if name in tensors
        for slice_key in _slices(name)
    }
    wanted = sum(map(num_slices, weights.arrays))
    for normalize in (canonical_names, loose_names):
        if len(found) == wanted:
            break
        ours = _by_name(weights.arrays, normalize, exclude=found.keys())
        theirs = _by_name(tensors, normalize, exclude=set(found.values()))
        found |= {ours[key]: theirs[key] for key in ours.keys() & theirs.keys()}
    return found


def _single_vectors(
    weights: Weights, owners: LayerIndex, tensors: Tensors, found: dict[SliceKey, SliceKey]
) -> dict[SliceKey, SliceKey]:
    """Pair the layers that have a single vector by path, whether it is `gamma` or `lambda1`."""

    def by_path(names: Iterable[str]) -> dict[str, SliceKey]:
        alone = _by_name(names, lambda name: [*map(path_of, loose_names(name))], exclude=())
        return {path: each for path, each in alone.items() if part_of(each[0]) in (None, "weight")}

    left = [name for name in weights.arrays if (name, 0) not in found]
    scales = {name for name in left if (layer := owners.layer(name)) and layer.is_elementwise}
    if not scales:
        return {}
    ours, theirs, taken = by_path(weights.arrays), by_path(tensors), set(found.values())
    return {
        slice_key: theirs[path]
        for path, slice_key in ours.items()
        if slice_key[0] in scales and path in theirs and theirs[path] not in taken
    }


def _by_name(
    names: Iterable[str], normalize: Callable[[str], list[str]], exclude: Container[SliceKey]
) -> dict[str, SliceKey]:
    """Index the slices by normalized name, leaving out the names that collide."""
    keyed = [
        (key, slice_key)
        for name in names
        for key, slice_key in zip(normalize(name), _slices(name), strict=True)
        if slice_key not in exclude
    ]
    counts = Counter(key for key, _ in keyed)
    return {key: slice_key for key, slice_key in keyed if counts[key] == 1}


def _slices(name: str) -> list[SliceKey]:
    return [(name, index) for index in range(num_slices(name))]


def _is_matched(name: str, slices: Container[SliceKey]) -> bool:
    return all(slice_key in slices for slice_key in _slices(name))


def _transfer(
    side: Side, slices: list[SliceKey], weights: Weights, tensors: Tensors, cross_library: bool
) -> Transfer:
    name = side.name
    if (dtype := weights.dtype_of(name)) is None:
        raise Mismatch("the model's weight is no dense array: use load with like=")
    is_whole = len({source for source, _ in slices}) == 1 and len(slices) > 1
    pieces, layout = [], Layout.plain(())
    for source, index in slices[:1] if is_whole else slices:
        tensor = tensors[source]
        _check_dtype(tensor, dtype)
        shape = weights.shape_for(name, tensor.shape)
        if tensor.is_converted:
            layout, theirs = Layout.plain(shape), Layout.plain(tensor.shape)
        else:
            layout, theirs = layouts(
                replace(side, shape=shape), side_of(tensor, source, side), cross_library
            )
        pieces.append(Piece(tensor, theirs, index, 1 if is_whole else num_slices(source)))
    if (shape := weights.shape_for(name, pieces[0].torch_shape)) != layout.shape:  # a lazy layer
        layout = Layout.plain(shape)
    _check_shapes(name, layout, pieces)
    return Transfer(name, np.dtype(dtype), layout, pieces)


def _check_dtype(tensor: Tensor, dtype: str) -> None:
    if tensor.unusable:
        raise Mismatch(f"{tensor.name} is {tensor.unusable}")

    def kind(name: str) -> str:
        return next((kind for kind in ("float", "complex", "qint", "quint") if kind in name), "int")

    # 8-bit integers for a float weight are quantized, and are meaningless without their scales.
    is_quantized = kind(dtype) == "float" and tensor.dtype in ("int8", "uint8")
    loses = kind(tensor.dtype) not in (kind(dtype), "int", "float" if "complex" in dtype else "")
    if loses or (is_quantized and not tensor.is_converted):
        raise Mismatch(f"{tensor.dtype} in the source, {dtype} in the model: cast it by convert=")


def _check_shapes(name: str, layout: Layout, pieces: list[Piece]) -> None:
    wanted = layout.torch_shape
    if len(pieces) > 1 and wanted:
        wanted = (wanted[0] // len(pieces), *wanted[1:])
    for piece in pieces:
        given, stored = piece.layout.torch_shape, piece.tensor.shape
        divides = piece.count == 1 or (given and given[0] % piece.count == 0)
        if divides and piece.torch_shape == wanted:
            continue
        source = "the source" if piece.tensor.name == name else piece.tensor.name
        shapes = f"{layout.shape} in the model, {stored} in {source}"
        if _fits_transposed(piece, layout):
            raise Transposed(shapes)
        raise Mismatch(shapes)


def _fits_transposed(piece: Piece, layout: Layout) -> bool:
    stored, given = piece.tensor.shape, piece.layout.torch_shape
    transposed = [given[::-1], given[1::-1] + given[2:]]
    if piece.count > 1:
        transposed = [(shape[0] // piece.count, *shape[1:]) for shape in transposed if shape]
    return len(stored) > 1 and (
        layout.torch_shape in transposed or layout.shape in (stored, stored[::-1])
    )


def _agree(first: Transfer, second: Transfer) -> bool:
    if first.origin == second.origin:
        return True
    return np.array_equal(first.values(), second.values(), equal_nan=True)


def _unknown_layers(ours: list[Side], theirs: list[Side]) -> list[str]:
    """Refuse the unknown layers that both sides have, but whose parameter names differ (RNNs)."""
    found = []
    for sides, others in ((ours, theirs), (theirs, ours)):
        places = [loose_names(other.name)[0] for other in others]
        for side in sides:
            path = "".join(loose_names(side.name)[0].rpartition(".")[:2])
            is_laid_out = side.is_unknown and not (side.is_loose or side.is_elementwise)
            if is_laid_out and any(place.startswith(path) for place in places):
                found.append(unknown_layer_error(side))
    return found
