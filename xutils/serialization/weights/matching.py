"""Which tensors go to which weights, found from names, layers and shapes before any is read."""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from xutils.backend import Weights, path_of
from xutils.serialization.weights.layouts import Layout, Shape
from xutils.serialization.weights.names import (
    count_of_parts,
    in_common_words,
    in_loose_words,
    is_bookkeeping,
    part_of,
)
from xutils.serialization.weights.pairing import (
    Misfit,
    Side,
    Turned,
    Unconvertible,
    layouts,
    side_of,
    unknown_layer,
)
from xutils.serialization.weights.tensors import Owners, Tensor, Tensors

Share = tuple[str, int]
"""A tensor's name, and which of the parts in it: torch's attention has three in one."""


@dataclass(frozen=True)
class Piece:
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
    """A weight, and the pieces that make it when they are joined in torch's layout."""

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
    """A weight and a tensor that their names bring together, whether or not they fit."""

    name: str
    tensor: Tensor
    """As the source has it."""
    is_converted: bool


@dataclass
class Plan:
    pairs: list[Pair] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    """One for each weight, however many names it has."""
    absent: list[str] = field(default_factory=list)
    misfits: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """Both of those, in the model's order."""
    unused: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """What would be silently wrong, and so stops a load that is not strict too."""
    turned: dict[str, str] = field(default_factory=dict)
    """The weights whose tensors fit only the other way round, with both shapes."""


def plan_for(weights: Weights, tensors: Tensors, across: bool) -> Plan:
    """`across` says that the tensors are those of a model of another library."""
    plan, owners, sources = Plan(), Owners(weights), _sources(weights, tensors)
    sources |= _lone_scales(weights, owners, tensors, sources)
    by_tie: dict[object, Transfer] = {}
    converted = {path_of(n) for (n, _), (source, _) in sources.items() if tensors[source].made_from}
    for name in [name for name in weights.arrays if _is_met(name, sources)]:
        shares = [sources[share] for share in _shares(name)]
        for tensor in dict.fromkeys(tensors[source] for source, _ in shares):
            plan.pairs.append(Pair(name, tensor.made_from or tensor, tensor.is_converted))
        side = Side(name, (), owners.layer(name), owners.is_container(name))
        side = replace(side, is_partly_converted=path_of(name) in converted)
        try:
            transfer = _transfer(side, shares, weights, tensors, across)
            if not _agree(first := by_tie.setdefault(weights.tie(name), transfer), transfer):
                raise Unconvertible(
                    f"{first.name} and {name} are tied, but the source's values differ: drop one "
                    "by rename="
                )
        except Misfit as misfit:
            plan.misfits[name] = str(misfit)
        except Turned as shapes:
            plan.turned[name] = str(shapes)
        except Unconvertible as refusal:
            plan.refusals.append(str(refusal))
    plan.transfers = list(by_tie.values())
    unfilled = [name for name in weights.arrays if weights.tie(name) not in by_tie]
    plan.missing = [name for name in unfilled if not is_bookkeeping(name)]
    plan.absent = [name for name in plan.missing if not _is_met(name, sources.keys())]

    taken = set(sources.values())
    used = {tensor.tie for name, tensor in tensors.items() if _is_met(name, taken)}
    left = {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.tie not in used and not is_bookkeeping(name) and not weights.has_no_use_for(name)
    }
    plan.unused = [tensor.name for tensor in left.values()]
    if across:
        ours = [
            Side(name, (), owners.layer(name), owners.is_container(name)) for name in plan.absent
        ]
        plan.refusals += _unknown_layers(ours, [side_of(t, name) for name, t in left.items()])
    plan.refusals = list(dict.fromkeys(plan.refusals))
    return plan


def _sources(weights: Weights, tensors: Tensors) -> dict[Share, Share]:
    """Equal names are paired first, then those that differ in ways that leave no doubt."""
    found = {share: share for name in weights.arrays if name in tensors for share in _shares(name)}
    wanted = sum(map(count_of_parts, weights.arrays))
    for words in (in_common_words, in_loose_words):
        if len(found) == wanted:
            break
        ours = _by_words(weights.arrays, words, but=found.keys())
        theirs = _by_words(tensors, words, but=set(found.values()))
        found |= {ours[key]: theirs[key] for key in ours.keys() & theirs.keys()}
    return found


