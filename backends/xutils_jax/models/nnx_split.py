"""Splitting an NNX module into a step's arguments: its weights and its mutable variables."""

from typing import Any

import jax
from flax import nnx

from xutils.backend import SplitModel
from xutils_jax.models.pytrees import first_array

Variables = dict[str, Any]
"""Variables, keyed by their paths as strings."""


def split_module(model: nnx.Module) -> SplitModel:
    graph, state = nnx.split(model)
    own = _by_path(state)
    # A call may add variables, so there is a structure for each set of them.
    structures = {frozenset(own): (graph, _paths(state))}

    def build(weights: Variables, carried: Variables) -> Any:
        present = weights | carried
        graph, paths = structures[frozenset(present)]
        state = nnx.from_flat_state([(path, present[str(path)]) for path in paths])
        return nnx.merge(graph, state, copy=True)

    def next_carried(called: nnx.Module, weights: Variables, carried: Variables) -> Variables:
        nnx.pop(called, nnx.Intermediate)  # sown values belong to one batch
        graph, state = nnx.split(called)
        changed = {
            path: value
            for path, value in _by_path(state).items()
            if path in carried or _identity(value) != _identity(weights.get(path))
        }
        structures.setdefault(frozenset(weights | changed), (graph, _paths(state)))
        return changed

    def keep(carried: Variables) -> None:
        _, paths = structures[frozenset(own | carried)]
        kept = [(path, carried[str(path)]) for path in paths if str(path) in carried]
        # The RNG streams are not written back, so that evaluating does not affect training.
        kept = [(path, value) for path, value in kept if not isinstance(value, nnx.RngState)]
        nnx.update(model, nnx.from_flat_state(kept))

    # These variables are known to change. Any other that changes costs one more compilation.
    carried = _by_path(nnx.filter_state(state, (nnx.RngCount, nnx.Cache)))
    return SplitModel(build, own, first_array(state), carried, next_carried, keep)


def _by_path(state: Any) -> Variables:
    return {str(path): value for path, value in nnx.to_flat_state(state)}


def _paths(state: Any) -> list[Any]:
    return [path for path, _ in nnx.to_flat_state(state)]


def _identity(value: Any) -> list[int] | None:
    return None if value is None else [id(leaf) for leaf in jax.tree.leaves(value)]
