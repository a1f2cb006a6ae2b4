"""The state of JAX's arrays, typed keys and registered containers."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xutils.backend import Array, ArraySpec, Node, Placeholder, Storage
from xutils_jax.kernels import KERNELS
from xutils_jax.meshes import from_host
from xutils_jax.orbax_files import unread_tree


class JaxStorage(Storage):
    def node(self, value: Any) -> Node | None:
        return None if jax.tree_util.all_leaves([value]) else pytree_node(value)

    def placeholder(self, value: Any) -> Placeholder | None:
        if isinstance(value, type(jnp.float32)):
            return Placeholder("jax.type", jnp.dtype(value).name)
        return None

    def fill(self, placeholder: Placeholder) -> Any:
        if placeholder.kind == "jax.type":
            return getattr(jnp, np.dtype(np.sctypeDict[placeholder.detail]).name)
        return None

    def spec(self, array: Array) -> ArraySpec:
        if is_key(array):
            words = jax.eval_shape(jax.random.key_data, array)
            return ArraySpec(words.dtype.name, words.shape, {"key": key_impl(array)})
        # Weak typing affects dtype promotion in later arithmetic, so it is stored too.
        return ArraySpec(array.dtype.name, array.shape, {"weak": True} if array.weak_type else {})

    def read(self, array: Array) -> np.ndarray[Any, Any]:
        array = without_key_type(array)
        if self.ops.is_sharded(array) or not self.ops.on_host(array):
            # An array caches its host copy, so read from a temporary copy to free that memory.
            array = jax.device_put(array, array.sharding, may_alias=False)
        return np.asarray(array)

    def host_copy(self, array: Array) -> Array:
        values = np.array(self.read(array))
        return self.place(values, self.spec(array).traits, None) if is_key(array) else values

    def place(self, values: Array, traits: dict[str, Any], like: Array) -> Array:
        if jax.dtypes.canonicalize_dtype(values.dtype, allow_extended_dtype=True) != values.dtype:
            return values
        if "key" in traits and not is_key(values):
            values = jax.random.wrap_key_data(jnp.asarray(values), impl=traits["key"])
        elif traits.get("weak"):
            zero = np.zeros((), values.dtype).item()
            weak = jnp.full(values.shape, zero)
            values = weak.at[...].set(values) if weak.dtype == values.dtype else values
        return from_host(values, self._sharding(like, values.shape))

    def read_native(self, path: Path, trusted: bool = False) -> Any:
        return unread_tree(path)

    def _sharding(self, like: Any, shape: tuple[int, ...]) -> Any:
        if isinstance(like, jax.ShapeDtypeStruct):
            mesh = getattr(like.sharding, "mesh", None)
            return None if isinstance(mesh, jax.sharding.AbstractMesh) else like.sharding
        if like is not None and like.committed and like.shape == shape:
            return like.sharding
        return self.ops.device(like)


def pytree_node(tree: Any) -> Node:
    children, structure = jax.tree.flatten_with_path(tree, lambda child: child is not tree)
    content = {_name_of(path[0]): child for path, child in children}
    return Node(content, lambda new: jax.tree.unflatten(structure, [new[key] for key in content]))


def _name_of(entry: Any) -> Any:
    """The key, attribute name or index in one step of a pytree path."""
    names = (getattr(entry, field) for field in ("key", "name", "idx") if hasattr(entry, field))
    return next(names, str(entry))


def is_key(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def without_key_type(array: Array) -> Array:
    return jax.random.key_data(array) if is_key(array) else array


def key_impl(key: Array) -> str:
    """The name of a key's PRNG implementation. Tracing finds it for an abstract key too."""
    names = []
    jax.eval_shape(lambda traced: names.append(str(jax.random.key_impl(traced))), key)
    return names[0]


STORAGE = JaxStorage(KERNELS)
