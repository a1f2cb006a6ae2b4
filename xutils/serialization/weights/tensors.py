"""A source of weights, as named tensors that are read lazily."""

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
from xutils.serialization.tree import StoredArray, is_array, node_of, recorded_layers
from xutils.serialization.weights.layouts import Shape, is_vector


@dataclass(frozen=True)
class Span:
    """The position in a file of an array's bytes, which are in C order."""

    file: BufferedReader
    start: int
    source: object

    def read_into(self, out: np.ndarray[Any, Any], offset: int = 0) -> np.ndarray[Any, Any]:
        buffer = out.reshape(-1).view(np.uint8)
        for done in range(0, len(buffer), _MAX_READ_BYTES):
            chunk = buffer[done : done + _MAX_READ_BYTES].data
            if read_at(self.file, self.start + offset + done, chunk) != len(chunk):
                raise DamagedError(f"cannot load {self.source}: it is truncated")
        return out

    def mapped(self, offset: int, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """Memory-map a block of the array. It is unmapped when the result is freed."""
        start, size = self.start + offset, math.prod(shape) * dtype.itemsize
        lead = start % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(
            self.file.fileno(), lead + size, access=mmap.ACCESS_COPY, offset=start - lead
        )
        return np.ndarray(shape, dtype, pages, lead)


WITHOUT_VALUES = "a shape without values"
_MAX_READ_BYTES = 1024 * CHUNK_BYTES


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    """The name in the source, without wrappers."""
    dtype: str
    shape: Shape
    read: Callable[[], np.ndarray[Any, Any]]
    """Returns the values, which may share memory with the source."""
    tie: object
    """A value that tied tensors share."""
    span: Span | None = None
    checksum_in: tuple[Reader, str] | None = None
    """The file that has the tensor's checksum, and the tensor's name in that file."""
    layer: Layer | None = None
    """The tensor's layer in a live model, or as recorded in a file of `save`."""
    layer_path: str | None = None
    """The path of that layer in a live model."""
    nested_in: object = None
    """The top-level key, if the source nests the tensor under it rather than using a flat name."""
    is_equinox: bool = False
    """Whether the file shows that the tensor has Equinox's layout."""
    in_container: bool = False
    """Whether the tensor belongs directly to a module that also has sublayers."""
    original: "Tensor | None" = None
    """The source's tensor from which `convert=` made this one."""
    unusable: str | None = None
    """The reason why the values cannot be read, or None if they can."""

    @property
    def is_converted(self) -> bool:
        return self.original is not None

    def with_name(self, name: str) -> "Tensor":
        return self if name == self.name else replace(self, name=name)


Tensors = dict[str, Tensor]


def tensors_of_model(weights: Weights) -> Tensors:
    owners = LayerIndex(weights)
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
    """Flatten a tree to named tensors. `reader` is the file that holds its `StoredArray` leaves."""
    leaves: dict[str, Any] = {}
    nests: dict[str, Any] = {}
    for keys, leaf in _leaves(tree, ()):
        name = dotted(keys)
        nests[name] = keys[0] if len(keys) > 1 else None
        if leaves.setdefault(name, leaf) is not leaf:
            raise ValueError(f"two of its entries are named {name!r}, nested or not")
    tensors = {name: tensor_of(name, x, reader) for name, x in leaves.items() if _is_tensor(x)}
    tensors |= {n: replace(t, nested_in=nests[n]) for n, t in tensors.items() if nests[n]}
    if layers := recorded_layers(reader) if reader else {}:
        tensors = {name: replace(t, layer=layers.get(path_of(name))) for name, t in tensors.items()}
    for name, tensor in tensors.items():
        # Only Equinox pairs a `weight` with a bias that is None or has spatial axes.
        bias = name.removesuffix("weight") + "bias"
        has_space = bias in tensors and len(tensors[bias].shape) > 1
        if name.endswith("weight") and (has_space or leaves.get(bias, "") is None):
            tensors[name] = replace(tensor, is_equinox=True)
    return tensors


def tensor_of(name: str, leaf: Any, reader: Reader | None = None) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf.with_name(name)
    if isinstance(leaf, StoredArray) and leaf.is_sharded:
        return _unusable(name, "sharded across processes: restore it with a Checkpointer")
    if isinstance(leaf, StoredArray) and reader:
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


class LayerIndex:
    """Looks up the layer that each of a model's weights belongs to."""

    def __init__(self, weights: Weights) -> None:
        self._with_layers = {outer for name in weights.arrays for outer in ancestors(path_of(name))}
        shapes = {name: weights.shape_of(name) for name in weights.arrays}
        laid_out = {path_of(n) for n, s in shapes.items() if s is None or not is_vector(s)}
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


def ancestors(path: str) -> list[str]:
    """List the paths of the modules that contain `path`, from the root down."""
    keys = path.split(".") if path else []
    return [".".join(keys[:end]) for end in range(len(keys))]


def _leaves(tree: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    node = None if isinstance(tree, (Tensor, StoredArray, Unread)) else node_of(tree)
    content = tree if node is None or node.kind else node.content
    if (branches := children(content)) is None:
        yield keys, content
    for key, branch in branches or ():
        yield from _leaves(branch, (*keys, key))


def _is_tensor(leaf: Any) -> bool:
    if isinstance(leaf, Composite):
        return "shape" in leaf.content
    return isinstance(leaf, (StoredArray, Unread)) or has_shape_and_dtype(leaf)


def _unusable(name: str, reason: str) -> Tensor:
    return Tensor(name, "bool", (), partial(np.empty, (), bool), object(), unusable=reason)
