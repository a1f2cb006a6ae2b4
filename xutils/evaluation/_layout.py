"""Describes a batch by its shapes and dtypes, so that what follows from them is worked out once."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import Extent, Inputs
from xutils._util import children, tree_map
from xutils.backend import Array, Kernels

Places = tuple[tuple[str, Any], ...]
"""For each route, the index of its array. A dict of arrays has `Places` of its own."""


class Layout(NamedTuple):
    """The routed inputs of a batch, without their values."""

    places: Places
    arrays: tuple[tuple[Any, Any], ...]
    """The shape and the dtype of each array."""
    extent: Extent

    @staticmethod
    def of(routed: Inputs, extent: Extent) -> tuple["Layout", list[Array]]:
        """Split `routed` into its layout and its distinct arrays."""
        found: dict[int, tuple[int, Array]] = {}
        places = _places(routed, found)
        arrays = [array for _, array in found.values()]
        return Layout(places, tuple([(x.shape, x.dtype) for x in arrays]), extent), arrays


def _places(value: Any, found: dict[int, tuple[int, Array]]) -> Any:
    if type(value) is dict:
        return tuple([(key, _places(entry, found)) for key, entry in value.items()])
    return found.setdefault(id(value), (len(found), value))[0]


def filled(places: Places, arrays: list[Any]) -> Inputs:
    """Rebuild the routed inputs."""
    return {key: arrays[at] if isinstance(at, int) else filled(at, arrays) for key, at in places}


def signature_of(ops: Kernels, tree: Any, arrays: list[Any], from_host: Any = None) -> Any:
    """Describe a container of plain arrays, and append them to `arrays`. Give None for all else.

    With a list `from_host`, a dict may also hold numbers and NumPy arrays. They go to `arrays` too,
    and that list gets the index and the key of each.
    """
    signature: list[Any] = [type(tree)]
    is_dict = type(tree) is dict or isinstance(tree, Mapping)
    for key, value in tree.items() if is_dict else enumerate(tree):
        if value is None and is_dict:
            continue
        if layout := ops.layout(value):
            arrays.append(value)
        elif type(value) in (float, int, bool, np.ndarray) and is_dict and from_host is not None:
            from_host.append((len(arrays), key))
            arrays.append(value)
            layout = type(value)
        elif children(value) is None or not (layout := signature_of(ops, value, arrays, from_host)):
            return None
        signature += key, layout
    return tuple(signature)


def with_arrays(tree: Any, arrays: Iterator[Array]) -> Any:
    """Put `arrays` in the places of those that `signature_of` found in `tree`."""
    return tree_map(lambda _: next(arrays), tree)
