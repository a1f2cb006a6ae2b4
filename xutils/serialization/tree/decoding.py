"""Decoding a tree from the JSON in a header. docs/contributing/file-format.md lists the forms."""

import base64
import copy
import json
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from xutils._util import tree_leaves
from xutils.backend import Array, ArraySpec, Composite, Placeholder
from xutils.serialization.format import CheckpointError, Reader
from xutils.serialization.tree.encoding import MAX_DEPTH


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array that is still in its file. Tied arrays are one object."""

    name: str
    spec: ArraySpec
    backend: str
    read: Callable[[], np.ndarray[Any, Any]]
    is_sharded: bool = False
    """Whether the framework stored it beside the file. A Checkpointer reads it into `loaded`."""
    loaded: list[Array] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    def take(self) -> Array:
        """Return the loaded sharded array on the first call, and a copy on each later call."""
        first, *taken = self.loaded
        self.loaded.append(copy.deepcopy(first) if taken else first)
        return self.loaded[-1]


def decode(reader: Reader, field: str, base: Reader | None = None) -> Any:
    """Decode the tree in `field` into plain containers, with a `StoredArray` for each array.

    An array that the file lacks is looked up in `base`.
    """
    arrays: dict[str, StoredArray] = {}
    sharded: dict[str, StoredArray] = {}

    def value_of(form: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise reader.damaged(f"its tree is over {MAX_DEPTH} levels deep")
        match form:
            case None | bool() | int() | float() | str():
                return form
            case list():
                return [value_of(item, depth + 1) for item in form]
            case {"dict": list(pairs)}:
                return {value_of(key, 0): value_of(item, depth + 1) for key, item in pairs}
            case {"array": str(name), "backend": str(backend), **traits}:
                source = reader if base is None or name in reader.entries else base
                return arrays.setdefault(name, _stored(source, name, backend, traits))
            case {"sharded": str(name), "backend": str(backend), **traits}:
                return sharded.setdefault(name, _sharded(reader, name, backend, traits))
            case {"tuple": list(items)}:
                return tuple(value_of(items, depth))
            case {"set": list(items)}:
                return set(value_of(items, depth))
            case {"int": str(text)}:
                return int(text, 16)
            case {"float": str(text)}:
                return float(text)
            case {"complex": [real, imaginary]}:
                return complex(value_of(real, depth), value_of(imaginary, depth))
            case {"bytes": str(text)}:
                return base64.b64decode(text)
            case {"path": str(text)}:
                return Path(text)
            case {"placeholder": str(kind), "detail": detail}:
                return Placeholder(kind, detail)
            case {"composite": str(kind), "content": {"dict": _} as content}:
                return Composite(kind, value_of(content, depth))
        raise ValueError(f"unknown form {form}")

    with reader.parsing():
        return value_of(json.loads(reader.fields[field]), 0)


def decode_tree(
    reader: Reader, parts: Container[Any] | None = None, base: Reader | None = None
) -> Any:
    """Decode the file's main tree, or only its `parts`, and start reading the arrays."""
    tree = lazy_tree(reader, base)
    if parts is not None:
        with reader.parsing():
            tree = {name: part for name, part in tree.items() if name in parts}
    names = [x.name for x in tree_leaves(tree) if isinstance(x, StoredArray) and not x.is_sharded]
    reader.read_ahead(name for name in names if name in reader.entries)
    return tree


def lazy_tree(reader: Reader, base: Reader | None = None) -> Any:
    """Decode the main tree without reading any array. Another tool's file gives a flat dict."""
    if reader.fields:
        return decode(reader, "tree", base)
    return {name: _stored(reader, name, "numpy", {}) for name in reader.entries}


def _stored(reader: Reader, name: str, backend: str, traits: dict[Any, Any]) -> StoredArray:
    entry = reader.entries[name]
    if traits.pop("pairs", False):
        spec = ArraySpec("complex128", entry.shape[:-1], traits)
        return StoredArray(name, spec, backend, lambda: entry.read().view(np.complex128)[..., 0])
    return StoredArray(name, ArraySpec(entry.dtype.name, entry.shape, traits), backend, entry.read)


def _sharded(reader: Reader, name: str, backend: str, traits: dict[Any, Any]) -> StoredArray:
    def refuse() -> Any:
        raise CheckpointError(f"{reader.path} has sharded arrays: restore it with a Checkpointer")

    spec = ArraySpec(traits.pop("dtype"), tuple(traits.pop("shape")), traits)
    return StoredArray(name, spec, backend, refuse, is_sharded=True)
