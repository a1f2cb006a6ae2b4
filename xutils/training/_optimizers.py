"""Optimizers from a specification that means the same on every framework."""

import dataclasses
import difflib
import math
from collections.abc import Collection, Mapping
from typing import Any

from xutils.backend import SGD, Adam, AdamW, UpdateRule, adapter_for
from xutils.training._parameters import training_for

_RULES: dict[str, type[UpdateRule]] = {"sgd": SGD, "adam": Adam, "adamw": AdamW}
_HINTS = ("foreach", "fused", "capturable", "differentiable")  # torch's flags; no effect on results


def make_optimizer(model: Any, spec: Mapping[str, Any], *, state: Any = None) -> Any:
    """Make an optimizer from a specification that means the same on every framework.

    Args:
        model: A module, its parameters or torch's parameter groups, Linen variables or another tree
            of JAX arrays, or the result of `weight_decay_groups`.
        spec: Such as `{"name": "adamw", "args": {"lr": 1e-3}}`. The name is sgd, adam or adamw;
            `args` have torch's names, defaults and meaning.
        state: A saved state of the same optimizer, to continue from. That is its `state_dict()` on
            torch, `nnx.state(optimizer)` on NNX, or an optax state, which `init` then returns.

    Returns:
        A torch optimizer, an `nnx.Optimizer`, or for any other JAX model an optax transformation.

    Notes:
        All three optimizers take `lr`, `weight_decay` and `maximize`. sgd also takes `momentum`,
        `dampening` and `nesterov`. adam and adamw also take `betas`, `eps` and `amsgrad`, and adam
        takes `decoupled_weight_decay`. `foreach`, `fused`, `capturable` and `differentiable` are
        passed to torch, and ignored on JAX.

        sgd and adam add the weight decay to the gradient (L2), and their default is 0. adamw
        decouples the decay, and its default is 0.01. An `nnx.Optimizer` updates the model's
        `nnx.Param` variables.

        A torch state also restores the learning rate and the other arguments. On JAX, those come
        from the spec. For each option, the tests hold torch and optax within 1e-5 of each other
        after 20 steps.
    """
    name = str(spec.get("name")).lower()
    if name not in _RULES:
        raise ValueError(
            f"the optimizer's name must be one of {', '.join(_RULES)}, got {spec.get('name')!r}"
        )
    if unknown := [key for key in spec if key not in ("name", "args")]:
        raise ValueError(f"a spec has only a name and args: put {unknown} inside args")
    arguments = dict(spec.get("args") or {})
    hints = {hint: arguments.pop(hint) for hint in _HINTS if hint in arguments}
    training, model = training_for(model)
    return training.optimizer(model, _rule(name, arguments), hints, state)


def weight_decay_groups(model: Any, weight_decay: float, *, skip: Collection[str] = ()) -> Any:
    """Apply weight decay to all parameters except 1-d ones and Flax leaves named bias or scale.

    Flax's leaves are exempted by name because its attention biases are 2-d.

    Args:
        model: A module, or Linen variables.
        weight_decay: The decay rate. It overrides the rate in the optimizer's spec.
        skip: The dotted names of further parameters to exempt, such as "encoder.position". A name
            that the model lacks raises an error.

    Returns:
        The groups, to pass to `make_optimizer` in place of the model. On torch they are the usual
        list of two parameter groups, with the exempt group first.
    """
    training, model = training_for(model)
    adapter = adapter_for(model)
    parameters = adapter.parameters(model)
    names = [parameter.name for parameter in parameters]
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        if name not in names:
            nearest = difflib.get_close_matches(name, names, cutoff=0)
            raise ValueError(f"skip: no parameter is named {name!r}; the nearest are {nearest}")
    # Compare by identity, so that a tied weight is exempt under all its names.
    exempt = {id(p.array) for p in parameters if p.name in skip or adapter.is_bias_or_scale(p)}
    exempt_names = {p.name for p in parameters if id(p.array) in exempt}
    return training.decay_groups(model, _number("weight_decay", weight_decay), exempt_names)


def _rule(name: str, arguments: Mapping[str, Any]) -> UpdateRule:
    defaults = dataclasses.asdict(_RULES[name]())
    if name == "adamw":
        del defaults["decoupled_weight_decay"]
    if unknown := [key for key in arguments if key not in defaults]:
        raise ValueError(f"{name} does not take {unknown}: its args are {', '.join(defaults)}")
    rule = _RULES[name](**{k: _checked(k, value, defaults[k]) for k, value in arguments.items()})
    if isinstance(rule, SGD) and rule.nesterov and (rule.dampening or not rule.momentum):
        needed = "dampening=0" if rule.momentum else "a momentum above 0"
        raise ValueError(f"nesterov needs {needed}")
    return rule


def _checked(key: str, value: Any, default: Any) -> Any:
    if key == "lr" and callable(value):
        return value
    if isinstance(default, bool):
        if value not in (True, False):
            raise ValueError(f"{key} must be True or False, got {value!r}")
        return bool(value)
    if isinstance(default, tuple):
        if isinstance(value, str) or not isinstance(value, Collection) or len(value) != 2:
            raise ValueError(f"{key} must be two numbers, got {value!r}")
        return tuple(_number(key, entry, below=1) for entry in value)
    return _number(key, value)


def _number(key: str, value: Any, below: float = math.inf) -> float:
    try:
        number = float(value)  # YAML reads 1e-4 as a string
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < below:
        raise ValueError(f"{key} must be a number in [0, {below}), got {value!r}")
    return number
