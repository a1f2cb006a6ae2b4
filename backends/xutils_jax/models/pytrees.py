"""The adapter for any pytree: a tree of arrays, or a registered class such as a `flax.struct`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xutils._util import children, is_array
from xutils.backend import (
    Array,
    ModelAdapter,
    Parameter,
    SplitModel,
    TreeWeights,
    Weights,
    dotted,
    imported_adapters,
    without_collections,
)
from xutils_jax.storage import STORAGE, is_key


class PytreeModels(ModelAdapter):
    def owns(self, value: Any) -> bool:
        is_registered = not jax.tree_util.all_leaves([value])
        return is_registered and value is not None and children(value) is None

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if variables is not None or not MODELS.owns(model):
            return super().split(model, variables)
        arrays, with_arrays = partition_arrays(model)
        return SplitModel(lambda weights, _: with_arrays(weights), arrays, first_array(arrays))

    def copy_to_accelerator(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        if not MODELS.owns(model):
            return super().copy_to_accelerator(model, inputs, half)
        return on_accelerator(model, half), None, on_accelerator(inputs, half)

    def parameters(self, model: Any) -> list[Parameter]:
        leaves = jax.tree.leaves_with_path(
            model["params"] if is_variables(model) else model, is_box
        )
        named = [(name_of(path), array) for path, box in leaves for array in jax.tree.leaves(box)]
        return [Parameter(name, array) for name, array in named if is_array(array)]

    def gradients(self, holder: Any) -> list[Array]:
        leaves = jax.tree.leaves(holder)
        return leaves if all(map(is_array, leaves)) else super().gradients(holder)

    def is_bias_or_scale(self, parameter: Parameter) -> bool:
        # Flax's attention biases have an axis for the heads.
        return super().is_bias_or_scale(parameter) or parameter.is_named_bias_or_scale

    def trainable_tree(self, model: Any) -> Any:
        """The tree that optax is given for `model`."""
        return model

    def optimizer(self, model: Any, transform: Any, state: Any) -> Any:
        """An optax transformation as this library's optimizer, starting from `state` if given."""
        if state is None:
            return transform
        return transform._replace(init=lambda params: matched_state(state, transform.init(params)))

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        if variables is not None:
            raise ValueError(f"a {type(model).__name__} has its own weights: leave out variables=")
        return pytree_weights(model)


class PlainPytreeModels(PytreeModels):
    """The adapter for pytrees that belong to no model library."""


def pytree_weights(tree: Any) -> TreeWeights:
    boxes, structure = jax.tree.flatten_with_path(tree, is_box)
    contents = {
        dotted([name_of(path)]): next(iter(jax.tree.leaves(box)), None) for path, box in boxes
    }
    names = without_collections(contents)
    arrays = {new: contents[old] for old, new in names.items() if is_weight(contents[old])}

    def rebuild(new: dict[str, Array]) -> Any:
        def refilled(name: str | None, box: Any) -> Any:
            return jax.tree.map(lambda _: new[name], box) if name in new else box

        leaves = [refilled(names.get(dotted([name_of(path)])), box) for path, box in boxes]
        return jax.tree.unflatten(structure, leaves)

    return TreeWeights(arrays, {}, placed_like, rebuild)


def is_weight(leaf: Any) -> bool:
    return isinstance(leaf, (jax.Array, jax.ShapeDtypeStruct, np.ndarray)) and not is_key(leaf)


def placed_like(values: np.ndarray[Any, Any], old: Array) -> Array:
    if isinstance(old, np.ndarray):
        return values
    return STORAGE.place(values, STORAGE.spec(old).traits, old)


def partition_arrays(tree: Any) -> tuple[dict[int, Array], Callable[[dict[int, Array]], Any]]:
    """The arrays of `tree`, and a function that rebuilds the tree with other arrays."""
    leaves, structure = jax.tree.flatten(tree)

    def with_arrays(arrays: dict[int, Array]) -> Any:
        return jax.tree.unflatten(structure, [arrays.get(i, x) for i, x in enumerate(leaves)])

    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, (jax.Array, np.ndarray))}
    return arrays, with_arrays


def first_array(tree: Any) -> Array:
    return next((leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)), None)


def on_accelerator(tree: Any, half: bool) -> Any:
    def move(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        array = jax.device_put(leaf, jax.local_devices()[0])
        is_float = jnp.issubdtype(array.dtype, jnp.floating)
        return array.astype(jnp.float16) if half and is_float else array

    return jax.tree.map(move, tree)


def is_variables(tree: Any) -> bool:
    """Whether `tree` is a dict of Linen collections, rather than an NNX state."""
    is_collections = isinstance(tree, Mapping) and "params" in tree
    return is_collections and not any(adapter.owns(tree) for adapter in imported_adapters())


def is_box(node: Any) -> bool:
    return any(adapter.is_box(node) for adapter in imported_adapters())


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def matched_state(saved: Any, fresh: Any) -> Any:
    """A copy of the optimizer state `saved` in the containers of `fresh`, matched by name."""
    arrays = {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(saved)}
    got = {(name, jnp.shape(array)) for name, array in arrays.items()}
    expected = {(name_of(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(fresh)}
    if misfits := sorted({name for name, _ in got ^ expected}):
        raise ValueError(
            f"the saved state does not fit this optimizer and model: it differs at {misfits[:3]}"
        )
    return jax.tree.map_with_path(lambda path, _: jnp.array(arrays[name_of(path)]), fresh)


MODELS = PlainPytreeModels()
