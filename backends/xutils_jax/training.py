"""Flax's parameters, and torch's update rules in optax."""

from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx
from flax.training.train_state import TrainState

from xutils._tree import is_array
from xutils.backend.arrays import Array
from xutils.backend.training import (
    SGD,
    Adam,
    DecayGroups,
    Parameter,
    Training,
    UpdateRule,
    is_named_bias_or_scale,
)
from xutils_jax.arrays import ARRAYS

_NORMS = (nnx.BatchNorm, nnx.GroupNorm, nnx.InstanceNorm, nnx.LayerNorm, nnx.RMSNorm)
_LINEAR_MAPS = (nnx.Conv, nnx.ConvTranspose, nnx.Einsum, nnx.Linear, nnx.LinearGeneral)
_BOXES = (nnx.Variable, linen.meta.AxisMetadata)


class JaxTraining(Training):
    def parameters(self, model: Any) -> list[Parameter]:
        if isinstance(model, linen.Module):
            raise TypeError("a Linen module holds no parameters: pass its variables")
        if isinstance(model, nnx.Module):
            return _parameters_of_module(model)
        if isinstance(model, nnx.State) and any(map(_is_box, _boxed_leaves(model))):
            model = nnx.filter_state(model, nnx.Param)
        elif _is_variables(model):
            model = model["params"]
        elif isinstance(model, TrainState):
            return self.parameters(model.params)
        leaves = jax.tree.leaves_with_path(model, is_leaf=_is_box)
        named = [(_name(path), array) for path, box in leaves for array in jax.tree.leaves(box)]
        return [Parameter(name, array) for name, array in named if is_array(array)]

    def gradients(self, holder: Any) -> list[Array]:
        if isinstance(holder, nnx.Module):
            raise TypeError(
                "an NNX module holds no gradients: pass what nnx.grad returns, or nnx.state(grads)"
            )
        leaves = jax.tree.leaves(holder)
        return leaves if all(map(is_array, leaves)) else super().gradients(holder)

    def is_bias_or_scale(self, parameter: Parameter) -> bool:
        # Flax's attention biases have an axis for the heads.
        return super().is_bias_or_scale(parameter) or is_named_bias_or_scale(parameter)

    def norms_and_biases(self, model: Any) -> list[Array]:
        if not isinstance(model, nnx.Module):
            return super().norms_and_biases(model)
        layers = [m for _, m in nnx.iter_modules(model) if isinstance(m, _NORMS + _LINEAR_MAPS)]
        found = [getattr(layer, name, None) for layer in layers for name in ("scale", "bias")]
        return [parameter for parameter in found if isinstance(parameter, nnx.Param)]

    def decay_groups(self, model: Any, weight_decay: float, spared: Set[str]) -> Any:
        return DecayGroups(model, weight_decay, {p.name for p in self.parameters(model)} - spared)

    def decay_selection(self, groups: Any) -> Any:
        model = groups.model
        tree = nnx.state(model, nnx.Param) if isinstance(model, nnx.Module) else model
        return _mask(groups.decayed, tree)

    def optimizer(
        self, model: Any, rule: UpdateRule, hints: Mapping[str, Any], state: Any = None
    ) -> Any:
        weight_decay, mask = rule.weight_decay, None
        if isinstance(model, DecayGroups):
            weight_decay, mask = model.weight_decay, partial(_mask, model.decayed)
            model = model.model
        decay = optax.add_decayed_weights(weight_decay, mask) if weight_decay else optax.identity()
        transform = optax.chain(
            optax.scale(-1) if rule.maximize else optax.identity(),
            *(_sgd(rule, decay) if isinstance(rule, SGD) else _adam(rule, decay)),
            optax.scale_by_learning_rate(rule.lr),
        )
        if not isinstance(model, nnx.Module):
            return transform if state is None else _starting_from(state, transform)
        optimizer = nnx.Optimizer(model, transform, wrt=nnx.Param)
        if state is not None:
            fresh = nnx.state(optimizer)
            saved = nnx.to_pure_dict(state) if isinstance(state, nnx.State) else state
            nnx.replace_by_pure_dict(fresh, _fitted(saved, nnx.to_pure_dict(fresh)))
            nnx.update(optimizer, fresh)
        return optimizer

    def bind(self, function: Callable[..., Any], arguments: Any, jit: bool) -> Callable[[], Any]:
        # NumPy weights would be copied to the device, and a large tree flattened, at each call.
        leaves, structure = jax.tree.flatten(arguments)
        arrays = {i: jnp.asarray(leaf) for i, leaf in enumerate(leaves) if is_array(leaf)}

        def call(arrays: dict[int, Array]) -> Any:
            given = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
            return function(*jax.tree.unflatten(structure, given))

        return partial(jax.jit(call) if jit else call, arrays)

    def accelerated(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        def move(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            array = jax.device_put(leaf, jax.local_devices()[0])
            is_float = jnp.issubdtype(array.dtype, jnp.floating)
            return array.astype(jnp.float16) if half and is_float else array

        if isinstance(model, nnx.Module):
            graph, state = nnx.split(model)
            return nnx.merge(graph, jax.tree.map(move, state)), None, jax.tree.map(move, inputs)
        if not isinstance(model, linen.Module):
            return super().accelerated(model, inputs, half)
        if model.scope is None:
            raise TypeError("a Linen module needs its weights: pass module.bind(variables)")
        module, variables = model.unbind()
        return module, jax.tree.map(move, variables), jax.tree.map(move, inputs)

    def draw_below(self, generator: Any, bound: int) -> Any:
        return jax.random.randint(generator, (), 0, bound)


def _mask(names: Set[str], tree: Any) -> Any:
    """True at the parameters in `names`, in Linen's variables or in the parameters alone."""
    if _is_variables(tree):
        names = {f"params.{name}" for name in names}
    return jax.tree.map_with_path(lambda path, _: _name(path) in names, tree, is_leaf=_is_box)


def _sgd(rule: SGD, decay: Any) -> list[Any]:
    steps = [decay]
    if rule.momentum and rule.dampening:
        # torch starts the momentum from the whole first gradient.
        steps.append(optax.scale_by_schedule(lambda step: 1 - rule.dampening * (step > 0)))
    if rule.momentum:
        steps.append(optax.trace(rule.momentum, rule.nesterov))
    return steps


def _adam(rule: Adam, decay: Any) -> list[Any]:
    scale = (_scale_by_amsgrad if rule.amsgrad else optax.scale_by_adam)(*rule.betas, rule.eps)
    return [scale, decay] if rule.decoupled_weight_decay else [decay, scale]


def _scale_by_amsgrad(b1: float, b2: float, eps: float) -> Any:
    """torch corrects the bias of the second moment after taking its maximum, optax before."""
    moments = optax.scale_by_amsgrad(b1, b2, eps, bias_correction_nu=False)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        _, state = moments.update(gradients, state)
        first = optax.tree.bias_correction(state.mu, b1, state.count)
        second = optax.tree.bias_correction(state.nu_max, b2, state.count)
        return jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + eps), first, second), state

    return optax.GradientTransformation(moments.init, update)


def _starting_from(state: Any, transform: Any) -> Any:
    return transform._replace(init=lambda params: _fitted(state, transform.init(params)))


def _fitted(saved: Any, fresh: Any) -> Any:
    """A copy of the optimizer state `saved` in the containers of `fresh`, matched by name."""
    arrays = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(saved)}
    got = {(name, jnp.shape(array)) for name, array in arrays.items()}
    expected = {(_name(path), leaf.shape) for path, leaf in jax.tree.leaves_with_path(fresh)}
    if misfits := sorted({name for name, _ in got ^ expected}):
        raise ValueError(
            f"the saved state is not that of this optimizer and model: it differs at {misfits[:3]}"
        )
    return jax.tree.map_with_path(lambda path, _: jnp.array(arrays[_name(path)]), fresh)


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


def _is_variables(tree: Any) -> bool:
    return isinstance(tree, Mapping) and not isinstance(tree, nnx.State) and "params" in tree


def _is_box(node: Any) -> bool:
    return isinstance(node, _BOXES)


def _boxed_leaves(tree: Any) -> list[Any]:
    return jax.tree.leaves(tree, is_leaf=_is_box)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


TRAINING = JaxTraining(ARRAYS)
