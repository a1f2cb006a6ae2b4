"""Classifying a tree's values: plain values, arrays, containers, and objects with state."""

import array
import copy
import dataclasses
import random
from collections import deque
from collections.abc import Callable, Mapping, MutableSequence
from typing import Any, TypeVar

import numpy as np

from xutils._util import KeyPath, map_plain
from xutils._util import is_array as has_shape_and_dtype
from xutils.backend import (
    Array,
    Composite,
    Holder,
    Node,
    ObjectStorage,
    Placeholder,
    StateDictHolder,
    Storage,
    backend_for,
    imported_adapters,
    imported_backends,
)
from xutils.serialization.format import CheckpointError
from xutils.serialization.tree.settings import NAMESPACES, namespace_of, settings_node

Answer = TypeVar("Answer")

SCALARS = (type(None), bool, int, float, str)
CONTAINERS = (dict, list, tuple)


class AccessorHolder(Holder):
    """Holds an object whose state has a getter and a setter, such as a random generator."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], Any]) -> None:
        self._get, self._put = get, put

    def state(self) -> Any:
        return self._get()

    def load(self, state: Any) -> None:
        self._put(state)


def is_array(value: Any) -> bool:
    """Whether `value` is an array. Classes and NNX variables only forward a shape and dtype."""
    return has_shape_and_dtype(value) and not isinstance(value, type) and node_of(value) is None


def holder_of(value: Any) -> Holder | None:
    if type(value) in SCALARS or type(value) in CONTAINERS or isinstance(value, type):
        return None
    if holder := _first_answer(lambda storage: storage.holder(value)):
        return holder
    if _has_methods(value, "state_dict", "load_state_dict"):
        return StateDictHolder(value)
    if _has_methods(value, "get_state", "set_state"):
        return AccessorHolder(value.get_state, value.set_state)
    if value is random or isinstance(value, random.Random):
        return AccessorHolder(value.getstate, value.setstate)
    return None


def node_of(value: Any) -> Node | None:
    """Return a `Node` if `value` is a container other than a plain dict, list or tuple."""
    if type(value) in SCALARS or type(value) in CONTAINERS or isinstance(value, type):
        return None
    if isinstance(value, (dict, list, deque)):
        content = dict(value) if isinstance(value, dict) else list(value)
        return Node(content, lambda new: refill(copy.copy(value), new), fixed=False)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = dict(zip(value._fields, value, strict=True))
        return Node(fields, lambda new: type(value)(**new))
    if node := settings_node(value) or _first_answer(lambda storage: storage.node(value)):
        return node
    if dataclasses.is_dataclass(value) and not isinstance(value, (Composite, Placeholder)):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return Node(fields, lambda new: refill(copy.copy(value), new))
    if isinstance(value, Mapping):
        return Node(dict(value), type(value), fixed=False)
    if isinstance(value, MutableSequence) and not isinstance(value, (bytearray, array.array)):
        return Node(list(value), type(value), fixed=False)
    return None


def refill(container: Any, content: Any) -> Any:
    """Make a dict, set, list, deque or dataclass hold `content`, in place."""
    if isinstance(container, (list, deque)):
        container.clear()
        container.extend(content)
    elif isinstance(container, (dict, set)):
        container.clear()
        container.update(content)
    else:
        for name, value in content.items():
            object.__setattr__(container, name, value)
    return container


def load_in_place(old: Any, new: Any) -> bool:
    """Fill `old` with the content of `new` if it is a mutable container. Return whether it was."""
    if new is old or type(new) is not type(old):
        return False
    if isinstance(old, (dict, list, deque, set)):
        refill(old, new)
    elif isinstance(old, tuple(NAMESPACES.values())):
        refill(vars(old), vars(new))
    elif dataclasses.is_dataclass(old) and _is_mutable(old):
        refill(old, {field.name: getattr(new, field.name) for field in dataclasses.fields(old)})
    else:
        return False
    return True


def _is_mutable(instance: Any) -> bool:
    """Test by assigning: Equinox modules, for example, are frozen without `frozen=True`."""
    try:
        for field in dataclasses.fields(instance):
            setattr(instance, field.name, getattr(instance, field.name))
    except (AttributeError, TypeError):
        return False
    return True


def placeholder_of(value: Any) -> Placeholder | None:
    if isinstance(value, Placeholder):
        return value
    return _first_answer(lambda storage: storage.placeholder(value))


def resolve_placeholder(placeholder: Placeholder) -> Any:
    """Rebuild the value of a placeholder, or return it as it is if its framework is not loaded."""
    try:
        value = _first_answer(lambda storage: storage.fill(placeholder))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"cannot make the saved {placeholder}: {error!r}") from error
    return placeholder if value is None else value


def assemble_composite(kind: str, content: Any) -> Any:
    """Rebuild a value from its `content`. If its framework is not imported, return `content`."""
    composite = Composite(kind, content)
    try:
        value = namespace_of(composite) or _first_answer(lambda each: each.assemble(composite))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"cannot make the saved {kind}: {error!r}") from error
    return content if value is None else value


def plain_key(key: Any) -> Any:
    """Convert a dict key to the form in which it is stored."""
    if type(key) is tuple:
        return tuple(map(plain_key, key))
    if isinstance(key, np.generic):
        return key.item()
    return plain_key(node.content) if type(key) not in SCALARS and (node := node_of(key)) else key


def model_and_variables(model: Any, variables: Any) -> tuple[Any, Any]:
    """Unpack an Equinox pair `(model, state)`. Other arguments are returned unchanged."""
    is_pair = type(model) is tuple and len(model) == 2 and variables is None
    if is_pair and any(adapter.is_state(model[1]) for adapter in imported_adapters()):
        return model[0], model[1]
    return model, variables


def storage_of(value: Array) -> Storage:
    return backend_for(value).storage


def to_plain(tree: Any) -> Any:
    """Convert `tree` to plain containers, with each object replaced by its state."""

    def lowered(value: Any) -> Any:
        if holder := holder_of(value):
            return to_plain(holder.state())
        if node := node_of(value):
            content = to_plain(node.content)
            return Composite(node.kind, content) if node.kind else content
        return value

    return map_plain(lowered, tree)


def format_path(keys: KeyPath) -> str:
    return "/".join(map(str, keys)) or "the root"


def _has_methods(value: Any, *names: str) -> bool:
    return all(callable(getattr(value, name, None)) for name in names)


def _first_answer(ask: Callable[[ObjectStorage], Answer | None]) -> Answer | None:
    storages = [*imported_adapters(), *[backend.storage for backend in imported_backends()]]
    return next((answer for answer in map(ask, storages) if answer is not None), None)
