"""An NNX module's weights and layers, for loading weights of any origin."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flax import nnx

from xutils._util import KeyPath, children
from xutils.backend import Layer, Weights, dotted
from xutils_jax.models.flax_layers import layer_of
from xutils_jax.models.pytrees import is_weight, placed_like

_NO_WEIGHTS = (nnx.RngState, nnx.Cache, nnx.Intermediate, nnx.Perturbation)


class NNXWeights(Weights):
    library = "flax"

    def __init__(self, model: nnx.Module) -> None:
        self._model = model
        self._variables: dict[str, Any] = {}
        layers: dict[str, Layer] = {}
        for keys, node in _walk(model, (), ()):
            if isinstance(node, nnx.Variable):
                if is_weight(node.get_raw_value()) and not isinstance(node, _NO_WEIGHTS):
                    self._variables[dotted(keys)] = node
            elif isinstance(node, nnx.Module) and children(node) is None and not _is_list(node):
                layers[dotted(keys)] = layer_of(node, getattr(node, "kernel", None))
        arrays = {name: variable.get_raw_value() for name, variable in self._variables.items()}
        super().__init__(arrays, layers)

    def tie(self, name: str) -> object:
        return id(self._variables[name])

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        variable = self._variables[name]
        variable.set_raw_value(placed_like(values, variable.get_raw_value()))
        for alias, other in self._variables.items():
            if other is variable:
                self.arrays[alias] = variable.get_raw_value()  # which frees the old one

    def filled(self) -> Any:
        return self._model


def _walk(node: Any, keys: KeyPath, above: tuple[int, ...]) -> Iterator[tuple[KeyPath, Any]]:
    """Unlike NNX's own walks, this gives what is shared once for each path to it."""
    if id(node) in above:
        return
    yield keys, node
    if not isinstance(node, nnx.Variable):
        is_object = isinstance(node, nnx.Pytree) and children(node) is None
        branches = (
            enumerate(node) if _is_list(node) else children(vars(node) if is_object else node)
        )
        for key, branch in branches or ():
            yield from _walk(branch, (*keys, key), (*above, id(node)))


def _is_list(node: Any) -> bool:
    return isinstance(node, nnx.List)
