"""The adapter for Flax NNX: modules, optimizers and `Rngs`."""

import functools
import operator
from collections.abc import Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util

from xutils._util import is_array, map_plain
from xutils.backend import (
    Array,
    Holder,
    Layer,
    ModelAdapter,
    Node,
    Parameter,
    Placeholder,
    Runner,
    SplitModel,
    Undo,
    Weights,
    shared_mode_switch,
)
from xutils_jax.models.nnx_running import NNXRunner
from xutils_jax.models.nnx_split import split_module
from xutils_jax.models.nnx_weights import NNXWeights, layers_of, set_bare_value
from xutils_jax.models.pytrees import PytreeModels, is_box, matched_state, on_accelerator
from xutils_jax.storage import key_impl

_NORMS = (nnx.BatchNorm, nnx.GroupNorm, nnx.InstanceNorm, nnx.LayerNorm, nnx.RMSNorm)
_LINEAR_MAPS = (nnx.Conv, nnx.ConvTranspose, nnx.Einsum, nnx.Linear, nnx.LinearGeneral)
_SWITCHES = ("deterministic", "use_running_average")


class NNXModels(PytreeModels):
    module_types = (nnx.Module, nnx.GraphDef)

    def owns(self, value: Any) -> bool:
        return isinstance(value, (nnx.Pytree, nnx.State))

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if not isinstance(model, nnx.Module):
            return ModelAdapter.split(self, model, variables)
        if variables is not None:
            raise ValueError("an NNX module holds its own weights: leave out variables=")
        return split_module(model)

    def evaluating(self, model: Any) -> AbstractContextManager[Any]:
        model = getattr(model, "__self__", model)  # a method, such as model.encode
        if not isinstance(model, nnx.Module):
            return nullcontext()
        modules = [module for _, module in nnx.iter_modules(model)]
        return shared_mode_switch(modules, functools.partial(_to_eval_mode, model, modules))

    def evaluating_captured(self, module: Any, names: Set[str]) -> AbstractContextManager[Any]:
        """A `GraphDef` is immutable, so its mode can only be checked."""
        is_switched = names & {"eval", "train", "view", *_SWITCHES}
        if isinstance(module, nnx.GraphDef) and not is_switched and _has_training_mode(module):
            raise ValueError(
                "a GraphDef that the model or the step holds is in training mode: call eval() on "
                "the module before nnx.split, or after nnx.merge"
            )
        return self.evaluating(module)

    def is_training(self, module: Any) -> bool:
        return isinstance(module, nnx.Module) and _has_training_mode(nnx.graphdef(module))

    def copy_to_accelerator(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        graph, state = nnx.split(model)
        return nnx.merge(graph, on_accelerator(state, half)), None, on_accelerator(inputs, half)

    def parameters(self, model: Any) -> list[Parameter]:
        if isinstance(model, nnx.Module):
            return _parameters_of_module(model)
        if isinstance(model, nnx.State) and any(map(is_box, jax.tree.leaves(model, is_box))):
            model = nnx.filter_state(model, nnx.Param)
        return super().parameters(model)

    def is_box(self, value: Any) -> bool:
        return isinstance(value, nnx.Variable)

    def gradients(self, holder: Any) -> list[Array]:
        if isinstance(holder, nnx.Module):
            raise TypeError(
                "an NNX module holds no gradients: pass what nnx.grad returns, or nnx.state(grads)"
            )
        return super().gradients(holder)

    def norms_and_biases(self, model: Any) -> list[Array]:
        if not isinstance(model, nnx.Module):
            return super().norms_and_biases(model)
        layers = [m for _, m in nnx.iter_modules(model) if isinstance(m, _NORMS + _LINEAR_MAPS)]
        found = [getattr(layer, name, None) for layer in layers for name in ("scale", "bias")]
        return [parameter for parameter in found if isinstance(parameter, nnx.Param)]

    def trainable_tree(self, model: Any) -> Any:
        return nnx.state(model, nnx.Param) if isinstance(model, nnx.Module) else model

    def optimizer(self, model: Any, transform: Any, state: Any) -> Any:
        if not isinstance(model, nnx.Module):
            return super().optimizer(model, transform, state)
        optimizer = nnx.Optimizer(model, transform, wrt=nnx.Param)
        if state is not None:
            fresh = nnx.state(optimizer)
            saved = nnx.to_pure_dict(state) if isinstance(state, nnx.State) else state
            nnx.replace_by_pure_dict(fresh, matched_state(saved, nnx.to_pure_dict(fresh)))
            nnx.update(optimizer, fresh)
        return optimizer

    def holder(self, value: Any) -> Holder | None:
        return NNXHolder(value) if isinstance(value, nnx.Pytree) else None

    def node(self, value: Any) -> Node | None:
        if not isinstance(value, nnx.Variable):
            return None
        return Node(_raw(value), lambda content: _with_raw(value, content))

    def fill(self, placeholder: Placeholder) -> Any:
        if placeholder.kind != "nnx.Rngs":
            return None
        return nnx.Rngs(**{name: _dummy_key(*key) for name, key in placeholder.detail.items()})

    def init_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        return InitRecord(args, kwargs)

    def layers(self, model: Any) -> dict[str, Layer]:
        return layers_of(model) if isinstance(model, nnx.Module) else {}

    def runner(self, model: Any, variables: Any) -> Runner | None:
        return NNXRunner(model) if isinstance(model, nnx.Module) else None

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        if isinstance(model, nnx.Module) and variables is None:
            return NNXWeights(model)
        return super().weights(model, variables, example)


class NNXHolder(Holder):
    """Holds a module, an optimizer or `Rngs`. The state is nested like the object's attributes."""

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
                set_bare_value(self.owner, path, new)
        nnx.update(self.owner, traverse_util.unflatten_dict(variables))


class InitRecord(Sequence[Any]):
    """Holds `(args, kwargs)` as a static attribute that jit hashes. NNX would traverse a tuple.

    Arrays and modules are compared by type only, since their values are in the model's state.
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


def _has_training_mode(graph: Any) -> bool:
    settings = [(name, getattr(held, "value", None)) for name, held in graph.attributes]
    # Each layer's attributes are sorted, so a dropout's `rate` comes right after `deterministic`.
    return any(
        name in _SWITCHES and value is False and after != ("rate", 0)
        for (name, value), after in zip(settings, [*settings[1:], None], strict=False)
    )


def _to_eval_mode(model: nnx.Module, modules: list[nnx.Module]) -> Undo:
    before = [dict(vars(module)) for module in modules]
    model.eval()
    changes = [
        (module, name, old)
        for module, attributes in zip(modules, before, strict=True)
        for name, old in attributes.items()
        if vars(module)[name] is not old
    ]

    def undo() -> None:
        for module, name, old in changes:
            vars(module)[name] = old

    return undo


def _parameters_of_module(model: nnx.Module) -> list[Parameter]:
    tied = {str(paths[0]): paths for paths in nnx.find_duplicates(model)}
    parameters = []
    for path, variable in nnx.iter_graph(model):
        if not isinstance(variable, nnx.Param) or variable.get_raw_value() is None:
            continue
        # A parameter has a name for each path to it, and to each module that it is part of.
        paths = {path}
        for end in range(1, len(path) + 1):
            paths |= {(*other, *path[end:]) for other in tied.get(str(path[:end]), ())}
        parameters += [Parameter(".".join(map(str, each)), variable) for each in paths]
    return parameters


def _raw(value: Any) -> Any:
    """A variable's value, read without running the variable's hooks."""
    return value.get_raw_value() if isinstance(value, nnx.Variable) else value


def _with_raw(variable: Any, value: Any) -> Any:
    variable = variable.copy()
    variable.set_raw_value(value)
    return variable


def _without_rngs(value: Any) -> Any:
    """Replace `Rngs` by each stream's key type and shape. The loaded state overwrites the keys."""
    if not isinstance(value, nnx.Rngs):
        return value
    keys = {name: _raw(stream.key) for name, stream in sorted(value.items())}
    return Placeholder("nnx.Rngs", {name: [key_impl(k), list(k.shape)] for name, k in keys.items()})


def _dummy_key(impl: str, shape: list[int]) -> Array:
    return jnp.broadcast_to(jax.random.key(0, impl=impl), shape)


MODELS = NNXModels()
