"""The storage interface: what a framework's objects hold, and how its arrays are stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from xutils.backend.arrays import Array
from xutils.backend.kernels import Kernels


class Holder:
    """Reads an object's state and loads it in place, by default with `load_state_dict`."""

    fixed = False
    """Whether a loaded state must match the current keys and shapes. A match then always loads."""

    overwrites = True
    """Whether `load` may write into the arrays that `state` returned."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def state(self) -> Any:
        """The current state as a tree, which may share memory with the owner."""
        return self.owner.state_dict()

    def load(self, state: Any) -> None:
        self.owner.load_state_dict(state)

    def unwrapped(self) -> Any:
        """The owner without the wrappers that compile or distribute it."""
        return self.owner

    def renamed(self, state: Any) -> Any:
        """Rename the keys of a state that the framework saved to the keys that `state` uses."""
        return state

    def template(self, saved: Any) -> Any:
        """The tree that `saved` must match, and whose devices the loaded arrays go to."""
        return self.state()

    def objections(self, state: Any) -> list[str]:
        """The reasons why `state` does not fit the owner, for errors that `load` would miss."""
        return []


class StateDictHolder(Holder):
    """Holds any object that has `state_dict` and `load_state_dict`."""


@dataclass(frozen=True)
class Node:
    """A container that is saved as plain `content`, and rebuilt from that content."""

    content: Any
    rebuild: Callable[[Any], Any]
    fixed: bool = True
    """Whether `rebuild` needs exactly the keys of `content`."""
    kind: str | None = None
    """The name under which `assemble` can build the container without a template, if it can."""
    spec: "ArraySpec | None" = None
    """The array that the container represents, if the shapes of its content may vary."""


@dataclass(frozen=True, eq=False)
class Composite:
    """The saved content of a `Node` that has a `kind`."""

    kind: str
    content: Any


@dataclass(frozen=True)
class Placeholder:
    """Stands for a framework's value, such as a dtype, that can be recreated from `detail`."""

    kind: str
    detail: Any


@dataclass(frozen=True)
class ArraySpec:
    """The dtype, shape and other metadata of a stored array."""

    dtype: str
    shape: tuple[int, ...]
    traits: dict[str, Any] = field(default_factory=dict)
    """Further JSON values that the backend needs to recreate the array."""

    def __str__(self) -> str:
        return f"{self.traits.get('key', self.dtype)} {self.shape}"


@dataclass(frozen=True, eq=False)
class Unread:
    """An array in a framework's own file format, which is read only on demand."""

    spec: ArraySpec
    read: Callable[[], np.ndarray[Any, Any]]


class ImmutableModels(Protocol):
    """The operations that `capture_init` and `save_model` need for immutable models.

    A `saved` argument is a model, or the pair of a model and its state.
    """

    def keep_call(self, model: Any, init: Callable[..., None], args: Any, kwargs: Any) -> None:
        """Record the arguments of `init` on `model` and its copies, unless a subclass did so."""

    def kept_call(self, model: Any) -> tuple[Any, Any] | None:
        """The `(args, kwargs)` that `keep_call` recorded, or None."""

    def with_state(self, model: Any) -> tuple[Any, Any]:
        """Split a new model into the pair of the model and its separate state."""

    def difference(self, saved: Any, build: Callable[[], Any]) -> str | None:
        """Why `saved` cannot be loaded into the result of `build`, or None if it can."""

    def overridden(self, saved: Any, new: Any, build_old: Callable[[], Any]) -> Any:
        """Copy into `saved` the settings in which `new` differs from the result of `build_old`."""


class ObjectStorage:
    """How one library's objects are stored. Each method returns None for other values."""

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
        """Rebuild a value from the kind and the content of its `Node`."""
        return None

    def immutable_models(self, model: Any) -> "ImmutableModels | None":
        """The helper that rebuilds `model`, if the model is an immutable tree with no `Holder`."""
        return None


class Storage(ObjectStorage):
    """How one framework stores its arrays, and its objects other than models."""

    def __init__(self, ops: Kernels) -> None:
        self.ops = ops

    def spec(self, array: Array) -> ArraySpec:
        """The dtype and shape that `read` will return, found without reading the values."""
        return ArraySpec(array.dtype.name, tuple(array.shape))

    def read(self, array: Array) -> np.ndarray[Any, Any]:
        """The values to store, in NumPy. They may share memory with `array`."""
        return self.ops.to_numpy(array)

    def host_copy(self, array: Array) -> Array:
        """A copy in host memory that later changes to `array` do not affect."""
        return np.array(self.read(array))

    def place(self, values: Array, traits: dict[str, Any], like: Array) -> Array:
        """Convert a result of `read` or `host_copy` to an array on the device of `like`.

        The result may share memory with `values`. Values that the backend cannot represent exactly
        are returned unchanged.
        """
        return values

    def identity(self, array: Array) -> object:
        """A hashable value that tied arrays share, for as long as they are alive."""
        return id(array)

    def read_native(self, path: Path, trusted: bool = False) -> Any:
        """Read a tree that was saved in the framework's own format.

        Unless `trusted` is set, a file is refused if reading it could run code.
        """
        raise NotImplementedError
