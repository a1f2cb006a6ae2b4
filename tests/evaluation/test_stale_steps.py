"""A compiled step must not keep the values that it once read from outside itself."""

import contextvars
import functools
import gc
import subprocess
import sys
import weakref
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import xutils as xu
from tests.libraries import TORCH_COMPILERS, environment, params
from xutils import metrics as M

BATCHES = [(np.ones(2), np.zeros(2))]
METRICS = {"mae": M.MAE()}
SCALE = None
only_jax = pytest.mark.parametrize("framework", params("jax"), indirect=True)


def scaled(weight, inputs):
    return weight * inputs


def error_of(model, framework, **options):
    return xu.evaluate(model, BATCHES, METRICS, variables=framework(1.0), jit=True, **options)[
        "mae"
    ]


def test_a_step_sees_its_closure_anew(framework):
    def step(model, batch):
        return {"pred": model(batch[0]) * scale, "target": batch[1]}

    for scale in (2, 5):
        assert error_of(scaled, framework, step=step) == scale


def test_a_step_may_be_an_object_that_has_no_hash(framework):
    @dataclass
    class Step:
        scales: object

        def __call__(self, model, batch):
            return {"pred": model(batch[0]) * self.scales, "target": batch[1]}

    first, second = Step(framework([2.0, 2.0])), Step(framework([3.0, 3.0]))
    assert error_of(scaled, framework, step=first) == 2
    assert error_of(scaled, framework, step=second) == 3
    first.scales = framework([5.0, 5.0])
    assert error_of(scaled, framework, step=first) == 5


def test_a_new_or_reset_evaluator_sees_a_metrics_closure_anew(framework):
    scale, metrics = 0, {"mean": M.Mean().on(values=lambda pred: pred * scale)}
    kept = xu.Evaluator(metrics, jit=True)
    for scale, evaluator in [(2, kept), (3, kept), (5, xu.Evaluator(metrics, jit=True))]:
        evaluator.reset()
        evaluator.update(framework(np.ones(2)))
        assert evaluator.compute() == {"mean": scale}


# Each of these factories returns a function that reads a value, and a function that writes it.


def a_global():
    return lambda: sum(SCALE for _ in range(1)), lambda value: globals().update(SCALE=value)


def an_attribute(holder):
    return lambda: holder.scale, functools.partial(setattr, holder, "scale")


def an_attribute_of_a_base_class():
    base = type("Base", (), {})
    return an_attribute(type("Settings", (base,), {})())[0], an_attribute(base)[1]


def a_context_variable():
    variable = contextvars.ContextVar("scale")
    return variable.get, variable.set


def a_module_that_the_step_imports():
    def read():
        from tests.evaluation import test_stale_steps

        return test_stale_steps.SCALE

    return read, lambda value: globals().update(SCALE=value)


def a_numpy_array(size):
    array = np.zeros(size, np.float32)
    return lambda: array[-1], array.fill


def a_jax_array():
    import jax.numpy as jnp

    statistics = {}
    return lambda: statistics["mean"].mean(), lambda v: statistics.update(mean=jnp.full(4096, v))


def the_weights_of_another_model():
    from flax import nnx

    rngs = nnx.Rngs(0)
    teacher = nnx.Sequential(nnx.Linear(1, 1, rngs=rngs), nnx.Dropout(0.0, rngs=rngs))

    def write(value):
        teacher.layers[0].kernel[...] = np.full((1, 1), value, np.float32)

    return lambda: teacher(np.ones(1)), write


PLACES = {
    "global": a_global,
    "object": lambda: an_attribute(SimpleNamespace()),
    "module": lambda: an_attribute(ModuleType("settings")),
    "class": an_attribute_of_a_base_class,
    "context variable": a_context_variable,
    "own import": a_module_that_the_step_imports,
    "small array": lambda: a_numpy_array(3),
    "large array": lambda: a_numpy_array(2**23),
    "jax array": a_jax_array,
    "nnx module": the_weights_of_another_model,
}


@only_jax
@pytest.mark.parametrize("place", PLACES)
def test_a_change_is_seen_wherever_the_value_is_kept(framework, place):
    read, write = PLACES[place]()

    def model(weight, inputs):
        return weight * inputs * read()

    for value in (2.0, 5.0):
        write(value)
        assert error_of(model, framework) == value


@pytest.mark.jax
def test_constants_that_jax_passes_as_arguments_are_seen_too():
    code = """
import jax.numpy as jnp, xutils as xu
metrics = {"mean": xu.metrics.Mean().on(values=lambda pred: pred * scales)}
for value in (2, 5):
    scales, evaluator = jnp.full(4096, value), xu.Evaluator(metrics)
    evaluator.update(jnp.ones(4096))
    print(evaluator.compute()["mean"])
"""
    variables = {**environment(), "JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS": "1"}  # read at import
    printed = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert printed.split() == ["2.0", "5.0"]


