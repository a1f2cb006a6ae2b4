"""The storage interface: what a framework's objects hold, and how its arrays are stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from xutils.backend.arrays import Array
from xutils.backend.kernels import Kernels


class Holder:
    """An object whose state is loaded in place, by default through its `load_state_dict`."""

    fixed = False
    """Whether a state must have the keys and shapes of the present one. If so, it will load."""

    overwrites = True
    """Whether `load` may write into the arrays that `state` gave."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def state(self) -> Any:
        """The present state as a tree, which may share memory with the owner."""
        return self.owner.state_dict()

    def load(self, state: Any) -> None:
        self.owner.load_state_dict(state)

    def unwrapped(self) -> Any:
        """The owner without the wrappers that compile or distribute it."""
        return self.owner

    def renamed(self, state: Any) -> Any:
        """A state that the framework itself gave, under the keys that `state` uses."""
        return state

    def template(self, saved: Any) -> Any:
        """What the `saved` state is fitted to, and takes its devices from."""
        return self.state()

    def objections(self, state: Any) -> list[str]:
        """Why `state` is wrong for the owner, where `load` would not notice."""
        return []


class StateDictHolder(Holder):
    """Holds any object that has `state_dict` and `load_state_dict`."""


@dataclass(frozen=True)
class Node:
    """A container that is saved as plain `content`, and made anew from it."""

    content: Any
    rebuild: Callable[[Any], Any]
    fixed: bool = True
    """Whether `rebuild` needs the keys that `content` has."""
    kind: str | None = None
    """The name by which `assemble` makes it without a template, if that can be done."""
    spec: "ArraySpec | None" = None
    """The array that it stands for, if its content's own shapes may change."""


@dataclass(frozen=True, eq=False)
class Composite:
    """The saved content of a `Node` that has a `kind`."""

    kind: str
    content: Any


@dataclass(frozen=True)
class Placeholder:
    """Stands for a framework's value, such as a dtype, that `detail` is enough to make again."""

    kind: str
    detail: Any


@dataclass(frozen=True)
class ArraySpec:
    """An array as it is stored."""

    dtype: str
    shape: tuple[int, ...]
    traits: dict[str, Any] = field(default_factory=dict)
    """What its backend needs besides to make the same array again, as JSON values."""

    def __str__(self) -> str:
        return f"{self.traits.get('key', self.dtype)} {self.shape}"


@dataclass(frozen=True, eq=False)
class Unread:
    """An array that is still in a framework's own file."""

    spec: ArraySpec
    read: Callable[[], np.ndarray[Any, Any]]


class ImmutableModels(Protocol):
    """What `capture_init` and `save_model` need for models that are made anew by every change.

    Where a method takes `saved`, that is a model, or the pair of a model and its state.
    """

    def keep_call(self, model: Any, init: Callable[..., None], args: Any, kwargs: Any) -> None:
        """Note the arguments of `init` on `model`, unless a subclass has, for all its copies."""

    def kept_call(self, model: Any) -> tuple[Any, Any] | None:
        """Those `(args, kwargs)`."""

    def with_state(self, model: Any) -> tuple[Any, Any]:
        """A new model as the pair of itself and the state that it keeps beside itself."""

    def difference(self, saved: Any, build: Callable[[], Any]) -> str | None:
        """Why `saved` could not be loaded into what `build` gives, if so."""

    def overridden(self, saved: Any, new: Any, build_old: Callable[[], Any]) -> Any:
        """`saved` with the settings in which `new` differs from what `build_old` gives."""


class ObjectStorage:
    """How one library's objects are stored. Each method gives None for what is not its own."""

    def holder(self, value: Any) -> Holder | None:
        return None

    def node(self, value: Any) -> Node | None:
        return None

    def placeholder(self, value: Any) -> Placeholder | None:
        return None

    def fill(self, placeholder: Placeholder) -> Any:
        """The value that `placeholder` stands for."""
        return None

    def assemble(self, composite: Composite) -> Any:
        """The value whose `Node` had that kind and content."""
        return None

    def immutable_models(self, model: Any) -> "ImmutableModels | None":
        """How `model` is built again, if it is a model that is a tree and has no `Holder`."""
        return None


class Storage(ObjectStorage):
    """How one framework's arrays are stored, and its objects other than models."""

    def __init__(self, ops: Kernels) -> None:
        self.ops = ops

    def spec(self, array: Array) -> ArraySpec:
        """The dtype and shape that `read` will give, without reading."""
        return ArraySpec(array.dtype.name, tuple(array.shape))

    def read(self, array: Array) -> np.ndarray[Any, Any]:
        """The values to store. May share memory with `array`."""
        return self.ops.to_numpy(array)

    def host_copy(self, array: Array) -> Array:
        """A copy in the host's memory that nothing done to `array` can change."""
        return np.array(self.read(array))

    def place(self, values: Array, traits: dict[str, Any], like: Array) -> Array:
        """This backend's array on the device of `like`, from what `read` or `host_copy` gave.

        It may take over the memory. What the backend cannot hold exactly is returned as it is.
        """
        return values

    def identity(self, array: Array) -> object:
        """A hashable value that tied arrays share, for as long as they are alive."""
        return id(array)

    def read_native(self, path: Path, trusted: bool = False) -> Any:
        """The tree that the framework's own saver wrote.

        A file that the framework cannot keep from running code is refused, unless it is `trusted`.
        """
        raise NotImplementedError
