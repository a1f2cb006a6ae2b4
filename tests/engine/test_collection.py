"""A collection gives what its metrics give alone, and does their common work once."""

import pickle
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics.every_metric import assert_reports, extras_of, metrics_of, padded_to
from tests.metrics.helpers import assert_same, on
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._util import tree_map
from xutils.backend import host

RNG = np.random.default_rng(0)
LOGITS, LABELS = np.float32(RNG.normal(size=(24, 4))), RNG.integers(0, 4, 24)
BATCH = {"pred": LOGITS, "target": LABELS}
CLASSIFYING = {
    "acc": M.Accuracy(),
    "top2": M.Accuracy(2),
    "precision": M.Precision(4),
    "recall": M.Recall(4, None),
    "f1": M.F1(4),
    "mcc": M.MatthewsCorrelation(4),
    "ce": M.CrossEntropy(),
    "perplexity": M.Perplexity(),
    "ece": M.CalibrationError(from_logits=True),
}
# Each metric differs from another in one option, so the two must not share their work.
NEAR_TWINS = {
    "plain": M.F1(4),
    "ignoring": M.F1(4, ignore_index=0),
    "ignoring another": M.F1(4, ignore_index=1),
    "other scores": M.F1(4).on(pred="other"),
    "negated": M.F1(4).on(pred=lambda pred: -pred),
    "shifted": M.F1(4).on(pred=lambda pred: pred * pred),
    "own mask": M.F1(4).on(mask=lambda target: target > 1),
    "unmasked": M.F1(4).on(mask=None),
    "unweighted": M.F1(4).on(weights=None),
    "grouped": M.Grouped(M.F1(4), 2),
    "regrouped": M.Grouped(M.F1(4), 2).on(group=lambda target: target % 2),
    "matrix": M.ConfusionMatrix(4),
    "above 0": M.F1(4, threshold=0.0).on(target="hot"),
    "above 1": M.F1(4, threshold=1.0).on(target="hot"),
    "one-hot": M.Accuracy().on(target="hot"),
    "by column": M.Accuracy(class_axis=0, threshold=0.0).on(target="hot", mask=None, weights=None),
    "mse": M.MSE().on(target="other"),
    "mae": M.MAE().on(target="other"),
    "sum": M.Sum().on(values="other"),
    "mean": M.Mean().on(values="other"),
    "snr": M.SNR().on(target="other"),
    "si_snr": M.SISNR().on(target="other"),
    "frames of 2": M.SegmentalSNR(2).on(target="other"),
    "frames of 3": M.SegmentalSNR(3).on(target="other"),
    **{
        f"psnr of {top}": M.PSNR(data_range=top, channel_axis=None, spatial_dims=1).on(
            target="other"
        )
        for top in (10, 20)
    },
}
EXTRAS = {
    "other": np.float32(RNG.normal(size=(24, 4))),
    "hot": np.eye(4, dtype=int)[LABELS],
    "mask": np.arange(24) % 5 != 0,
    "weights": np.float32(RNG.random(24)),
    "group": RNG.integers(0, 2, 24),
}


def alone(metric, given):
    """The state of a metric that is updated alone."""
    reads = {name for route in M.Collection({"": metric}).pipeline.routes for name in route.reads}
    own = {k: v for k, v in given.items() if k in {"pred", "target", "mask", *reads}}
    return metric.update(metric.init(), **own)


def compiled(backend, function):
    if backend.name == "torch":
        import torch

        return torch.compile(function, fullgraph=True, backend="eager")
    return xu.backend.backend_for(backend.name).ops.compiler.jit(function)


@pytest.mark.parametrize(
    "metrics",
    [CLASSIFYING, pytest.param(NEAR_TWINS, marks=pytest.mark.slow)],
    ids=["alike", "near twins"],
)
def test_the_results_are_those_of_the_metrics_alone(backend, metrics):
    given = BATCH | (EXTRAS if metrics is NEAR_TWINS else {})
    suite = M.Collection(metrics)
    state = compiled(backend, suite.update)(suite.init(backend.name), **on(backend, given))
    expected = {name: metric.compute(alone(metric, given)) for name, metric in metrics.items()}
    assert_same(suite.compute(state), expected)


def test_the_states_are_those_of_the_metrics_alone_bit_for_bit():
    suite, given = M.Collection(CLASSIFYING | NEAR_TWINS), BATCH | EXTRAS
    expected = {name: alone(metric, given) for name, metric in suite.items()}
    np.testing.assert_equal(suite.update(suite.init(), **given), expected)