@only_jax
def test_each_evaluation_traces_once_and_only_a_new_program_compiles(framework, compilations):
    run = SimpleNamespace(traces=0)

    def model(weight, inputs):
        run.traces += 1
        return weight * inputs * run.scale

    for traces, (run.scale, programs) in enumerate([(2, 1), (2, 1), (3, 2), (2, 2)], start=1):
        report = xu.evaluate(model, BATCHES * 3, METRICS, variables=framework(1.0))
        assert (report["mae"], run.traces, compilations()) == (run.scale, traces, programs)


@only_jax
def test_built_in_metrics_are_not_traced_again(framework, compilations, monkeypatch):
    batch = framework(np.ones(2**15)), framework(np.zeros(2**15))  # too large to be buffered

    def errors():
        (evaluator := xu.Evaluator(METRICS)).update(*batch)
        reports = (
            evaluator.compute(),
            xu.evaluate(scaled, [batch], METRICS, variables=framework(2.0)),
        )
        return [report["mae"] for report in reports]

    errors()
    monkeypatch.delattr(M.MAE, "per_sample")
    assert (errors(), compilations()) == ([1, 2], 2)


@only_jax
@pytest.mark.parametrize("size", [2, 2**15])
def test_a_new_function_that_does_the_same_compiles_nothing(framework, compilations, size):
    for _ in range(2):
        metrics = {
            "on": M.Mean().on(values=lambda pred: 2 * pred),
            "of": M.mean_of(lambda x: 3 * x),
        }
        (evaluator := xu.Evaluator(metrics)).update(framework(np.ones(size)))
        assert (evaluator.compute(), compilations()) == ({"on": 2, "of": 3}, 1)


@only_jax
def test_programs_that_differ_in_one_detail_are_told_apart(framework):
    import jax
    import jax.numpy as jnp

    def with_own_gradient(scale):
        function = jax.custom_jvp(lambda x: scale * x)
        function.defjvps(lambda tangent, result, x: tangent)
        return function

    functions = [
        *[lambda x, axis=axis: jnp.cumsum(x, axis) for axis in (0, 1)],
        *[lambda x, zero=zero: jnp.copysign(x, zero) for zero in (0.0, -0.0)],
        *[lambda x, power=power: x**power for power in (2, 3)],
        *[lambda x, scale=scale: jax.jit(lambda x: scale * x)(x) for scale in (2, 3)],
        *[lambda x, n=n: jax.lax.fori_loop(0, n, lambda _, x: x + 1, x) for n in (2, 3)],
        *map(with_own_gradient, (2, 3)),
        lambda x: x - x[::-1] * x,
        lambda x: x[::-1] * x - x,
    ]
    inputs = framework([[1.0, 2.0], [3.0, 5.0]])
    for function in functions:
        report = xu.evaluate(
            lambda _, x, function=function: function(x),
            [(inputs, 0 * inputs)],
            {"sum": M.Sum().on(values="pred")},
            variables=inputs,
        )
        assert report["sum"] == function(inputs).sum()


@only_jax
def test_programs_that_differ_only_in_what_they_read_are_told_apart(framework):
    batches = [{"a": np.full(2, 3.0), "b": np.full(2, 7.0)}]
    for key, expected in [("a", 3), ("b", 7)]:
        report = xu.evaluate(
            scaled,
            batches,
            {"mean": M.Mean()},
            step=lambda model, batch, key=key: {"values": model(batch[key])},
            variables=framework(1.0),
        )
        assert report["mean"] == expected


@only_jax
def test_a_callback_is_the_present_one(framework):
    import jax

    for scale in (2, 5):

        def model(weight, inputs, scale=scale):
            return jax.pure_callback(lambda x: x * scale, inputs, inputs)

        assert error_of(model, framework) == scale


@pytest.mark.parametrize("framework", params(*TORCH_COMPILERS), indirect=True)
def test_a_hook_that_comes_or_goes_is_seen(framework):
    from torch import nn

    model = nn.Sequential(nn.Identity())

    def error():
        return xu.evaluate(model, BATCHES, METRICS, jit=True)["mae"]

    assert error() == 1
    with model[0].register_forward_hook(lambda module, inputs, output: 3 * output):
        assert error() == 3
    with model.register_forward_pre_hook(lambda module, inputs: 5 * inputs[0]):
        assert error() == 5
    assert error() == 1
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, out: 2 * out):
        assert error() == 4


@only_jax
def test_a_new_model_of_the_same_program_compiles_nothing(framework, compilations):
    from flax import nnx

    class Doubling(nnx.Module):
        def __init__(self):
            self.weights = nnx.data({"scale": framework(2.0)})

        def __call__(self, inputs):
            return inputs * self.weights["scale"]

    for _ in range(2):
        assert xu.evaluate(Doubling(), BATCHES, METRICS)["mae"] == 2
    assert compilations() == 1


@only_jax
def test_weights_within_reach_are_not_kept_alive(framework):
    run = SimpleNamespace(scale=2, optimizer={"moments": framework(np.ones(3))})
    moments = weakref.ref(run.optimizer["moments"])
    assert error_of(lambda weight, inputs: weight * inputs * run.scale, framework) == 2
    run.optimizer = None
    gc.collect()
    assert moments() is None
