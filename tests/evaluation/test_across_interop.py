"""torch and JAX in one program."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import xutils as xu
from tests.evaluation.test_evaluate import ACCURACY, W, X, Y, linear
from xutils import metrics as M


def test_torch_beside_jax_is_an_error():
    with pytest.raises(ValueError, match="torch arrays beside jax arrays"):
        M.snr(torch.ones(2), jnp.ones(2))
    evaluator = xu.Evaluator({"mean": M.Mean()})
    evaluator.update(torch.ones(2))
    with pytest.raises(ValueError, match="beside"):
        evaluator.update(jnp.ones(2))


def test_a_torch_loader_feeds_a_jax_model():
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), batch_size=8)
    metrics = {"acc": M.Accuracy()}
    compiled = xu.evaluate(linear, loader, metrics, variables={"w": jnp.asarray(W)})
    plain = xu.evaluate(lambda inputs: jnp.asarray(inputs.numpy()) @ W, loader, metrics)
    assert compiled == plain == pytest.approx({"acc": ACCURACY})


def test_jax_batches_feed_a_torch_model():
    batches = [(jnp.asarray(X, jnp.bfloat16), jnp.asarray(X, jnp.bfloat16) + 1)]
    report = xu.evaluate(torch.nn.Identity(), batches, {"mae": M.MAE()})
    assert report["mae"] == pytest.approx(
        np.mean(np.float32(batches[0][1]) - np.float32(batches[0][0]))
    )


def test_a_stream_goes_on_in_the_other_framework():
    metrics = {
        "acc": M.Accuracy(),
        "auroc": M.AUROC(3, from_logits=False),
        "std": M.Std().on(values="pred"),
    }
    first, second, whole = (xu.Evaluator(metrics) for _ in range(3))
    scores = np.float32(X @ W)
    first.update(torch.tensor(scores[:9]), Y[:9])
    second.load_state_dict(first.state_dict())
    second.update(jnp.asarray(scores[9:]), Y[9:])
    whole.update(scores, Y)
    assert second.compute() == pytest.approx(whole.compute())
