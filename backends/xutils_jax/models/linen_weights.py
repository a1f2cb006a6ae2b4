"""Finding the layers of a Linen module. A compact module creates them only while it runs."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import linen

from xutils._util import tree_leaves
from xutils.backend import UNSEEN, Array, Layer, dotted, leaf_of, path_of
from xutils_jax.models.flax_layers import layer_of
from xutils_jax.models.linen_modes import EVAL_ARGUMENTS, in_eval_mode

_SIDE = 32  # the side of a dummy input; most networks can halve it often enough
_MAX_TRIES = 6
_FLAX_NAMES = {"kernel", "bias", "scale", "embedding", "mean", "var"}


def layers_of(model: linen.Module, arrays: dict[str, Array], example: Any) -> dict[str, Layer]:
    """Find the layers that `setup` creates or that tracing `init` reaches. Nothing is computed.

    Without an `example`, dummy inputs are tried. They may miss layers, but never find a wrong one.
    """
    seen: dict[str, linen.Module] = {}
    owners = {path_of(name) for name in arrays}

    def note(module: Any) -> None:
        if isinstance(module, linen.Module) and module.scope is not None:
            is_new = dotted(module.path) not in seen
            seen.setdefault(dotted(module.path), module)
            for name in dir(module) if is_new else ():  # `dir` runs `setup`
                for attribute in tree_leaves(vars(module).get(name)) if name != "parent" else ():
                    note(attribute)

    def noting(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "setup":
            note(context.module)
        return in_eval_mode(method, args, kwargs, context)

    def trace(*inputs: Any, **named: Any) -> None:
        with linen.intercept_methods(noting):
            jax.eval_shape(lambda: model.init(jax.random.key(0), *inputs, **named))

    if isinstance(example, dict):
        trace(**example)
    elif example is not None:
        trace(*(example if isinstance(example, tuple) else [example]))
    for inputs in _dummy_inputs(model, arrays) if example is None else ():
        if not owners <= seen.keys():
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                trace(*map(jax.numpy.asarray, inputs))
    if not owners <= seen.keys():
        with suppress(Exception):  # a `setup` may want further random streams
            jax.eval_shape(
                lambda key: note(model.bind({}, rngs={"params": key}, mutable=True)),
                jax.random.key(0),
            )
    unseen = {path: UNSEEN for path in map(path_of, arrays) if path not in seen}
    custom = {path_of(name) for name in arrays if leaf_of(name) not in _FLAX_NAMES} & unseen.keys()
    layers = {path: _layer(path, seen, arrays) for path in seen}  # in the order of the call
    return layers | unseen | dict.fromkeys(custom, Layer("module"))


def _layer(path: str, seen: dict[str, linen.Module], arrays: dict[str, Array]) -> Layer:
    weight = arrays.get(dotted([path, "kernel"]), arrays.get(dotted([path, "scale"])))
    attribute, _, index = leaf_of(path).rpartition("_")
    parent = vars(seen.get(path_of(path), seen[path]))
    is_listed = index.isdigit() and isinstance(parent.get(attribute), Sequence)
    return replace(layer_of(seen[path], weight), is_listed=is_listed)


def _dummy_inputs(model: Any, arrays: dict[str, Array]) -> Iterator[list[Array]]:
    """Yield dummy arguments. Later ones copy the first, like a mask, or hold a single number."""
    parameters = inspect.signature(model).parameters.values() if callable(model) else ()
    needed = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    further = len([p for p in needed[1:] if p.name not in EVAL_ARGUMENTS])
    for shape, dtype in _likely_inputs(arrays):
        first = np.zeros(shape, dtype)
        for other in [first, np.zeros(1, np.float32)] if further else [None]:
            yield [first, *[other] * further]


def _likely_inputs(arrays: dict[str, Array]) -> Iterator[tuple[tuple[int, ...], Any]]:
    kernels = [array.shape for name, array in arrays.items() if name.endswith("kernel")]
    shapes = {(1, *[_SIDE] * (len(shape) - 2), shape[-2]) for shape in kernels if len(shape) > 1}
    if any(name.endswith("embedding") for name in arrays):
        yield (1, _SIDE), np.int32
    # The first layer tends to have the fewest channels.
    for shape in sorted(shapes, key=lambda shape: shape[::-1])[:_MAX_TRIES] or [(1, _SIDE)]:
        yield shape, np.float32
