"""Modules that the user's code holds run in eval mode too."""

import functools
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import xutils as xu
from tests.libraries import params
from xutils import metrics as M

X = np.float32(np.random.default_rng(0).normal(size=(64, 4)))
METRICS = {"acc": M.Accuracy()}
NETWORK = None


def network(framework):
    """The identity in eval mode, and a function that tells whether it is in training mode."""
    if framework.backend == "torch":
        from torch import nn

        model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5)).to(framework.device)
        return model, lambda: all(module.training for module in model.modules())
    from flax import nnx

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    return model, lambda: not (model.layers[0].use_running_average or model.layers[1].deterministic)


def call(model, inputs):
    return model(inputs)


@dataclass(slots=True)
class Predictor:
    net: object
    other: object = None

    def __call__(self, inputs):
        return self.predict(inputs)

    def predict(self, inputs):
        return self.current(inputs)

    @property
    def current(self):
        return self.net


def in_a_global(model):
    globals()["NETWORK"] = model
    return lambda inputs: [NETWORK(inputs) for _ in range(1)][0]  # noqa: RUF015


def in_a_python_module(model):
    settings = ModuleType("settings")
    settings.__file__, settings.net = __file__, model
    return lambda inputs: settings.net(inputs)


def in_a_cache(model):
    models = [model]
    load = functools.cache(lambda: models.pop())
    load()
    return lambda inputs: load()(inputs)


def by_its_name(model, name="net"):
    holder = SimpleNamespace(net=model)
    return lambda inputs: getattr(holder, name)(inputs)


HOLDERS = {
    "closure": lambda model: lambda inputs: model(inputs),
    "default": lambda model: lambda inputs, model=model: model(inputs),
    "partial": lambda model: functools.partial(call, model),
    "object": Predictor,
    "method": lambda model: Predictor(model).predict,
    "ensemble": lambda model: lambda x, nets={"a": [model]}: sum(net(x) for net in nets["a"]),
    "global": in_a_global,
    "python module": in_a_python_module,
    "cache": in_a_cache,
    "getattr": by_its_name,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_module_in_a_callable_runs_in_eval_mode_and_gets_its_mode_back(framework, holder):
    model, is_training = network(framework)
    batches = [(framework(X), X.argmax(-1))]
    assert xu.evaluate(HOLDERS[holder](model), batches, METRICS) == {"acc": 1}
    assert is_training()


@pytest.mark.parametrize("jit", [False, True])
def test_a_module_that_the_step_closes_over(framework, jit):
    (model, _), (head, is_training) = network(framework), network(framework)

    def step(model, batch):
        return {"pred": head(model(batch)), "target": batch.argmax(-1)}

    assert xu.evaluate(model, [X], METRICS, step=step, jit=jit) == {"acc": 1}
    assert is_training()


def test_a_module_that_the_code_never_names_is_left_to_its_training(framework):
    (model, _), (other, is_training) = network(framework), network(framework)

    def batches():
        assert is_training()
        yield framework(X), X.argmax(-1)

    assert xu.evaluate(Predictor(model, other), batches(), METRICS) == {"acc": 1}


def test_a_module_that_is_loaded_at_the_first_call_must_be_in_eval_mode(framework):
    def accuracy(prepare):
        @functools.cache
        def load():
            model, _ = network(framework)
            prepare(model)
            return model

        return xu.evaluate(lambda x: load()(x), [(framework(X), X.argmax(-1))], METRICS)["acc"]

    with pytest.raises(ValueError, match="loaded during the run, and is in training mode"):
        accuracy(lambda model: None)
    assert accuracy(lambda model: model.eval()) == 1


def test_a_step_may_ask_for_training_mode(framework):
    model, is_training = network(framework)

    def sample(inputs):
        model.train()
        return model(inputs)

    assert xu.evaluate(sample, [(framework(X), X.argmax(-1))], METRICS)["acc"] < 0.8
    assert is_training()


def test_timing_covers_a_held_module_too(framework):
    (model, is_training), modes = network(framework), []

    def predict(inputs):
        modes.append(is_training())
        return model(inputs)

    xu.training.measure_inference_time(predict, framework(X), repetitions=1, warmup=1)
    assert (modes, is_training()) == ([False, False], True)


@pytest.mark.jax
@pytest.mark.parametrize("wrapper", ["none", "jitted function", "jitted module"])
def test_an_equinox_module_in_a_closure_must_be_in_inference_mode(wrapper):
    import equinox as eqx
    import jax

    def accuracy(model):
        model = eqx.filter_jit(model) if wrapper == "jitted module" else model

        def predict(inputs):
            return model(inputs, key=jax.random.key(0))

        function = eqx.filter_jit(predict) if wrapper == "jitted function" else predict
        return xu.evaluate(function, [(X, X.argmax(-1))], METRICS)["acc"]

    with pytest.raises(ValueError, match=r"training mode.*inference_mode\(module\)"):
        accuracy(eqx.nn.Dropout(0.5))
    assert accuracy(eqx.nn.inference_mode(eqx.nn.Dropout(0.5))) == 1
    assert accuracy(eqx.nn.Dropout(0.0)) == 1


@pytest.mark.jax
def test_a_closure_may_switch_its_equinox_module_itself():
    import equinox as eqx

    model = eqx.nn.Dropout(0.5)
    for predict in (lambda x: model(x, inference=True), lambda x: eqx.nn.inference_mode(model)(x)):
        assert xu.evaluate(predict, [(X, X.argmax(-1))], METRICS) == {"acc": 1}


@pytest.mark.parametrize("framework", params("jax"), indirect=True)
def test_the_graph_of_a_split_nnx_module_must_be_in_eval_mode(framework):
    from flax import nnx

    def accuracy(model):
        graph, state = nnx.split(model)

        def predict(state, inputs):
            return nnx.merge(graph, state, copy=True)(inputs)

        return xu.evaluate(predict, [(X, X.argmax(-1))], METRICS, variables=state)["acc"]

    model, _ = network(framework)
    for training in (model, *model.layers):
        with pytest.raises(ValueError, match=r"call eval\(\) on the module before nnx.split"):
            accuracy(training)
    model.eval()
    assert accuracy(model) == accuracy(nnx.Dropout(0.0, rngs=nnx.Rngs(0))) == 1


@pytest.mark.jax
def test_a_linen_module_in_a_closure_gets_its_eval_arguments():
    import jax
    from flax import linen

    class Dropping(linen.Module):
        @linen.compact
        def __call__(self, inputs, train=True):
            return linen.Dropout(0.5, deterministic=not train)(inputs)

    for model in (Dropping(), linen.Dropout(0.5), linen.Dropout(0.5, deterministic=True)):

        def predict(inputs, model=model):
            return model.apply({}, inputs, rngs={"dropout": jax.random.key(0)})

        assert xu.evaluate(predict, [(X, X.argmax(-1))], METRICS) == {"acc": 1}
