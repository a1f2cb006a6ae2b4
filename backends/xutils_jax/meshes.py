"""Running code that knows nothing of sharding on arrays that span a mesh."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from xutils.backend.arrays import Array, Arrays


class JaxMeshArrays(Arrays):
    def first_sharded(self, values: Iterable[Any]) -> Array:
        return next((v for v in values if isinstance(v, jax.Array) and self.is_sharded(v)), None)

    def on_mesh(self, function: Callable[..., Any], *trees: Any, like: Array = None) -> Any:
        leaves, structure = jax.tree.flatten(trees)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        is_traced = any(self.is_traced(array) for array in arrays.values())
        shardings = [jax.typeof(a).sharding if is_traced else a.sharding for a in arrays.values()]
        meshes = [s.mesh for s in shardings if isinstance(s, NamedSharding) and not s.mesh.empty]
        if not meshes or meshes[0].manual_axes:  # inside shard_map, a device is on its own
            return function(*trees)

        def of_arrays(arrays: dict[int, Array]) -> Any:
            filled = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
            return function(*jax.tree.unflatten(structure, filled))

        layout = None if like is None else like.sharding
        if not isinstance(layout, NamedSharding):
            layout = NamedSharding(meshes[0], PartitionSpec())
        return (_traced if is_traced else _eager)(of_arrays, arrays, layout)


# Explicit axes refuse a gather, scatter or sort that does not say how to shard its result. So both
# ways make the axes automatic for a while.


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
    """As `jax.device_put`, which across processes would wait for them all, and refuse a NaN."""
    is_local = getattr(values, "is_fully_addressable", True)
    if is_local and isinstance(place, NamedSharding) and not place.is_fully_addressable:
        return jax.make_array_from_callback(values.shape, place, lambda index: values[index])
    return jax.device_put(values, place)
