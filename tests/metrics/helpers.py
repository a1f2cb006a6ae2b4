"""Short ways to run a metric and to compare results."""

import dataclasses
import functools

import numpy as np

import xutils as xu
from tests.libraries import to_numpy
from xutils._util import tree_map
from xutils.backend import arrays_for


def take(inputs, index):
    return {name: array[index] for name, array in inputs.items()}


def flat(result, prefix=""):
    """A result, or a reference's, as a dict of flat names like a Report's."""
    if not isinstance(result, dict):
        return {prefix: result}
    return {k: v for key, part in result.items() for k, v in flat(part, f"{prefix}/{key}").items()}


def on(lib, inputs):
    return {name: lib(array) for name, array in inputs.items()}


def run(lib, metric, *inputs, **named):
    """The result of one batch, in NumPy."""
    state = metric.init(lib(0.0))
    state = metric.update(state, *map(lib, inputs), **on(lib, named))
    return tree_map(to_numpy, metric.compute(state))


def fed(metric, *batches):
    evaluator = xu.Evaluator({"": metric})
    for batch in batches:
        evaluator.update(**batch)
    return evaluator


def reported(metric, *batches):
    return dict(fed(metric, *batches).compute())


def assert_same(result, expected, rtol=1e-5):
    result, expected = flat(result), flat(expected)
    assert result.keys() == expected.keys()
    for key, value in result.items():
        value = to_numpy(value)
        assert value.shape == np.shape(expected[key]), key
        np.testing.assert_allclose(
            value, to_numpy(expected[key]), rtol=rtol, atol=rtol / 10, err_msg=key
        )


def bounded(metric, capacity):
    """The metric with a state of fixed size."""
    if (
        hasattr(metric, "capacity")
        and metric.capacity is None
        and not getattr(metric, "bins", None)
        and not getattr(metric, "relative_error", None)
    ):
        return dataclasses.replace(metric, capacity=capacity)
    if hasattr(metric, "metric"):
        return dataclasses.replace(metric, metric=bounded(metric.metric, capacity))
    return metric


@functools.cache
def compiled_update(metric, ops):
    return ops.compiler.jit(metric.update)


def update(lib, metric, state, inputs):
    """On JAX through jit, which is how it is used, and is quicker than compiling each operation."""
    ops, _ = arrays_for(lib(0.0))
    if ops.compiler.is_on_by_default:
        return compiled_update(metric, ops)(state, **inputs)
    return metric.update(state, **inputs)


def metric_for(lib, row):
    return bounded(row.metric, 90) if lib.backend == "jax" else row.metric


def result_of(lib, row, inputs):
    metric = metric_for(lib, row)
    return metric.compute(update(lib, metric, metric.init(lib(0.0)), on(lib, inputs)))