def test_every_metric_works_in_one():
    suite = M.Collection(metrics_of(TABLE))
    results = suite.compute(suite.update(suite.init(), **extras_of(TABLE, padded_to(2))))
    for row in TABLE:
        assert_reports(results, row)


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of NumPy's functions and of the backend's primitives."""
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: counts.update([name]) or function(*a, **k))

    for name in ("argmax", "exp", "square"):
        count(np, name)
    for name in ("label_rank", "known_below", "segment_count", "squared_distance"):
        count(type(host()), name)
    return counts


@pytest.mark.parametrize("extras", [{}, {"mask": np.int8(EXTRAS["mask"])}], ids=["bare", "masked"])
def test_common_work_is_done_once(calls, extras):
    suite = M.Collection({name: metric for name, metric in CLASSIFYING.items() if name != "ece"})
    suite.update(suite.init(), **BATCH, **extras)
    # Two histograms of ranks, and one each of the true and of the predicted classes.
    # Under a mask, one more argmax finds the rows that tell logits from probabilities.
    assert calls.pop("argmax") == 1 + bool(extras)
    assert calls == {"label_rank": 1, "known_below": 1, "exp": 1, "segment_count": 4}


def test_errors_and_wrapped_scores_are_shared_too(calls):
    psnr = M.PSNR(data_range=1)
    suite = M.Collection({"mse": M.MSE(), "rmse": M.RMSE(), "psnr": psnr, "ci": M.Interval(psnr)})
    suite.update(suite.init(), *RNG.random((2, 2, 3, 8, 8)))
    assert calls == {"square": 1, "squared_distance": 1}


def test_what_is_shared_follows_the_routes_and_not_the_arrays(calls):
    suite = M.Collection({"a": M.F1(4), "b": M.F1(4).on(pred="other")})
    suite.update(suite.init(), **BATCH, other=LOGITS)
    assert calls["argmax"] == 2


def test_each_metric_counts_its_own_bad_values(backend):
    metrics = {"f1": M.F1(4), "acc": M.Accuracy(), "ignoring": M.Recall(4, ignore_index=7)}
    suite = M.Collection(metrics | {"masked": M.Accuracy().on(mask=lambda target: target < 4)})
    state = suite.update(suite.init(backend.name), backend(LOGITS[:3]), backend([7, 7, 1]))
    counts = {name: to_numpy(own["bad_labels"]).sum() for name, own in state.items()}
    assert counts == {"f1": 2, "acc": 2, "ignoring": 0, "masked": 0}
    with pytest.raises(ValueError, match="F1 'f1': 2 labels"):
        suite.compute(state)


def test_it_stands_wherever_a_dict_of_metrics_does():
    suite = M.Collection({"acc": M.Accuracy((1, 2)), "f1": M.F1(4)})
    assert {suite, pickle.loads(pickle.dumps(suite))} == {M.Collection(dict(suite))}
    state = xu.distributed.sync(suite, suite.update(suite.init(), **BATCH))
    assert tree_map(float, suite.compute(state)) == xu.evaluate(np.array, [(LOGITS, LABELS)], suite)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda suite: suite.update(LOGITS, LABELS), "state must be from init.*got ndarray"),
        (lambda suite: suite.compute(M.Mean().init()), r"with \['acc', 'loss'\]; got the names"),
        (lambda suite: suite.update(suite.init(), **BATCH, los=1), "no metric reads los"),
        (lambda suite: suite.update(suite.init(), **BATCH), "Loss 'loss': needs loss"),
        (lambda suite: suite.update(suite.init(), **BATCH, loss={"kl": 1}), "'loss'.*keys="),
        (lambda suite: M.Collection([*suite.values()]), "must be a dict"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(M.Collection({"acc": M.Accuracy(), "loss": M.Loss()}))


def test_a_users_change_in_place_reaches_no_other_metric():
    @dataclass(frozen=True)
    class Doubled(M.MSE):
        def per_sample(self, batch, pred, target):
            errors = super().per_sample(batch, pred, target)
            errors *= 2
            return errors

    def negated(pred):
        return -pred

    def in_place(pred, target):
        pred -= 1
        return pred

    metrics = {"doubled": Doubled(), "less": M.mean_of(in_place), "mse": M.MSE()}
    suite = M.Collection({name: metric.on(pred=negated) for name, metric in metrics.items()})
    state = suite.update(suite.init(), np.array([1.0, 2.0]), np.zeros(2))
    assert suite.compute(state) == {"doubled": 5, "less": -2.5, "mse": 2.5}
