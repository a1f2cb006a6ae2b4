"""A tree as JSON that names its arrays. docs/file-format.md lists the forms."""

import base64
import enum
import json
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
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
    reading,
    to_json,
    write_container,
)
from xutils.serialization.location import Location
from xutils.serialization.tree.layers import layers_field, layers_in
from xutils.serialization.tree.structure import (
    describe,
    holder_of,
    is_array,
    node_of,
    placeholder_of,
    plain_key,
)

MAX_DEPTH = 64


class Draft:
    """A file in the making. It refers to the arrays, and reads them only as it is written.

    With `takes_shards`, arrays that are split among processes are left to the caller, in `sharded`.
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

    def repeats_the_file(self) -> bool:
        """Whether the file at `path` has the draft's tree already. It may read every array."""
        with reading(self.path, header_only=True) as reader, reader.parsing():
            tree, checksums = reader.fields["tree"], json.loads(reader.fields["arrays"])
        is_same = (checksums.get(name) == each.checksum() for name, each in self._entries.items())
        return tree == self._fields["tree"] and not self.sharded and all(is_same)

    def summary(self) -> Any:
        """Enough to tell which parts and arrays another process's draft has too. It reads all."""
        arrays = {n: f"{e.dtype} {e.shape} {e.checksum()}" for n, e in self._entries.items()}
        parts = {}
        for key, form in json.loads(self._fields["tree"])["dict"]:
            content = to_json([form, [arrays[name] for name in _array_names(form)]])
            parts[to_json(key)] = xxh3_128_hexdigest(content.encode())
        return {"arrays": arrays, "parts": parts}

    def drop_what_matches(self, own: Any, other: Any) -> list[Any]:
        """Given both summaries, keep the parts and arrays that differ. Give those parts' keys."""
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
            raise self._refusal(keys[:3], f"it is over {MAX_DEPTH} levels deep, or holds itself")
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
                raise self._refusal(keys, "two of its keys have the same value; rename one")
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
        if node and (not exact or _stands_for_its_value(value)):
            return self._encode(node.content, keys, exact)
        if is_array(value):
            return self._encode_array(value, keys)
        cure = (
            "pass the constructor plain values, or store the weights alone with save(path, model)"
            if exact
            else "use arrays and plain values, or give it state_dict and load_state_dict methods"
        )
        raise self._refusal(keys, f"its type, {type(value).__name__}, cannot be stored; {cure}")

    def _encode_model(self, model: Any, keys: KeyPath, layers: dict[str, Layer]) -> Any:
        self._layers |= layers
        self._in_a_model = True  # an Equinox model's parts are models too
        form = self._encode(model, keys, exact=False)
        self._in_a_model = False
        return form

    def _encode_key(self, key: Any, keys: KeyPath) -> Any:
        if type(key) is tuple:
            return {"tuple": [self._encode_key(part, keys) for part in key]}
        form = _scalar_form(key)
        if form is NotImplemented:
            raise self._refusal(keys, f"its key {key!r} is not a string, a number or a tuple")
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
                raise self._refusal(keys, str(error)) from error

        spec, name = guarded(backend.storage.spec), self._unused_name(keys)
        if backend.shards.is_split(array):
            self._forms[identity] = array, self._encode_sharded(array, spec, name, keys)
            return self._forms[identity][1]
        form = {"array": name, "backend": backend.name, **spec.traits}
        if spec.dtype == "complex128":  # which safetensors lacks
            form["pairs"] = True
            entry = Entry(
                DTYPES["F64"], (*spec.shape, 2), lambda: _as_pairs(guarded(backend.storage.read))
            )
        elif spec.dtype in CODES:
            entry = Entry(
                DTYPES[CODES[spec.dtype]], spec.shape, lambda: guarded(backend.storage.read)
            )
        else:
            raise self._refusal(keys, f"its dtype, {spec.dtype}, cannot be stored; convert it")
        self._entries[name] = entry
        self._forms[identity] = array, form  # alive, it keeps its identity
        return form

    def _encode_sharded(self, array: Array, spec: ArraySpec, name: str, keys: KeyPath) -> Any:
        if not self._takes_shards:
            cure = "save it with a Checkpointer that is not local, on all of them"
            raise self._refusal(keys, f"it is sharded across processes; {cure}")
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
        """For other tools, the name that a torch state dict would use."""
        name = ".".join(map(str, keys)).encode(errors="replace").decode() or "array"
        while name in self._entries or name == "__metadata__":
            name += "_"
        return name

    def _refusal(self, keys: KeyPath, cause: str) -> CheckpointError:
        return CheckpointError(f"cannot save {describe(keys)} to {self.path}: {cause}")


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


def _stands_for_its_value(value: Any) -> bool:
    """As NumPy's strings do. An enum's member does not: code asks for it with `is`."""
    return isinstance(value, (str, bytes, int, float)) and not isinstance(value, enum.Enum)


def _array_names(form: Any) -> list[str]:
    def is_leaf(node: Any) -> bool:
        return isinstance(node, dict) and ("array" in node or "placeholder" in node)

    return [
        leaf["array"] for leaf in tree_leaves(form, is_leaf) if is_leaf(leaf) and "array" in leaf
    ]


def _as_pairs(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.astype(np.complex128, copy=False)[..., None].view(np.float64)
