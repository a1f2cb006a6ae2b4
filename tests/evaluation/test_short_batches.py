"""A short last batch runs as it is, so that no padding can reach a result."""

import numpy as np
import pytest

import xutils as xu
from tests.evaluation.test_evaluate import ACCURACY, BATCHES, W, X, linear
from tests.libraries import params
from xutils import metrics as M
from xutils.backend import arrays_for


@pytest.mark.parametrize("jit", [False, True])
def test_a_batch_level_loss_is_never_padded(framework, jit):
    def step(model, batch):
        return {"loss": (model(batch["x"]) ** 2).mean()}

    batches = [{"x": x} for x, _ in BATCHES]
    report = xu.evaluate(
        linear, batches, {"loss": M.Loss()}, step=step, variables={"w": framework(W)}, jit=jit
    )
    assert report["loss"] == pytest.approx(((X @ W) ** 2).mean())


def test_padding_does_not_reach_a_model_that_mixes_its_rows(framework):
    def centred(variables, inputs):
        return (inputs - inputs.mean(0)) @ variables

    batches = [(x, np.zeros((len(x), 3))) for x, _ in BATCHES]
    report = xu.evaluate(centred, batches, {"mse": M.MSE()}, variables=framework(W), jit=True)
    assert report["mse"] == pytest.approx(
        (np.concatenate([centred(W, x) for x, _ in BATCHES]) ** 2).mean()
    )


def in_batch_logits(pred, target):
    ops, _ = arrays_for(pred)
    own = ops.arange(len(pred), pred)
    return ops.xp.where(own[:, None] == own, -1e9, pred @ pred.T), ops.xp.zeros_like(target)


@pytest.mark.parametrize("place", ["step", "metric"])
def test_padding_does_not_become_in_batch_negatives(framework, place):
    def step(model, batch):
        pair = model(batch[0]), batch[1]
        pair = in_batch_logits(*pair) if place == "step" else pair
        return {"pred": pair[0], "target": pair[1], "mask": batch[2]}

    coupled = M.mean_of(lambda *pair: M.cross_entropy(*in_batch_logits(*pair)))
    metrics = {"ce": M.CrossEntropy() if place == "step" else coupled}
    batches = [(x, y, np.arange(len(x)) > 0) for x, y in BATCHES]
    report = xu.evaluate(
        linear, batches, metrics, step=step, variables={"w": framework(W)}, jit=True
    )
    assert report == pytest.approx(
        xu.evaluate(linear, batches, metrics, step=step, variables={"w": W}), rel=1e-5
    )


def test_samples_that_are_not_the_batchs_rows_are_not_padded(framework):
    batches = [(x[:, :1].T[0], x[:, 1]) for x, _ in BATCHES]  # each batch is a single clip
    report = xu.evaluate(
        lambda w, x: w * x, batches, {"snr": M.SNR()}, variables=framework(2.0), jit=True
    )
    assert report["snr"] == pytest.approx(np.mean([M.snr(2 * x, y) for x, y in batches]), rel=1e-5)


def compiled_mean(framework, batches, values_of, metric=None):
    return xu.evaluate(
        lambda weight, inputs: weight * inputs,
        batches,
        {"result": metric or M.Mean()},
        step=lambda model, batch: {"values": values_of(model(batch))},
        variables=framework(1.0),
        jit=True,
    )["result"]


def test_in_batch_recall_counts_only_real_candidates(framework):
    def hits(pairs):
        scores = pairs[:, 0] @ pairs[:, 1].T
        return (scores > scores.diagonal()[:, None]).sum(-1) < 5

    for seed in range(6):
        pairs = np.float32(np.random.default_rng(seed).normal(size=(52, 2, 4)))
        batches = [pairs[:32], pairs[32:]]
        expected = np.concatenate([hits(batch) for batch in batches]).mean()
        assert compiled_mean(framework, batches, hits) == pytest.approx(expected)


