"""An NNX module's weights and layers, for loading weights of any origin."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from flax import nnx

from xutils._util import KeyPath, children
from xutils.backend import Layer, Weights, dotted
from xutils_jax.models.flax_layers import layer_of
from xutils_jax.models.pytrees import is_weight, placed_like
from xutils_jax.storage import pytree_node

_NO_WEIGHTS = (nnx.RngState, nnx.Cache, nnx.Intermediate, nnx.Perturbation)


class NNXWeights(Weights):
    library = "flax"

    def __init__(self, model: nnx.Module) -> None:
        self._model = model
        self._places: dict[str, tuple[KeyPath, Any]] = {}
        arrays: dict[str, Any] = {}
        for keys, node in _walk(model, (), ()):
            variable = node if isinstance(node, nnx.Variable) else None
            value = node if variable is None else variable.get_raw_value()
            if is_weight(value) and not isinstance(node, _NO_WEIGHTS):
                arrays[dotted(keys)], self._places[dotted(keys)] = value, (keys, variable)
        super().__init__(arrays, layers_of(model))
        self._names_by_tie: dict[object, list[str]] = {}
        for name in arrays:
            self._names_by_tie.setdefault(self.tie(name), []).append(name)

    def tie(self, name: str) -> object:
        variable = self._places[name][1]
        return super().tie(name) if variable is None else id(variable)

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        (keys, variable), new = self._places[name], placed_like(values, self.arrays[name])
        if variable is None:
            set_bare_value(self._model, keys, new)
        else:
            variable.set_raw_value(new)
        for alias in self._names_by_tie[self.tie(name)]:
            self.arrays[alias] = new  # this frees the old array

    def filled(self) -> Any:
        return self._model


def modules_by_path(model: nnx.Module) -> dict[str, Any]:
    """The modules by dotted path, without plain lists and dicts of layers."""
    return {
        dotted(keys): node
        for keys, node in _walk(model, (), ())
        if isinstance(node, nnx.Module) and children(node) is None and not _is_list(node)
    }


def layers_of(model: nnx.Module) -> dict[str, Layer]:
    return {
        path: layer_of(module, getattr(module, "kernel", None))
        for path, module in modules_by_path(model).items()
    }


def set_bare_value(container: Any, path: Sequence[Any], value: Any) -> Any:
    """Set a value that is in no variable. Unlike `nnx.update`, this reaches into tuples."""
    if not path:
        return value
    key, *rest = path
    if isinstance(container, nnx.Pytree):
        attributes = vars(container)
        name = key if key in attributes else str(key)  # Flax 0.12.1 keys a List by int
        attributes[name] = set_bare_value(attributes[name], rest, value)
        return container
    node = pytree_node(container)
    return node.rebuild({**node.content, key: set_bare_value(node.content[key], rest, value)})


def _walk(node: Any, keys: KeyPath, above: tuple[int, ...]) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each node with its path. Unlike NNX, yield a shared node once for each path."""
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
