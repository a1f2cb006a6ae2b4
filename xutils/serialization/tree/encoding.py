"""Encoding a tree as JSON that names its arrays, as docs/contributing/file-format.md says."""

import base64
import enum
import json
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from xutils._util import KeyPath, tree_leaves
from xutils.backend import Array, ArraySpec, Layer, backend_for
from xutils.serialization.format import (
    CODES,
    DTYPES,
    CheckpointError,
    Entry,
    open_reader,
    to_json,
    write_container,
)
from xutils.serialization.location import Location
from xutils.serialization.tree.layers import layers_field, layers_in
from xutils.serialization.tree.structure import (
    format_path,
    holder_of,
    is_array,
    node_of,
    placeholder_of,
    plain_key,
)

MAX_DEPTH = 64


class Draft:
    """A file that is about to be written. It references the arrays, and reads them in `write`.

    With `takes_shards`, arrays that are sharded across processes are collected in `sharded`, for
    the caller to write.
    """

    def __init__(self, path: Location, *, takes_shards: bool = False) -> None:
        self.path, self._takes_shards = path, takes_shards
        self.sharded: dict[str, dict[str, Array]] = {}
        self._fields: dict[str, str] = {}
        self._entries: dict[str, Entry] = {}
        self._forms: dict[object, Any] = {}
        self._layers: dict[str, Layer] = {}
        self._in_a_model = False
        self._version = 1

    def add(self, field: str, tree: Any, *, exact: bool = False) -> None:
        """Store `tree` as `field`. With `exact`, refuse what would need a template to load."""
        self._fields[field] = to_json(self._encode(tree, (), exact))
        if field == "tree" and self._layers:
            self._fields["layers"] = layers_field(self._layers)

    def snapshot(self) -> None:
        """Copy the arrays, so that they may change before `write` is done."""
        for name, entry in self._entries.items():
            self._entries[name] = replace(entry, read=np.array(entry.read()).view)

    def write(self) -> None:
        write_container(self.path, self._entries, self._fields, self._version)

    def matches_existing_file(self) -> bool:
        """Whether the file at `path` already holds this tree. This may read every array."""
        with open_reader(self.path, header_only=True) as reader, reader.parsing():
            tree, checksums = reader.fields["tree"], json.loads(reader.fields["arrays"])
        is_same = (checksums.get(name) == each.checksum() for name, each in self._entries.items())
        return tree == self._fields["tree"] and not self.sharded and all(is_same)

    def summary(self) -> Any:
        """Hash each array and top-level part, to compare with another process's draft."""
        arrays = {n: f"{e.dtype} {e.shape} {e.checksum()}" for n, e in self._entries.items()}
        parts = {}
        for key, form in json.loads(self._fields["tree"])["dict"]:
            content = to_json([form, [arrays[name] for name in _array_names(form)]])
            parts[to_json(key)] = xxh3_128_hexdigest(content.encode())
        return {"arrays": arrays, "parts": parts}

    def keep_differences(self, own: Any, other: Any) -> list[Any]:
        """Keep only the parts and arrays whose summaries differ, and return those parts' keys."""
        differ = {key for key, digest in own["parts"].items() if other["parts"].get(key) != digest}
        pairs = json.loads(self._fields["tree"])["dict"]
        pairs = [pair for pair in pairs if to_json(pair[0]) in differ]
        self._fields = {"tree": to_json({"dict": pairs})}
        self._entries = {
            name: self._entries[name]
            for name in _array_names(pairs)
            if own["arrays"][name] != other["arrays"].get(name)
        }
        return [key for key, _ in pairs if not isinstance(key, dict)]

    def _encode(self, value: Any, keys: KeyPath, exact: bool) -> Any:
        if len(keys) > MAX_DEPTH:
            raise self._error(keys[:3], f"it is over {MAX_DEPTH} levels deep, or contains itself")
        if (form := _scalar_form(value)) is not NotImplemented:
            return form
        if type(value) in (list, tuple, set):
            items = [self._encode(item, (*keys, i), exact) for i, item in enumerate(value)]
            return items if type(value) is list else {type(value).__name__: items}
        if type(value) in (dict, OrderedDict):
            pairs = [
                [self._encode_key(plain_key(key), keys), self._encode(item, (*keys, key), exact)]
                for key, item in value.items()
            ]
            if len(set(map(plain_key, value))) < len(value):
                raise self._error(keys, "two of its keys have the same value; rename one")
            return {"dict": pairs}
        if placeholder := placeholder_of(value):
            return {"placeholder": placeholder.kind, "detail": placeholder.detail}
        if not exact and not self._in_a_model and (layers := layers_in(value, keys)):
            return self._encode_model(value, keys, layers)
        if not exact and (holder := holder_of(value)):
            return self._encode(holder.state(), keys, exact)
        node = node_of(value)
        if node and node.kind:
            self._version = 2
            return {"composite": node.kind, "content": self._encode(node.content, keys, exact)}
        if node and (not exact or _is_like_built_in(value)):
            return self._encode(node.content, keys, exact)
        if is_array(value):
            return self._encode_array(value, keys)
        cure = (
            "pass the constructor plain values, or store the weights alone with save(path, model)"
            if exact
            else "use arrays and plain values, or give it state_dict and load_state_dict methods"
        )
        raise self._error(keys, f"its type, {type(value).__name__}, cannot be stored; {cure}")

    def _encode_model(self, model: Any, keys: KeyPath, layers: dict[str, Layer]) -> Any:
        self._layers |= layers
        self._in_a_model = True  # an Equinox model's submodules are models too
        form = self._encode(model, keys, exact=False)
        self._in_a_model = False
        return form

    def _encode_key(self, key: Any, keys: KeyPath) -> Any:
        if type(key) is tuple:
            return {"tuple": [self._encode_key(part, keys) for part in key]}
        form = _scalar_form(key)
        if form is NotImplemented:
            raise self._error(keys, f"its key {key!r} is not a string, a number or a tuple")
        return form

    def _encode_array(self, array: Array, keys: KeyPath) -> Any:
        backend = backend_for(array)
        identity = backend.storage.identity(array)
        if identity in self._forms:
            return self._forms[identity][1]

        def guarded(function: Callable[[Array], Any]) -> Any:
            try:
                return function(array)
            except (TypeError, RuntimeError) as error:  # deleted or traced, for example
                raise self._error(keys, str(error)) from error

        spec, name = guarded(backend.storage.spec), self._unused_name(keys)
        if backend.shards.is_split(array):
            self._forms[identity] = array, self._encode_sharded(array, spec, name, keys)
            return self._forms[identity][1]
        form = {"array": name, "backend": backend.name, **spec.traits}
        read = partial(guarded, backend.storage.read)
        if spec.dtype == "complex128":  # safetensors has no such dtype
            form["pairs"] = True
            self._entries[name] = Entry(DTYPES["F64"], (*spec.shape, 2), lambda: _as_pairs(read()))
        elif spec.dtype in CODES:
            self._entries[name] = Entry(DTYPES[CODES[spec.dtype]], spec.shape, read)
        else:
            raise self._error(keys, f"its dtype, {spec.dtype}, cannot be stored; convert it")
        self._forms[identity] = array, form  # keep the array alive, so its identity is not reused
        return form

    def _encode_sharded(self, array: Array, spec: ArraySpec, name: str, keys: KeyPath) -> Any:
        if not self._takes_shards:
            cure = "save it with a Checkpointer that is not local, from every process"
            raise self._error(keys, f"it is sharded across processes; {cure}")
        backend = backend_for(array)
        arrays = self.sharded.setdefault(backend.name, {})
        # The stages of a pipeline may use one name for different arrays.
        if first_rank := backend.collectives.ranks_of(array)[0]:
            name = f"{name}@{first_rank}"
        while name in arrays:
            name += "_"
        arrays[name] = array
        layout = {"dtype": spec.dtype, "shape": spec.shape}
        return {"sharded": name, "backend": backend.name, **layout, **spec.traits}

    def _unused_name(self, keys: KeyPath) -> str:
        """Name an array as a torch state dict would, so that other tools can find it."""
        name = ".".join(map(str, keys)).encode(errors="replace").decode() or "array"
        while name in self._entries or name == "__metadata__":
            name += "_"
        return name

    def _error(self, keys: KeyPath, cause: str) -> CheckpointError:
        return CheckpointError(f"cannot save {format_path(keys)} to {self.path}: {cause}")


def _scalar_form(value: Any) -> Any:
    kind = type(value)
    if kind is int and abs(value) > 2**53:  # other readers of JSON would round it
        return {"int": hex(value)}
    if kind is float and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is complex:
        return {"complex": [_scalar_form(value.real), _scalar_form(value.imag)]}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    return {"path": value.as_posix()} if isinstance(value, PurePath) else NotImplemented


def _is_like_built_in(value: Any) -> bool:
    """Whether `value` can be replaced by its built-in value, as a NumPy string can.

    An enum member cannot, because code compares it with `is`.
    """
    return isinstance(value, (str, bytes, int, float)) and not isinstance(value, enum.Enum)


def _array_names(form: Any) -> list[str]:
    def is_leaf(node: Any) -> bool:
        return isinstance(node, dict) and ("array" in node or "placeholder" in node)

    leaves = filter(is_leaf, tree_leaves(form, is_leaf))
    return [leaf["array"] for leaf in leaves if "array" in leaf]


def _as_pairs(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.astype(np.complex128, copy=False)[..., None].view(np.float64)
