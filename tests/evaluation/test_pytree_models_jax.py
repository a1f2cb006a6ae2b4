"""Equinox models and `flax.struct` dataclasses evaluate, save, load and count like the others."""

import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest
from flax import struct

import xutils as xu
from tests.evaluation.test_evaluate import BATCHES, X
from tests.evaluation.test_models_jax import METRICS, loss_of
from tests.libraries import environment
from xutils import serialization, training


class Network(eqx.Module):
    layers: list
    dropout: eqx.nn.Dropout
    steps: jax.Array

    def __init__(self, seed):
        first, second = jax.random.split(jax.random.key(seed))
        self.layers = [
            eqx.nn.Linear(5, 4, key=first),
            jax.nn.relu,
            eqx.nn.MLP(4, 3, 2, 1, key=second),
        ]
        self.dropout, self.steps = eqx.nn.Dropout(0.5), jax.numpy.array(seed)

    def __call__(self, inputs):
        for layer in self.layers:
            inputs = jax.vmap(layer)(inputs)
        return self.dropout(inputs)  # dropout needs a key, except in inference mode


@struct.dataclass
class Affine:
    kernel: jax.Array
    bias: jax.Array
    activation: object = struct.field(pytree_node=False, default=jax.numpy.tanh)

    def __call__(self, inputs):
        return self.activation(inputs @ self.kernel) + self.bias


def affine(seed):
    return Affine(jax.random.normal(jax.random.key(seed), (5, 3)), jax.numpy.arange(3.0))


def outputs_of(model):
    return eqx.nn.inference_mode(model)(X)


each_kind = pytest.mark.parametrize("make", [Network, affine])


@each_kind
@pytest.mark.parametrize("framework", ["jax"], indirect=True)
def test_it_compiles_with_the_metrics_once_for_all_weights(make, compilations, caplog):
    for model in map(make, (0, 1)):
        report = xu.evaluate(model, BATCHES, METRICS)
        assert report["ce"] == pytest.approx(loss_of(outputs_of(model)), rel=1e-5)
    assert (compilations(), caplog.text) == (2, "")


def test_a_model_of_one_sample_is_told_to_be_mapped():
    model = eqx.nn.Linear(5, 3, key=jax.random.key(0))
    with pytest.raises(TypeError, match="filter_vmap"):
        xu.evaluate(model, BATCHES, METRICS)
    report = xu.evaluate(eqx.filter_vmap(model), BATCHES, METRICS)
    assert report["ce"] == pytest.approx(loss_of(jax.vmap(model)(X)), rel=1e-5)


@each_kind
def test_it_is_saved_and_loaded(make, tmp_path):
    saved, template = make(0), make(1)
    serialization.save(tmp_path / "model", saved)
    assert eqx.tree_equal(serialization.load(tmp_path / "model", like=template), saved)
    assert eqx.tree_equal(template, make(1))

    checkpoints, parts = serialization.Checkpointer(tmp_path), {"model": template}
    checkpoints.save(1, {"model": serialization.copy_state(saved)})
    checkpoints.restore(parts)
    np.testing.assert_array_equal(outputs_of(parts["model"]), outputs_of(saved))


def test_a_misfit_is_named_by_its_path(tmp_path):
    serialization.save(tmp_path / "model", eqx.nn.MLP(2, 3, 4, 1, key=jax.random.key(0)))
    with pytest.raises(
        serialization.CheckpointError, match=r"layers/0/weight .*\(4, 2\).*\(5, 2\)"
    ):
        serialization.load(tmp_path / "model", like=eqx.nn.MLP(2, 3, 5, 1, key=jax.random.key(0)))


@pytest.mark.parametrize(("make", "count"), [(Network, 24 + 10 + 9), (affine, 18)])
def test_its_parameters_are_counted_decayed_and_timed(make, count):
    model = make(0)
    weights = eqx.filter(model, eqx.is_inexact_array)
    assert training.count_parameters(model) == count
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)])
    assert training.global_norm(weights) == pytest.approx(np.linalg.norm(flat))

    groups = training.weight_decay_groups(model, 1.0)
    optimizer = training.make_optimizer(groups, {"name": "sgd", "args": {"lr": 1.0}})
    still = jax.tree.map(jax.numpy.zeros_like, weights)
    updates, _ = optimizer.update(still, optimizer.init(weights), weights)
    for update, weight in zip(*map(jax.tree.leaves, (updates, weights)), strict=True):
        np.testing.assert_array_equal(update, -weight * (weight.ndim > 1))
    assert training.measure_inference_time(model, X, repetitions=2).median > 0


def test_running_statistics_are_no_parameters():
    assert training.count_parameters(eqx.nn.BatchNorm(4, "batch", mode="batch")) == 8


def test_an_equinox_program_never_imports_flax(tmp_path):
    code = """
import sys, equinox as eqx, jax, numpy as np, xutils as xu
model = eqx.filter_vmap(eqx.nn.MLP(2, 2, 2, 1, key=jax.random.key(0)))
xu.evaluate(model, [(np.ones((1, 2)), np.zeros(1, int))], {"acc": xu.metrics.Accuracy()})
xu.serialization.save("model", model)
loaded = xu.serialization.load("model", like=model)
print(xu.training.count_parameters(loaded), "flax" in sys.modules)
"""
    command = [sys.executable, "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment()).split() == [
        b"12",
        b"False",
    ]


def test_a_jitted_model_runs_in_inference_mode_too():
    model = Network(0)
    report = xu.evaluate(eqx.filter_jit(model), BATCHES, METRICS)
    assert report["ce"] == pytest.approx(loss_of(outputs_of(model)), rel=1e-5)


def test_a_pytree_of_numpy_weights_stays_in_numpy():
    model = Affine(np.ones((1, 1)), np.zeros(1), np.positive)
    batches = [(np.full((1, 1), 1e8 + 1), np.full((1, 1), 1e8))]
    assert xu.evaluate(model, batches, {"mae": xu.metrics.MAE()}) == {"mae": 1}
