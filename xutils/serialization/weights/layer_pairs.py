"""Pairing a model's layers with a source's layers, based on how their weights were paired."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product

from xutils.backend import Layer, Role, leaf_of, path_of
from xutils.serialization.weights.matching import Pair
from xutils.serialization.weights.tensors import ancestors

Layers = Mapping[str, Layer]


@dataclass(frozen=True)
class LayerPair:
    path: str
    layer: Layer
    source_path: str
    source_layer: Layer

    @property
    def role(self) -> Role | None:
        return self.layer.role or self.source_layer.role

    @property
    def differences(self) -> dict[str, tuple[str, str]]:
        """The settings that both layers have and that differ, as (model's, source's) values."""
        ours, theirs = self.layer.settings, self.source_layer.settings
        return {
            name: (value, theirs[name])
            for name, value in ours.items()
            if theirs.get(name, value) != value
        }


def paired_layers(pairs: list[Pair], ours: Layers, theirs: Layers | None) -> list[LayerPair]:
    """Pair the modules that hold the same weights. `theirs` is None if the source is a file.

    Layers without weights, such as pooling, are paired by key within paired modules.
    """
    if theirs is None and not any(pair.tensor.layer for pair in pairs):
        return []
    our_paths, their_paths = [path_of(pair.name) for pair in pairs], [*map(source_path, pairs)]
    if theirs is None:
        recorded = zip(their_paths, (pair.tensor.layer for pair in pairs), strict=True)
        theirs = {path: layer for path, layer in recorded if layer}
    our_held, their_held = _held(our_paths), _held(their_paths)
    our_chains, their_chains = _chains(our_held), _chains(their_held)
    our_children, their_children = _children([*ours, *our_held]), _children([*theirs, *their_held])
    found: list[tuple[str, str]] = []
    for held, chain in our_chains.items():
        others = their_chains.get(held, [])
        found += zip(reversed(chain), reversed(others), strict=False)
        for parent, other in product(chain, others):
            children = our_children[parent], their_children[other]
            found += _without_weights(*children, our_held, their_held)
    return [
        LayerPair(path, ours[path], other, theirs[other])
        for path, other in dict.fromkeys(found)
        if path in ours and other in theirs
    ]


def source_path(pair: Pair) -> str:
    path = pair.tensor.layer_path
    return path_of(pair.tensor.name) if path is None else path


def _held(paths: list[str]) -> dict[str, frozenset[int]]:
    """For each module, the indices of the pairs whose weights are in it."""
    held = defaultdict(set)
    for index, path in enumerate(paths):
        for module in (*ancestors(path), path):
            held[module].add(index)
    return {path: frozenset(indices) for path, indices in held.items()}


def _chains(held: dict[str, frozenset[int]]) -> dict[frozenset[int], list[str]]:
    """Group the nested modules that hold the same weights, outermost first."""
    chains = defaultdict(list)
    for path, indices in held.items():
        chains[indices].append(path)
    return chains


def _children(paths: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each module, its children's paths by their keys. Linen's `layers_0` has the key 0."""
    children: dict[str, dict[str, str]] = defaultdict(dict)
    for path in filter(None, paths):
        children[path_of(path)][re.sub(r"^layers_(?=\d+$)", "", leaf_of(path))] = path
    return children


def _without_weights(
    ours: dict[str, str],
    theirs: dict[str, str],
    our_held: dict[str, frozenset[int]],
    their_held: dict[str, frozenset[int]],
) -> list[tuple[str, str]]:
    """Pair weightless children by key. Indices count only if no child with weights has moved."""
    have_moved = any(
        our_held.get(path) != their_held.get(theirs.get(key, "."))
        for key, path in ours.items()
        if key.isdigit()
    )
    return [
        (path, theirs[key])
        for key, path in ours.items()
        if key in theirs and path not in our_held and theirs[key] not in their_held
        if not (key.isdigit() and have_moved)
    ]
