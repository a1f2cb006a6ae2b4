"""The size of a model, and of its gradient."""

import math
from collections.abc import Iterator, ValuesView
from typing import Any

from xutils._util import tree_leaves, tree_map
from xutils.backend import Array, DecayGroups, Training, adapter_for, arrays_for, backend_for


def count_parameters(model: Any, *, include_frozen: bool = False) -> int:
    """Count a model's parameters. Tied weights count once, and buffers do not count.

    Batch statistics do not count either. In a tree, a tied weight is the same array object in two
    places. Only torch marks parameters as frozen.

    Args:
        model: A torch, NNX or Equinox module, Linen variables, a `flax.struct` dataclass, or
            another tree of arrays.
        include_frozen: Whether to count frozen parameters too.

    Returns:
        The total number of elements.

    >>> import numpy as np
    >>> count_parameters({"kernel": np.ones((3, 4)), "bias": np.ones(4)})
    16
    """
    _, model = training_for(model)
    parameters = [p for p in adapter_for(model).parameters(model) if p.trainable or include_frozen]
    return sum({id(p.array): math.prod(p.array.shape) for p in parameters}.values())


def global_norm(gradients: Any) -> Array:
    """The L2 norm of all gradients together.

    Args:
        gradients: A tree of gradients, or a torch module whose parameters have `.grad` set.

    Returns:
        A scalar array of at least float32, which is infinite only if the norm itself is.

    Notes:
        The gradients are squared in float64, or scaled first, so no dtype overflows or underflows.

        This works inside `jax.jit` and `torch.compile(fullgraph=True)`. Passing a torch module
        breaks a compiled graph, so pass `[p.grad for p in model.parameters()]` there.

        With FSDP2's sharded gradients, every process must make the call, and each gets the same
        plain tensor. If the gradients are on several devices, only each device's norm is moved.

    >>> import numpy as np
    >>> float(global_norm({"w": np.float16([30000, 0]), "b": np.float16([40000])}))
    50000.0
    """
    arrays = [array for leaf in tree_leaves(gradients) for array in _gradients_in(leaf)]
    ops, like = arrays_for(*arrays)
    arrays = [ops.asarray(array) for array in arrays if math.prod(array.shape)]
    # Each device takes the norm of its own gradients, so that only those norms are moved.
    norms = []
    while arrays:
        device = ops.device(arrays[0])
        norms.append(ops.norm([array for array in arrays if ops.device(array) == device]))
        arrays = [array for array in arrays if ops.device(array) != device]
    if len(norms) > 1:
        return ops.norm([ops.asarray(norm, like) for norm in norms])
    return norms[0] if norms else ops.floating(ops.asarray(0, like))


def _gradients_in(leaf: Any) -> list[Array]:
    if arrays_for(leaf)[0].is_traced(leaf):  # torch.compile cannot trace the look-up below
        return [leaf]
    return adapter_for(leaf).gradients(leaf)


def training_for(model: Any) -> tuple[Training, Any]:
    """Return the backend's `Training` for `model`, and `model` with its iterators made lists."""
    if isinstance(model, DecayGroups):
        return backend_for(model.model).training, model
    if isinstance(model, (list, tuple)):  # torch's groups may hold iterators too
        model = tree_map(_listed, model)
    model = _listed(model)
    return backend_for([model]).training, model


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, (Iterator, ValuesView)) else value
