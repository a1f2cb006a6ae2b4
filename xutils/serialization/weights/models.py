"""The `Weights` of a live model, or of a tree of arrays."""

from typing import Any

import numpy as np

from xutils._util import children, tree_items, tree_map
from xutils.backend import (
    Array,
    TreeWeights,
    Weights,
    adapter_for,
    backend_for,
    dotted,
    without_collections,
)
from xutils.serialization.tree import is_array, model_and_variables


def weights_of(model: Any, variables: Any, example: Any) -> Weights | None:
    model, variables = model_and_variables(model, variables)
    return adapter_for(model).weights(model, variables, example)


def weights_of_tree(tree: Any, variables: Any) -> Weights:
    if children(tree) is None or variables is not None:
        raise TypeError(
            "expected a torch, NNX, Linen or Equinox model to fill, or a tree of arrays without "
            f"variables=, got {type(tree).__name__}"
        )
    items = [(dotted(keys), leaf) for keys, leaf in tree_items(tree)]
    leaves = dict(items)
    names = without_collections(leaves)
    arrays = {new: leaves[old] for old, new in names.items() if is_array(leaves[old])}

    def place(values: np.ndarray[Any, Any], old: Array) -> Array:
        return backend_for(old).storage.place(values, {}, old)

    def rebuild(new: dict[str, Array]) -> Any:
        values = iter([new.get(names.get(name, ""), leaf) for name, leaf in items])
        return tree_map(lambda _: next(values), tree)

    return TreeWeights(arrays, {}, place, rebuild)
