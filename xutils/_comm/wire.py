"""Serializing trees without pickle: a JSON header for the structure, then the arrays' bytes."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._util import is_array
from xutils.backend import Buffer, arrays_for, backend_for


def to_bytes(tree: Any) -> Buffer:
    memory: list[Buffer] = []

    def outline(node: Any) -> Any:
        if is_array(node):
            array = on_host(node)
            memory.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            return ["array", backend_for(node).name, array.dtype.name, array.shape]
        if isinstance(node, Mapping):
            return ["dict", *[outline(item) for item in node.items()]]
        if isinstance(node, (list, tuple)):
            return ["list" if isinstance(node, list) else "tuple", *map(outline, node)]
        if node is None or isinstance(node, (str, int, float)):
            return node
        raise ValueError(
            f"cannot send a {type(node).__name__}: only arrays, numbers, strings and None, in "
            "dicts, lists and tuples"
        )

    text = json.dumps(outline(tree), separators=(",", ":")).encode()
    return np.concatenate([np.frombuffer(len(text).to_bytes(8) + text, np.uint8), *memory])


def from_bytes(buffer: Buffer, *, native: bool = False) -> Any:
    """Decode a tree. Arrays are views of `buffer`, or with `native`, of the sender's backend."""
    import ml_dtypes  # slow to import

    offset = 8 + int.from_bytes(buffer[:8].tobytes())

    def fill(node: Any) -> Any:
        nonlocal offset
        if not isinstance(node, list):
            return node
        kind, *content = node
        if kind != "array":
            return {"dict": dict, "list": list, "tuple": tuple}[kind](map(fill, content))
        backend, name, shape = content
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        start, offset = offset, offset + math.prod(shape) * dtype.itemsize
        array = buffer[start:offset].view(dtype).reshape(shape)
        return backend_for(backend).ops.asarray(array.copy()) if native else array

    return fill(json.loads(buffer[8:offset].tobytes()))


def on_host(leaf: Any) -> np.ndarray[Any, Any]:
    """Convert a number, or an array that is local to this process, to NumPy."""
    ops, like = arrays_for(leaf)
    if ops.is_traced(like):
        raise ValueError(
            "cannot send arrays from inside a compiled function: call this outside it. For a "
            "metric in shard_map or pmap, use sync(metric, state, axis_name=...)"
        )
    if backend_for(like).collectives.ranks_of(leaf):
        raise ValueError(
            "got an array that already spans the processes, so its values would be counted once "
            "for each process: pass only this process's shard"
        )
    array = ops.to_numpy(leaf)
    if array.dtype.kind in "OSUMm" or array.dtype.names:
        raise ValueError(f"expected arrays of numbers, or numbers, got {leaf!r:.60}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
