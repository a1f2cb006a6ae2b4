"""The research helpers for models, which wrap `xutils.training`."""

from collections.abc import Collection, Mapping
from typing import Any

from xutils import training
from xutils.backend import adapter_for, backend_for


def count_parameters(model: Any) -> int:
    """Count the trainable parameters.

    Args:
        model: A module, or a tree of arrays.

    Returns:
        The number of trainable parameters.
    """
    return training.count_parameters(model)


def compute_num_params(model: Any, text: bool = False) -> int | str:
    """Count all parameters, frozen ones too.

    Args:
        model: A module, or a tree of arrays.
        text: Whether to format the count as "1.2M" or "3.4K".

    Returns:
        The number, or that text.
    """
    count = training.count_parameters(model, include_frozen=True)
    if not text:
        return count
    return f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.1f}K"


def make_optimizer(
    param_list: Any, optimizer_spec: Mapping[str, Any], load_sd: bool = False
) -> Any:
    """`xutils.training.make_optimizer` under its old signature.

    Unlike the original helper, this also knows adamw. On JAX, pass the model as `param_list`.

    Args:
        param_list: A model, or its parameters.
        optimizer_spec: A dict with `name` and `args`.
        load_sd: Whether to start from the state under the spec's `sd`.

    Returns:
        The optimizer.
    """
    spec = {key: optimizer_spec.get(key) for key in ("name", "args")}
    state = optimizer_spec["sd"] if load_sd else None
    return training.make_optimizer(param_list, spec, state=state)


def add_weight_decay(
    model: Any, weight_decay: float = 1e-5, skip_list: Collection[str] = ()
) -> Any:
    """Choose the parameters that decay.

    On JAX, leaves named `bias` or `scale` are exempt too. The mask holds neither the model nor the
    decay rate, so `make_optimizer` needs `xutils.training.weight_decay_groups` there.

    Args:
        model: A module, or Linen variables.
        weight_decay: The rate.
        skip_list: Dotted names of parameters to exempt, besides the 1-d parameters.

    Returns:
        On torch two parameter groups, no-decay first; on JAX the mask for optax.
    """
    # Skip lists are shared between models, so a name that this model lacks is not an error.
    skip = [p.name for p in adapter_for(model).parameters(model) if p.name in skip_list]
    groups = training.weight_decay_groups(model, weight_decay, skip=skip)
    return backend_for([model]).training.decay_selection(groups)


def _get_bn_param_ids(net: Any) -> list[int]:
    """Find the parameters that are usually exempt from weight decay.

    Unlike the original helper, this covers layers of every rank, and prints nothing. In Linen
    variables, it finds the leaves named `bias` or `scale`.

    Args:
        net: A module.

    Returns:
        The ids of normalisation layers' weights and biases, and of convolution and linear biases.
    """
    return [id(parameter) for parameter in adapter_for(net).norms_and_biases(net)]


def measure_inference_time(
    model: Any, input: Any, repetitions: int = 300, use_16b: bool = False
) -> tuple[float, float]:
    """Time a copy of a model, on the accelerator if there is one.

    Unlike the original helper, this uses the CPU if there is no accelerator, and prints nothing.
    Pass a Linen module as `module.bind(variables)`.

    Args:
        model: A module.
        input: Its input.
        repetitions: How many calls to time.
        use_16b: Whether to run in float16.

    Returns:
        The mean and the standard deviation, in milliseconds.
    """
    model, variables, input = adapter_for(model).copy_to_accelerator(model, input, use_16b)
    times = training.measure_inference_time(
        model, input, variables=variables, repetitions=repetitions
    )
    return 1000 * times.mean, 1000 * times.std
