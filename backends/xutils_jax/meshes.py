"""Running sharding-unaware code on arrays that span a mesh."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from xutils._util import tree_map
from xutils.backend import Array


def on_mesh(function: Callable[..., Any], trees: Any, like: Array) -> Any:
    leaves, structure = jax.tree.flatten(tree_map(lambda leaf: leaf, trees))  # mappings as dicts
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays.values())
    shardings = [jax.typeof(a).sharding if is_traced else a.sharding for a in arrays.values()]
    meshes = [s.mesh for s in shardings if isinstance(s, NamedSharding) and not s.mesh.empty]
    if not meshes or meshes[0].manual_axes:  # inside shard_map, arrays are local to a device
        return function(*trees)

    def of_arrays(arrays: dict[int, Array]) -> Any:
        filled = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, filled))

    layout = None if like is None else like.sharding
    if not isinstance(layout, NamedSharding):
        layout = NamedSharding(meshes[0], PartitionSpec())
    return (_traced if is_traced else _eager)(of_arrays, arrays, layout)


def is_sharded(value: Any) -> bool:
    is_concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return is_concrete and len(value.sharding.device_set) > 1


# Explicit axes reject a gather, scatter or sort that does not state its output sharding. So
# `_traced` and `_eager` both switch the axes to automatic during the call.


def _traced(function: Callable[[Any], Any], arrays: Any, layout: NamedSharding) -> Any:
    def constrained(arrays: Any) -> Any:
        return jax.lax.with_sharding_constraint(function(arrays), layout.spec)

    with jax.sharding.use_abstract_mesh(layout.mesh.abstract_mesh):
        return jax.sharding.auto_axes(constrained, out_sharding=layout.spec)(arrays)


def _eager(function: Callable[[Any], Any], arrays: Any, layout: NamedSharding) -> Any:
    names = layout.mesh.axis_names
    automatic = Mesh(layout.mesh.devices, names, axis_types=(AxisType.Auto,) * len(names))

    def moved(array: Array) -> Array:
        if isinstance(array.sharding, NamedSharding):
            return jax.device_put(array, NamedSharding(automatic, array.sharding.spec))
        return from_host(jax.device_get(array), NamedSharding(automatic, PartitionSpec()))

    with jax.set_mesh(automatic):
        result = function(jax.tree.map(moved, arrays))
        result = jax.device_put(result, NamedSharding(automatic, layout.spec))
    return jax.device_put(result, layout)


def from_host(values: Any, place: Any) -> Array:
    """Like `jax.device_put`, which across processes would wait for all of them and reject NaN."""
    is_local = getattr(values, "is_fully_addressable", True)
    if is_local and isinstance(place, NamedSharding) and not place.is_fully_addressable:
        return jax.make_array_from_callback(values.shape, place, lambda index: values[index])
    return jax.device_put(values, place)
