"""What a value in a tree is: a plain value, an array, a container, or an object with state."""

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


class Accessors(Holder):
    """An object with a getter and a setter, as random number generators have."""

    def __init__(self, get: Callable[[], Any], put: Callable[[Any], Any]) -> None:
        self._get, self._put = get, put

    def state(self) -> Any:
        return self._get()

    def load(self, state: Any) -> None:
        self._put(state)


def is_array(value: Any) -> bool:
    """Unlike an array, a class or an NNX variable only passes on a shape and a dtype."""
    return has_shape_and_dtype(value) and not isinstance(value, type) and node_of(value) is None


def holder_of(value: Any) -> Holder | None:
    if type(value) in SCALARS or type(value) in CONTAINERS or isinstance(value, type):
        return None
    if holder := _first_answer(lambda storage: storage.holder(value)):
        return holder
    if _has_methods(value, "state_dict", "load_state_dict"):
        return StateDictHolder(value)
    if _has_methods(value, "get_state", "set_state"):
        return Accessors(value.get_state, value.set_state)
    if value is random or isinstance(value, random.Random):
        return Accessors(value.getstate, value.setstate)
    return None


def node_of(value: Any) -> Node | None:
    """Any container other than a plain dict, list or tuple."""
    if type(value) in SCALARS or type(value) in CONTAINERS or isinstance(value, type):
        return None
    if isinstance(value, dict):
        return Node(dict(value), lambda new: refill(copy.copy(value), new), fixed=False)
    if isinstance(value, (list, deque)):
        return Node(list(value), lambda new: refill(copy.copy(value), new), fixed=False)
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
    """Give a mutable container the content of `new`, and say whether `old` is one."""
    if new is old or type(new) is not type(old):
        return False
    if isinstance(old, (dict, list, deque, set)):
        refill(old, new)
    elif isinstance(old, tuple(NAMESPACES.values())):
        refill(vars(old), vars(new))
    elif dataclasses.is_dataclass(old) and _takes_assignments(old):
        refill(old, {field.name: getattr(new, field.name) for field in dataclasses.fields(old)})
    else:
        return False
    return True


def _takes_assignments(instance: Any) -> bool:
    """Equinox's modules, for one, are frozen without telling `dataclasses`."""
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


def filled(placeholder: Placeholder) -> Any:
    """What `placeholder` stands for, or itself where its framework is not imported."""
    try:
        value = _first_answer(lambda storage: storage.fill(placeholder))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"cannot make the saved {placeholder}: {error!r}") from error
    return placeholder if value is None else value


def assembled(kind: str, content: Any) -> Any:
    """The value that had this `content`, or the content where its framework is not imported."""
    composite = Composite(kind, content)
    try:
        value = namespace_of(composite) or _first_answer(lambda each: each.assemble(composite))
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"cannot make the saved {kind}: {error!r}") from error
    return content if value is None else value


def plain_key(key: Any) -> Any:
    """A dict's key as it is stored."""
    if type(key) is tuple:
        return tuple(map(plain_key, key))
    if isinstance(key, np.generic):
        return key.item()
    return plain_key(node.content) if type(key) not in SCALARS and (node := node_of(key)) else key


def model_and_variables(model: Any, variables: Any) -> tuple[Any, Any]:
    """An Equinox model and its state may come as a pair."""
    is_pair = type(model) is tuple and len(model) == 2 and variables is None
    if is_pair and any(adapter.is_state(model[1]) for adapter in imported_adapters()):
        return model[0], model[1]
    return model, variables


def storage_of(value: Array) -> Storage:
    return backend_for(value).storage


def plain(tree: Any) -> Any:
    """`tree` in plain containers alone, with each object replaced by its state."""

    def lowered(value: Any) -> Any:
        if holder := holder_of(value):
            return plain(holder.state())
        if node := node_of(value):
            return Composite(node.kind, plain(node.content)) if node.kind else plain(node.content)
        return value

    return map_plain(lowered, tree)


def describe(keys: KeyPath) -> str:
    return "/".join(map(str, keys)) or "the root"


def _has_methods(value: Any, *names: str) -> bool:
    return all(callable(getattr(value, name, None)) for name in names)


def _first_answer(ask: Callable[[ObjectStorage], Answer | None]) -> Answer | None:
    answers = map(
        ask, [*imported_adapters(), *[backend.storage for backend in imported_backends()]]
    )
    return next((answer for answer in answers if answer is not None), None)
