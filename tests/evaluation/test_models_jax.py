"""`evaluate` on NNX and Linen modules."""

import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx
from flax.errors import FlaxError
from flax.training.train_state import TrainState

import xutils as xu
from tests.evaluation.test_evaluate import BATCHES, X, Y
from xutils import metrics as M

METRICS = {"ce": M.CrossEntropy()}
pytestmark = pytest.mark.parametrize("framework", ["jax"], indirect=True)


def loss_of(logits):
    return float(optax.softmax_cross_entropy_with_integer_labels(logits, Y).mean())


@pytest.fixture
def model(framework):
    rngs = nnx.Rngs(0)
    layers = [nnx.Linear(5, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)]
    return nnx.Sequential(*layers, nnx.Linear(8, 3, rngs=rngs))


@pytest.mark.parametrize("jit", [True, False])
def test_training_in_between_compiles_nothing_more(model, compilations, jit):
    for _ in range(2):
        model.train()
        model(X)  # moves the batch statistics and the dropout stream
        model.layers[0].kernel[...] *= 2
        report = xu.evaluate(model, BATCHES, METRICS, jit=jit)
        model.eval()
        assert report["ce"] == pytest.approx(loss_of(model(X)), rel=1e-5)
    assert compilations() == (2 if jit else 0)  # for the full batches, and for the last


def test_each_submodules_mode_comes_back_even_after_an_exception(model):
    model.layers[1].eval()

    def step(model, batch):
        assert model.layers[2].deterministic
        raise KeyError("from the step")

    with pytest.raises(KeyError, match="from the step"):
        xu.evaluate(model, BATCHES, METRICS, step=step)
    assert model.layers[1].use_running_average
    assert not model.layers[2].deterministic


def test_a_model_that_samples_draws_anew_for_each_batch_and_is_left_as_it_was(framework):
    class Noise(nnx.Module):
        def __init__(self):
            self.rngs = nnx.Rngs(0)

        def __call__(self, inputs):
            return jax.random.normal(self.rngs(), inputs.shape)

    model, metrics = Noise(), {"each": M.PerSample(M.MAE())}
    first, second = (
        xu.evaluate(model, [(np.ones(1), np.ones(1))] * 3, metrics)["each"] for _ in "12"
    )
    assert len(set(first)) == 3
    np.testing.assert_array_equal(first, second)


def test_an_nnx_module_may_have_a_dict_among_its_attributes(framework, compilations):
    class Shift(nnx.Module):
        def __init__(self):
            self.settings = {"by": 1}

        def __call__(self, inputs):
            return inputs + self.settings["by"]

    model = Shift()
    for by, compiled in [(1, 1), (1, 1), (2, 2)]:
        model.settings["by"] = by
        assert xu.evaluate(model, [(X, X)], {"mae": M.MAE()})["mae"] == pytest.approx(by)
        assert compilations() == compiled


class Classifier(linen.Module):
    widths: list

    @linen.compact
    def __call__(self, inputs, train=True):
        hidden = linen.BatchNorm(use_running_average=not train)(linen.Dense(self.widths[0])(inputs))
        return linen.Dense(self.widths[1])(linen.Dropout(0.5, deterministic=not train)(hidden))


def test_a_linen_module_runs_in_eval_mode_with_its_variables(framework, compilations):
    for seed in range(2):
        model = Classifier([8, 3])
        variables = model.init(jax.random.key(seed), X, train=False)
        expected = loss_of(model.apply(variables, X, train=False))
        assert xu.evaluate(model, BATCHES, METRICS, variables=variables)["ce"] == pytest.approx(
            expected, rel=1e-5
        )
    assert compilations() == 2

    def step(model, batch):
        return {"pred": model(batch[0]), "target": batch[1]}

    on_host = jax.device_get(variables)
    assert xu.evaluate(model, BATCHES, METRICS, variables=on_host, step=step)[
        "ce"
    ] == pytest.approx(expected, rel=1e-5)
    assert xu.evaluate(model.apply, BATCHES, METRICS, variables=variables)["ce"] == pytest.approx(
        expected, rel=1e-5
    )
    for unbound in (model, model.apply):
        with pytest.raises(ValueError, match="pass variables="):
            xu.evaluate(unbound, BATCHES, METRICS)


@pytest.mark.parametrize("model", [linen.Dense(3), linen.Sequential([linen.Dense(3)])])
def test_parameters_in_place_of_the_variables_are_named(framework, model):
    parameters = model.init(jax.random.key(0), X)["params"]
    with pytest.raises(FlaxError, match="variables= takes every collection"):
        xu.evaluate(model, BATCHES, METRICS, variables=parameters)


def test_a_linen_module_may_have_an_array_among_its_fields(framework):
    class Shift(linen.Module):
        by: np.ndarray

        def __call__(self, inputs):
            return inputs + self.by

    for by in (1, 2):
        report = xu.evaluate(Shift(np.full(5, by)), [(X, X)], {"mae": M.MAE()}, variables={})
        assert report["mae"] == pytest.approx(by)


class Sampler(linen.Module):
    @linen.compact
    def __call__(self, inputs, train=True):
        noise = jax.random.normal(self.make_rng("noise"), inputs.shape)
        return Classifier([8, 3])(inputs + noise, train)


@pytest.mark.parametrize("jit", [True, False])
def test_a_step_may_give_a_linen_module_random_keys(framework, jit):
    model, rngs = Sampler(), {"noise": jax.random.key(1)}
    variables = model.init(jax.random.key(0), X, train=False)

    def step(model, batch):
        return {"pred": model(batch[0], rngs=rngs), "target": batch[1]}

    report = xu.evaluate(model, [(X, Y)], METRICS, variables=variables, step=step, jit=jit)
    expected = loss_of(model.apply(variables, X, train=False, rngs=rngs))
    assert report["ce"] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(FlaxError, match=r"model\(inputs, rngs="):
        xu.evaluate(model, [(X, Y)], METRICS, variables=variables, jit=jit)


def test_the_variables_may_be_a_train_state(framework):
    class WithStatistics(TrainState):
        batch_stats: dict

    model = Classifier([8, 3])
    variables = model.init(jax.random.key(0), X, train=False)
    expected = pytest.approx(loss_of(model.apply(variables, X, train=False)), rel=1e-5)
    usual = {"apply_fn": model.apply, "tx": optax.adam(0.1)}
    whole = TrainState.create(params=variables, **usual)
    for state in (WithStatistics.create(**variables, **usual), whole):
        for called in (model, state.apply_fn):
            assert xu.evaluate(called, [(X, Y)], METRICS, variables=state)["ce"] == expected
    assert xu.training.measure_inference_time(model, X, variables=whole, repetitions=1).mean > 0
