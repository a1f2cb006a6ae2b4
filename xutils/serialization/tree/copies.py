"""Copying a state to host memory."""

import copy
from pathlib import PurePath
from typing import Any, Literal

import numpy as np

from xutils._util import map_plain
from xutils.backend import Array, backend_for
from xutils.serialization.tree.structure import holder_of, is_array, node_of, plain_key, storage_of


def copy_state(state: Any, *, like: Literal["torch"] | None = None) -> Any:
    """Copy a state to host memory, so that further training does not change the copy.

    Args:
        state: A tree, or a model.
        like: With "torch", the copy has only tensors, plain containers and plain values.
            `torch.load` accepts those by default, so the copy can go into another tool's
            checkpoint, as in Lightning's `on_save_checkpoint`.

    Returns:
        The copy. torch tensors become CPU tensors, JAX arrays become NumPy arrays, and tied weights
        stay tied.

    >>> import numpy as np
    >>> state = {"weight": np.zeros(2)}
    >>> best = copy_state(state)
    >>> state["weight"] += 1
    >>> best
    {'weight': array([0., 0.])}
    """
    if like not in (None, "torch"):
        raise ValueError(f"like must be 'torch' or None, got {like!r}")
    copies: dict[object, tuple[Array, Array]] = {}

    def copied(value: Any) -> Any:
        if holder := holder_of(value):
            return map_plain(copied, holder.state())
        if node := node_of(value):
            content = map_plain(copied, node.content)
            return content if like and node.spec is None else node.rebuild(content)
        if not is_array(value):
            return str(value) if like and isinstance(value, PurePath) else copy.deepcopy(value)
        storage = storage_of(value)
        identity = storage.identity(value)
        if identity not in copies:  # keep the array alive, so that its identity is not reused
            copies[identity] = value, _as_tensor(value) if like else storage.host_copy(value)
        return copies[identity][1]

    result = map_plain(copied, state)
    return _with_plain_keys(result) if like else result


def _as_tensor(array: Array) -> Any:
    storage, torch_storage = storage_of(array), backend_for("torch").storage
    if storage is torch_storage:
        return storage.host_copy(array)
    if isinstance(array, np.generic):
        return array.item()
    return torch_storage.place(np.array(storage.read(array)), {}, None)


def _with_plain_keys(tree: Any) -> Any:
    if type(tree) is dict:
        return {plain_key(key): _with_plain_keys(value) for key, value in tree.items()}
    return type(tree)(map(_with_plain_keys, tree)) if type(tree) in (list, tuple) else tree
