"""The state of NNX objects, JAX's own containers, and typed keys."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util

from xutils._tree import is_array
from xutils.backend.arrays import Array
from xutils.backend.states import ArraySpec, Holder, Node, Placeholder, States, map_plain
from xutils_jax.arrays import ARRAYS
from xutils_jax.meshes import from_host


class NNXHolder(Holder):
    """A module, an optimizer or `Rngs`: its variables' values, nested as its attributes are."""

    fixed = True
    overwrites = False

    def state(self) -> Any:
        flat = nnx.to_flat_state(nnx.state(self.owner))
        return traverse_util.unflatten_dict({path: _raw(value) for path, value in flat})

    def load(self, state: Any) -> None:
        variables = {}
        for path, old in nnx.to_flat_state(nnx.state(self.owner)):
            new = functools.reduce(operator.getitem, path, state)
            if isinstance(old, nnx.Variable):
                variables[path] = new
            else:
                _with_bare_value(self.owner, path, new)
        nnx.update(self.owner, traverse_util.unflatten_dict(variables))


class InitRecord(Sequence[Any]):
    """`(args, kwargs)` as a static attribute, which jit hashes. NNX would look into a tuple.

    Arrays and modules count by their type alone: what a model keeps of them is in its state.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        def summary(value: Any) -> Any:
            return type(value) if is_array(value) or isinstance(value, nnx.Pytree) else value

        self._pair = map_plain(_without_rngs, (args, kwargs))
        self._summary = repr(map_plain(summary, (self[0], sorted(self[1].items()))))

    def __getitem__(self, index: Any) -> Any:
        return self._pair[index]

    def __len__(self) -> int:
        return 2

    def __hash__(self) -> int:
        return hash(self._summary)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, InitRecord):
            return self._summary == other._summary
        return bool(self._pair == other)

    def __repr__(self) -> str:
        return repr(self._pair)


class JaxStates(States):
    def holder(self, value: Any) -> Holder | None:
        return NNXHolder(value) if isinstance(value, nnx.Pytree) else None

    def node(self, value: Any) -> Node | None:
        if isinstance(value, nnx.Variable):
            return Node(_raw(value), lambda content: _with_raw(value, content))
        return _pytree_node(value) if jax.tree_util.is_tree_node(type(value)) else None

    def placeholder(self, value: Any) -> Placeholder | None:
        if isinstance(value, type(jnp.float32)):
            return Placeholder("jax.type", jnp.dtype(value).name)
        return None

    def fill(self, placeholder: Placeholder) -> Any:
        if placeholder.kind == "nnx.Rngs":
            return nnx.Rngs(**{name: _any_key(*key) for name, key in placeholder.detail.items()})
        if placeholder.kind == "jax.type":
            return getattr(jnp, np.dtype(np.sctypeDict[placeholder.detail]).name)
        return None

    def init_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        return InitRecord(args, kwargs)

    def spec(self, array: Array) -> ArraySpec:
        if _is_key(array):
            words = jax.eval_shape(jax.random.key_data, array)
            return ArraySpec(words.dtype.name, words.shape, {"key": _key_impl(array)})
        # A weak type gives way in arithmetic, so it decides the dtype of later results.
        return ArraySpec(array.dtype.name, array.shape, {"weak": True} if array.weak_type else {})

    def read(self, array: Array) -> np.ndarray[Any, Any]:
        if _is_key(array):
            array = jax.random.key_data(array)
        if self.arrays.is_sharded(array) or not self.arrays.on_host(array):
            # An array keeps the host copy that it hands out, so ask a short-lived twin.
            array = jax.device_put(array, array.sharding, may_alias=False)
        return np.asarray(array)

    def host_copy(self, array: Array) -> Array:
        values = np.array(self.read(array))
        return self.place(values, self.spec(array).traits, None) if _is_key(array) else values

    def place(self, values: Array, traits: dict[str, Any], like: Array) -> Array:
        if jax.dtypes.canonicalize_dtype(values.dtype, allow_extended_dtype=True) != values.dtype:
            return values
        if "key" in traits and not _is_key(values):
            values = jax.random.wrap_key_data(jnp.asarray(values), impl=traits["key"])
        elif traits.get("weak"):
            zero = np.zeros((), values.dtype).item()
            weak = jnp.full(values.shape, zero)
            values = weak.at[...].set(values) if weak.dtype == values.dtype else values
        return from_host(values, self._sharding(like, values.shape))

    def _sharding(self, like: Any, shape: tuple[int, ...]) -> Any:
        if isinstance(like, jax.ShapeDtypeStruct):
            concrete = not isinstance(
                getattr(like.sharding, "mesh", None), jax.sharding.AbstractMesh
            )
            return like.sharding if concrete else None
        if like is not None and like.committed and like.shape == shape:
            return like.sharding
        return self.arrays.device(like)


def _raw(value: Any) -> Any:
    """A variable's value, without the hooks that would change it on the way."""
    return value.get_raw_value() if isinstance(value, nnx.Variable) else value


def _with_raw(variable: Any, value: Any) -> Any:
    variable = variable.copy()
    variable.set_raw_value(value)
    return variable


def _with_bare_value(container: Any, path: Sequence[Any], value: Any) -> Any:
    """Set what is in no variable. Unlike `nnx.update`, this also reaches into tuples."""
    if not path:
        return value
    key, *rest = path
    if isinstance(container, nnx.Pytree):
        attributes = vars(container)
        attributes[str(key)] = _with_bare_value(attributes[str(key)], rest, value)
        return container
    node = _pytree_node(container)
    return node.rebuild({**node.content, key: _with_bare_value(node.content[key], rest, value)})


def _pytree_node(tree: Any) -> Node:
    children, structure = jax.tree.flatten_with_path(tree, lambda child: child is not tree)
    content = {_name_of(path[0]): child for path, child in children}
    return Node(content, lambda new: jax.tree.unflatten(structure, [new[key] for key in content]))


def _name_of(entry: Any) -> Any:
    """The key, attribute name or index in one step of a pytree path."""
    return next(
        (getattr(entry, f) for f in ("key", "name", "idx") if hasattr(entry, f)), str(entry)
    )


def _without_rngs(value: Any) -> Any:
    """`Rngs` only seed what the state then replaces, so the kind of each stream is enough."""
    if not isinstance(value, nnx.Rngs):
        return value
    keys = {name: _raw(stream.key) for name, stream in sorted(value.items())}
    return Placeholder(
        "nnx.Rngs", {name: [_key_impl(k), list(k.shape)] for name, k in keys.items()}
    )


def _any_key(impl: str, shape: list[int]) -> Array:
    return jnp.broadcast_to(jax.random.key(0, impl=impl), shape)


def _is_key(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def _key_impl(key: Array) -> str:
    """The name of a key's algorithm. Tracing finds it for an abstract key too."""
    names = []
    jax.eval_shape(lambda traced: names.append(str(jax.random.key_impl(traced))), key)
    return names[0]


STATES = JaxStates(ARRAYS)
