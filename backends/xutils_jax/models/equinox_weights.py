"""An Equinox model's weights and layers, for loading weights of any origin."""

from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from xutils._util import KeyPath
from xutils.backend import Array, Layer, Weights, dotted, path_of
from xutils_jax.models.equinox_layers import layer_of
from xutils_jax.models.pytrees import is_weight, placed_like, pytree_weights
from xutils_jax.storage import pytree_node

_STATISTICS = ("running_mean", "running_var")
_SETTLED = 1 << 30  # a batch count at which the bias correction has no effect


class EquinoxWeights(Weights):
    """An Equinox model's weights. Batch norm statistics have torch's names, in either `mode`."""

    library = "equinox"

    def __init__(self, model: Any, state: Any) -> None:
        self._model, self._state = model, state
        self._norms: dict[str, Any] = {}
        self._other_state: dict[KeyPath, Any] = {}
        self._new: dict[str, Array] = {}
        arrays: dict[str, Array] = {}
        for keys, node in _walk(model, ()):
            path = dotted(keys)
            if is_weight(node):
                arrays[path] = node
            elif isinstance(node, eqx.nn.StateIndex) and dotted(keys[:-1]) not in self._norms:
                self._other_state[keys] = node
                inner = _walk(self._get(node), keys)
                arrays |= {dotted(at): leaf for at, leaf in inner if is_weight(leaf)}
            if isinstance(node, eqx.nn.BatchNorm):
                self._norms[path] = node
                arrays |= zip(_statistics_at(path), self._statistics(node), strict=True)
        super().__init__(arrays, layers_of(model))

    def put(self, name: str, values: np.ndarray[Any, Any]) -> None:
        self._new[name] = placed_like(values, self.arrays[name])

    def as_saved(self) -> Weights | None:
        whole = self._model if self._state is None else (self._model, self._state)
        has_state = self._norms or self._other_state or self._state is not None
        return pytree_weights(whole) if has_state else None

    def _statistics(self, norm: Any) -> tuple[Array, ...]:
        if norm.mode == "ema":
            return tuple(self._get(norm.ema_state_index))
        hidden, count = self._get(norm.batch_state_index), self._get(norm.batch_counter)
        if not isinstance(count, jax.Array):  # an abstract model
            return tuple(hidden)
        correction = jnp.where(count == 0, 1, 1 - norm.momentum**count)
        return tuple((each / correction).astype(each.dtype) for each in hidden)

    def _get(self, index: Any) -> Any:
        if self._state is not None:
            return self._state.get(index)
        if not jax.tree.leaves(index):
            raise ValueError(
                "some of this Equinox model's arrays, such as a batch norm's statistics, are in "
                "its state: pass the pair (model, state)"
            )
        return index.init

    def filled(self) -> Any:
        new = self._new
        updates = {
            index.marker: (index, _replaced(self._get(index), keys, new, {}))
            for keys, index in self._other_state.items()
        }
        for path, norm in self._norms.items():
            if new.keys() & _statistics_at(path):
                pair = tuple(new.get(name, self.arrays[name]) for name in _statistics_at(path))
                is_ema = norm.mode == "ema"
                index = norm.ema_state_index if is_ema else norm.batch_state_index
                age = norm.ema_first_time_index if is_ema else norm.batch_counter
                old = self._get(age)
                grown = placed_like(np.full(old.shape, 0 if is_ema else _SETTLED, old.dtype), old)
                updates |= {index.marker: (index, pair), age.marker: (age, grown)}
        if self._state is None:
            return _replaced(self._model, (), new, updates)
        state = jax.tree.map(lambda leaf: leaf, self._state)  # `set` invalidates the original state
        for index, value in updates.values():
            state = state.set(index, value)
        return _replaced(self._model, (), new, {}), state


def modules_by_path(model: Any) -> dict[str, Any]:
    return {
        dotted(keys): node
        for keys, node in _walk(model, ())
        if isinstance(node, eqx.Module) and not isinstance(node, eqx.nn.StateIndex)
    }


def layers_of(model: Any) -> dict[str, Layer]:
    modules = modules_by_path(model)
    return {path: layer_of(module, modules.get(path_of(path))) for path, module in modules.items()}


def _branches(node: Any, keys: KeyPath) -> dict[Any, tuple[KeyPath, Any]]:
    if jax.tree_util.all_leaves([node]) or isinstance(node, eqx.nn.StateIndex):
        return {}
    is_shared = isinstance(node, eqx.nn.Shared)  # Shared adds nothing to a name
    content = pytree_node(node).content
    return {key: (keys if is_shared else (*keys, key), item) for key, item in content.items()}


def _walk(node: Any, keys: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    yield keys, node
    for inner_keys, branch in _branches(node, keys).values():
        yield from _walk(branch, inner_keys)


def _replaced(node: Any, keys: KeyPath, new: dict[str, Array], updates: dict[Any, Any]) -> Any:
    if isinstance(node, eqx.nn.StateIndex) and node.marker in updates:
        return pytree_node(node).rebuild({"init": updates[node.marker][1]})
    if branches := _branches(node, keys):
        content = {key: _replaced(item, at, new, updates) for key, (at, item) in branches.items()}
        return pytree_node(node).rebuild(content)
    return new.get(dotted(keys), node) if is_weight(node) else node


def _statistics_at(path: str) -> list[str]:
    return [dotted([path, name]) for name in _STATISTICS]
