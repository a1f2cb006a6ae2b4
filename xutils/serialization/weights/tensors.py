"""The source of some weights, as tensors by name, of which none is read yet."""

import math
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedReader
from typing import Any

import numpy as np

from xutils._util import KeyPath, children
from xutils._util import is_array as has_shape_and_dtype
from xutils.backend import UNSEEN, Composite, Layer, Unread, Weights, backend_for, dotted, path_of
from xutils.serialization.format import CHUNK_BYTES, DamagedError, Reader, read_at
from xutils.serialization.tree import Sharded, Stored, is_array, node_of, recorded_layers
from xutils.serialization.weights.layouts import Shape, is_vector


@dataclass(frozen=True)
class Span:
    """Where a file has an array's bytes, in C order."""

    file: BufferedReader
    start: int
    source: object

    def read_into(self, out: np.ndarray[Any, Any], offset: int = 0) -> np.ndarray[Any, Any]:
        room = out.reshape(-1).view(np.uint8)
        for done in range(0, len(room), _MOST_BYTES_A_CALL):
            chunk = room[done : done + _MOST_BYTES_A_CALL].data
            if read_at(self.file, self.start + offset + done, chunk) != len(chunk):
                raise DamagedError(f"cannot load {self.source}: it is truncated")
        return out

    def mapped(self, offset: int, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """A block that is not copied, and that leaves the memory when the array does."""
        start, size = self.start + offset, math.prod(shape) * dtype.itemsize
        lead = start % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(
            self.file.fileno(), lead + size, access=mmap.ACCESS_COPY, offset=start - lead
        )
        return np.ndarray(shape, dtype, pages, lead)


WITHOUT_VALUES = "a shape without values"
_MOST_BYTES_A_CALL = 1024 * CHUNK_BYTES


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    """In the source, without wrappers."""
    dtype: str
    shape: Shape
    read: Callable[[], np.ndarray[Any, Any]]
    """The values, which may share memory with the source."""
    tie: object
    span: Span | None = None
    checked_in: tuple[Reader, str] | None = None
    """The file that has its checksum, and its name there."""
    layer: Layer | None = None
    """Its layer in a live model, or what a file of `save` has recorded of that."""
    layer_path: str | None = None
    """Where that layer is in a live model."""
    nested_in: object = None
    """The key of the outermost container, where that is one and not a part of a flat name."""
    is_equinox: bool = False
    """Whether a file shows it to be laid out as Equinox does."""
    in_container: bool = False
    """Whether it is a loose parameter of a module that has layers."""
    made_from: "Tensor | None" = None
    """The source's own tensor, if `convert=` made this one of it."""
    unusable: str | None = None
    """Why its values cannot be had, if so."""

    @property
    def is_converted(self) -> bool:
        return self.made_from is not None

    def called(self, name: str) -> "Tensor":
        return self if name == self.name else replace(self, name=name)


Tensors = dict[str, Tensor]


def tensors_of_model(weights: Weights) -> Tensors:
    owners = Owners(weights)
    return {
        name: replace(
            tensor_of(name, array),
            tie=weights.tie(name),
            layer=owners.layer(name),
            layer_path=path_of(name),
            in_container=owners.is_container(name),
        )
        for name, array in weights.arrays.items()
    }


def tensors_of_tree(tree: Any, reader: Reader | None = None) -> Tensors:
    """`reader` has the arrays that are `Stored`."""
    leaves: dict[str, Any] = {}
    nests: dict[str, Any] = {}
    for keys, leaf in _leaves(tree, ()):
        name = dotted(keys)
        nests[name] = keys[0] if len(keys) > 1 else None
        if leaves.setdefault(name, leaf) is not leaf:
            raise ValueError(f"two of its entries are named {name!r}, nested or not")
    tensors = {
        name: tensor_of(name, leaf, reader) for name, leaf in leaves.items() if _is_tensor(leaf)
    }
    tensors |= {
        name: replace(t, nested_in=nests[name]) for name, t in tensors.items() if nests[name]
    }
    if layers := recorded_layers(reader) if reader else {}:
        tensors = {name: replace(t, layer=layers.get(path_of(name))) for name, t in tensors.items()}
    for name, tensor in tensors.items():
        # Only Equinox has a bias that is None, or has axes for space, beside a `weight`.
        bias = name.removesuffix("weight") + "bias"
        has_space = bias in tensors and len(tensors[bias].shape) > 1
        if name.endswith("weight") and (has_space or leaves.get(bias, "") is None):
            tensors[name] = replace(tensor, is_equinox=True)
    return tensors


def tensor_of(name: str, leaf: Any, reader: Reader | None = None) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf.called(name)
    if isinstance(leaf, Sharded):
        return _unusable(name, "sharded across processes: restore it with a Checkpointer")
    if isinstance(leaf, Stored) and reader:
        is_as_stored = reader.entries[leaf.name].shape == leaf.shape
        span = Span(reader.file, reader.starts[leaf.name], reader.path) if is_as_stored else None
        return Tensor(name, leaf.spec.dtype, leaf.shape, leaf.read, leaf, span, (reader, leaf.name))
    if isinstance(leaf, Unread):
        return Tensor(name, leaf.spec.dtype, leaf.spec.shape, leaf.read, leaf)
    if not is_array(leaf):
        return _unusable(name, "no dense array: use load with like=, or load_state_dict")
    backend = backend_for(leaf)
    if backend.shards.is_split(leaf):
        return _unusable(name, "sharded across processes: gather it, or use a Checkpointer")
    if not hasattr(leaf, "__array__") or backend.ops.is_traced(leaf):
        return _unusable(name, WITHOUT_VALUES)
    spec, tie = backend.storage.spec(leaf), backend.storage.identity(leaf)
    return Tensor(name, spec.dtype, spec.shape, partial(backend.storage.read, leaf), tie)


class Owners:
    """The layer that each of a model's weights belongs to."""

    def __init__(self, weights: Weights) -> None:
        self._with_layers = {outer for name in weights.arrays for outer in above(path_of(name))}
        shapes = {name: weights.shape_of(name) for name in weights.arrays}
        laid_out = {
            path_of(n) for n, shape in shapes.items() if shape is None or not is_vector(shape)
        }
        laid_out |= self._with_layers
        self._layers = {
            path: layer
            if layer.role or layer is UNSEEN or path in laid_out
            else replace(layer, is_elementwise=True)
            for path, layer in weights.layers.items()
        }

    def layer(self, name: str) -> Layer | None:
        return self._layers.get(path_of(name))

    def is_container(self, name: str) -> bool:
        return path_of(name) in self._with_layers


def above(path: str) -> list[str]:
    """The paths of the modules that hold the one at `path`, from the root down."""
    keys = path.split(".") if path else []
    return [".".join(keys[:end]) for end in range(len(keys))]


def _leaves(tree: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    node = None if isinstance(tree, (Tensor, Stored, Unread)) else node_of(tree)
    content = tree if node is None or node.kind else node.content
    if (branches := children(content)) is None:
        yield keys, content
    for key, branch in branches or ():
        yield from _leaves(branch, (*keys, key))


def _is_tensor(leaf: Any) -> bool:
    if isinstance(leaf, Composite):
        return "shape" in leaf.content
    return isinstance(leaf, (Stored, Unread)) or has_shape_and_dtype(leaf)


def _unusable(name: str, reason: str) -> Tensor:
    return Tensor(name, "bool", (), partial(np.empty, (), bool), object(), unusable=reason)