def _lone_scales(
    weights: Weights, owners: Owners, tensors: Tensors, found: dict[Share, Share]
) -> dict[Share, Share]:
    """A layer of one vector pairs by its path alone, be the vector a `gamma` or a `lambda1`."""

    def by_path(names: Iterable[str]) -> dict[str, Share]:
        alone = _by_words(names, lambda name: [*map(path_of, in_loose_words(name))], but=())
        return {path: each for path, each in alone.items() if part_of(each[0]) in (None, "weight")}

    left = [name for name in weights.arrays if (name, 0) not in found]
    scales = {name for name in left if (layer := owners.layer(name)) and layer.is_elementwise}
    if not scales:
        return {}
    ours, theirs, taken = by_path(weights.arrays), by_path(tensors), set(found.values())
    return {
        share: theirs[path]
        for path, share in ours.items()
        if share[0] in scales and path in theirs and theirs[path] not in taken
    }


def _by_words(
    names: Iterable[str], words: Callable[[str], list[str]], but: Container[Share]
) -> dict[str, Share]:
    """Without those that come out as another does."""
    keyed = [
        (key, share)
        for name in names
        for key, share in zip(words(name), _shares(name), strict=True)
        if share not in but
    ]
    counts = Counter(key for key, _ in keyed)
    return {key: share for key, share in keyed if counts[key] == 1}


def _shares(name: str) -> list[Share]:
    return [(name, index) for index in range(count_of_parts(name))]


def _is_met(name: str, shares: Container[Share]) -> bool:
    return all(share in shares for share in _shares(name))


def _transfer(
    side: Side, shares: list[Share], weights: Weights, tensors: Tensors, across: bool
) -> Transfer:
    name = side.name
    if (dtype := weights.dtype_of(name)) is None:
        raise Misfit("the model's is no dense array: use load with like=, or load_state_dict")
    is_whole = len({source for source, _ in shares}) == 1 and len(shares) > 1
    pieces, layout = [], Layout.plain(())
    for source, index in shares[:1] if is_whole else shares:
        tensor = tensors[source]
        _check_dtype(tensor, dtype)
        shape = weights.shape_for(name, tensor.shape)
        if tensor.is_converted:
            layout, theirs = Layout.plain(shape), Layout.plain(tensor.shape)
        else:
            layout, theirs = layouts(
                replace(side, shape=shape), side_of(tensor, source, side), across
            )
        pieces.append(Piece(tensor, theirs, index, 1 if is_whole else count_of_parts(source)))
    if (shape := weights.shape_for(name, pieces[0].torch_shape)) != layout.shape:  # a lazy layer's
        layout = Layout.plain(shape)
    _check_shapes(name, layout, pieces)
    return Transfer(name, np.dtype(dtype), layout, pieces)


def _check_dtype(tensor: Tensor, dtype: str) -> None:
    if tensor.unusable:
        raise Misfit(f"{tensor.name} is {tensor.unusable}")

    def kind(name: str) -> str:
        return next((kind for kind in ("float", "complex", "qint", "quint") if kind in name), "int")

    # Integers in a float's place are quantized, and mean nothing without their scales.
    is_quantized = kind(dtype) == "float" and tensor.dtype in ("int8", "uint8")
    loses = kind(tensor.dtype) not in (kind(dtype), "int", "float" if "complex" in dtype else "")
    if loses or (is_quantized and not tensor.is_converted):
        raise Misfit(f"{tensor.dtype} in the source, {dtype} in the model: cast it by convert=")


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
        if _fits_turned(piece, layout):
            raise Turned(shapes)
        raise Misfit(shapes)


def _fits_turned(piece: Piece, layout: Layout) -> bool:
    stored, given = piece.tensor.shape, piece.layout.torch_shape
    turned = [given[::-1], given[1::-1] + given[2:]]
    if piece.count > 1:
        turned = [(shape[0] // piece.count, *shape[1:]) for shape in turned if shape]
    return len(stored) > 1 and (
        layout.torch_shape in turned or layout.shape in (stored, stored[::-1])
    )


def _agree(first: Transfer, second: Transfer) -> bool:
    if first.origin == second.origin:
        return True
    return np.array_equal(first.values(), second.values(), equal_nan=True)


def _unknown_layers(ours: list[Side], theirs: list[Side]) -> list[str]:
    """The libraries' recurrent layers, for one, do not even have the same names inside."""
    found = []
    for sides, others in ((ours, theirs), (theirs, ours)):
        places = [in_loose_words(other.name)[0] for other in others]
        for side in sides:
            path = "".join(in_loose_words(side.name)[0].rpartition(".")[:2])
            is_laid_out = side.is_unknown and not (side.is_loose or side.is_elementwise)
            if is_laid_out and any(place.startswith(path) for place in places):
                found.append(unknown_layer(side))
    return found