def test_a_step_sees_the_batchs_own_length(framework):
    batches = [np.ones(8), np.ones(3)]
    assert compiled_mean(framework, batches, lambda x: x / x.shape[0]) == pytest.approx(2 / 11)


def test_time_major_batches_keep_all_their_samples(framework):
    batches = [np.ones((steps, 8, 4)) for steps in (8, 5, 3)]
    assert compiled_mean(framework, batches, lambda x: x[-1, :, 0], M.Sum()) == 24


def only_of_eight(variables, inputs):
    return linear(variables, inputs.reshape(8, 5))


def test_a_step_that_needs_the_full_length_is_padded(framework):
    metrics = {"acc": M.Accuracy(), "each": M.PerSample(M.Accuracy())}
    report = xu.evaluate(only_of_eight, BATCHES, metrics, variables={"w": framework(W)}, jit=True)
    assert (report["acc"], len(report["each"])) == (pytest.approx(ACCURACY), 22)


@pytest.mark.parametrize("framework", params("jax"), indirect=True)
def test_a_value_of_the_whole_padded_batch_is_never_counted(framework):
    def step(model, batch):
        return {"loss": model(batch[0]).mean()}

    with pytest.raises(TypeError, match=r"(?s)reshape.*pad_batch"):
        xu.evaluate(
            only_of_eight, BATCHES, {"loss": M.Loss()}, step=step, variables={"w": framework(W)}
        )


def test_pad_batch_gives_one_compilation(framework, compilations):
    batches = [(*batch, mask) for batch, mask in [xu.data.pad_batch(b, 8) for b in BATCHES]]
    report = xu.evaluate(
        linear, batches, {"acc": M.Accuracy()}, variables={"w": framework(W)}, jit=True
    )
    assert (report["acc"], compilations()) == (pytest.approx(ACCURACY), 1)


@pytest.mark.parametrize("framework", params("jax"), indirect=True)
def test_padding_takes_no_other_axis_of_the_same_length_for_the_rows(framework):
    values = np.float32(np.random.default_rng(0).normal(size=(7, 4)))
    batches = [values[:4], values[4:]]
    assert compiled_mean(framework, batches, lambda x: x.reshape(4, 4)) == pytest.approx(
        values.mean()
    )
    with pytest.raises(TypeError, match="rows are the first axis"):
        compiled_mean(framework, batches, lambda x: x.reshape(4, 4).T)


@pytest.mark.parametrize("rows", [1, 3])
def test_rows_that_affect_one_another_are_not_padded(framework, rows):
    values = np.float32(np.random.default_rng(0).normal(size=(4 + rows, 2)))
    with pytest.raises((TypeError, RuntimeError), match="real rows change with the padding"):
        compiled_mean(framework, [values[:4], values[4:]], lambda x: x - x.reshape(4, 2).mean(0))


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_mean_loss_over_a_batch_with_padding_is_refused(framework, as_dict):
    def loss_with(reduced):
        def step(model, batch):
            inputs, mask = batch.values() if as_dict else batch
            return {"mask": mask, **reduced(model(inputs).sum(-1), mask)}

        batches = [xu.data.pad_batch(x, 8) for x, _ in BATCHES]
        batches = [{"inputs": x, "mask": mask} if as_dict else (x, mask) for x, mask in batches]
        variables = {"w": framework(W)}
        return xu.evaluate(linear, batches, {"": M.Loss()}, step=step, variables=variables)[""]

    with pytest.raises(ValueError, match="a loss for each row"):
        loss_with(lambda each, mask: {"loss": each.mean()})
    expected = pytest.approx((X @ W).sum(-1).mean(), rel=1e-5)
    assert loss_with(lambda each, mask: {"loss": each}) == expected
    assert (
        loss_with(lambda x, mask: {"loss": x.sum() / mask.sum(), "count": mask.sum()}) == expected
    )
