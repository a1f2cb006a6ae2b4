"""A compiled step must not keep the values that it once read from outside itself."""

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
from tests.libraries import environment, params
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


# Each gives a function that reads a value, and one that writes it.


def a_global():
    return lambda: sum(SCALE for _ in range(1)), lambda value: globals().update(SCALE=value)


def an_attribute(holder):
    return lambda: holder.scale, functools.partial(setattr, holder, "scale")


def an_attribute_of_a_base_class():
    base = type("Base", (), {})
    return an_attribute(type("Settings", (base,), {})())[0], an_attribute(base)[1]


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
    "object of much else": lambda: an_attribute(SimpleNamespace(rest=list(range(300_000)))),
    "module": lambda: an_attribute(ModuleType("settings")),
    "class": an_attribute_of_a_base_class,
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
def test_a_change_that_does_not_matter_is_traced_but_not_compiled(framework, caplog):
    import jax

    run = SimpleNamespace(scale=2, epoch=0, traces=0)

    def model(weight, inputs):
        run.traces += 1
        return weight * inputs * run.scale

    with jax.log_compiles():
        for run.epoch, traces in [(0, 1), (0, 1), (1, 2), (1, 2)]:
            assert (error_of(model, framework), run.traces) == (2, traces)
    assert caplog.text.count("Finished XLA compilation of jit(step)") == 1


@only_jax
def test_new_classes_elsewhere_cause_no_trace(framework, compilations):
    import jax
    from flax import nnx

    class Doubling(nnx.Module):
        def __init__(self):
            self.weights = nnx.data({"scale": framework(2.0)})

        def __call__(self, inputs):
            return inputs * self.weights["scale"]

    for _ in range(2):
        unrelated = jax.tree_util.register_static(type("Unrelated", (), {}))
        assert not issubclass(unrelated, Doubling)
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
