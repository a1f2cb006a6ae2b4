"""torch's update rules in optax."""

from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import optax

from xutils.backend import SGD, Adam, AdamW, Array, DecayGroups, Training, UpdateRule, adapter_for
from xutils_jax.kernels import KERNELS
from xutils_jax.models.pytrees import PytreeModels, is_box, is_variables, name_of, partition_arrays


class JaxTraining(Training):
    def decay_groups(self, model: Any, weight_decay: float, spared: Set[str]) -> Any:
        names = {parameter.name for parameter in _adapter(model).parameters(model)}
        return DecayGroups(model, weight_decay, names - spared)

    def decay_selection(self, groups: Any) -> Any:
        return _mask(groups.decayed, _adapter(groups.model).trainable_tree(groups.model))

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
        return _adapter(model).optimizer(model, transform, state)

    def bind(self, function: Callable[..., Any], arguments: Any, jit: bool) -> Callable[[], Any]:
        # NumPy weights would be copied to the device, and a large tree flattened, at each call.
        arrays, with_arrays = partition_arrays(arguments)

        def call(arrays: dict[int, Array]) -> Any:
            return function(*with_arrays(arrays))

        return partial(jax.jit(call) if jit else call, jax.tree.map(jnp.asarray, arrays))

    def random_int(self, generator: Any, bound: int) -> Any:
        return jax.random.randint(generator, (), 0, bound)


def _adapter(model: Any) -> PytreeModels:
    return cast(PytreeModels, adapter_for(model))


def _mask(names: Set[str], tree: Any) -> Any:
    """A mask that is True for the parameters in `names`. `tree` may be Linen's variables."""
    if is_variables(tree):
        names = {f"params.{name}" for name in names}
    return jax.tree.map_with_path(lambda path, _: name_of(path) in names, tree, is_leaf=is_box)


def _sgd(rule: SGD, decay: Any) -> list[Any]:
    steps = [decay]
    if rule.momentum and rule.dampening:
        # torch starts the momentum from the whole first gradient.
        steps.append(optax.scale_by_schedule(lambda step: 1 - rule.dampening * (step > 0)))
    if rule.momentum:
        steps.append(optax.trace(rule.momentum, rule.nesterov))
    return steps


def _adam(rule: Adam | AdamW, decay: Any) -> list[Any]:
    scale = (_scale_by_amsgrad if rule.amsgrad else optax.scale_by_adam)(*rule.betas, rule.eps)
    return [scale, decay] if rule.decoupled_weight_decay else [decay, scale]


def _scale_by_amsgrad(b1: float, b2: float, eps: float) -> Any:
    """AMSGrad as in torch, which corrects the bias after the maximum, where optax does before."""
    moments = optax.scale_by_amsgrad(b1, b2, eps, bias_correction_nu=False)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        _, state = moments.update(gradients, state)
        first = optax.tree.bias_correction(state.mu, b1, state.count)
        second = optax.tree.bias_correction(state.nu_max, b2, state.count)
        return jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + eps), first, second), state

    return optax.GradientTransformation(moments.init, update)


TRAINING = JaxTraining(KERNELS)
