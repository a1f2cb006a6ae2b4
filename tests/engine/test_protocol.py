"""Masks, bad input, sources, losses and the registry: what all metrics share."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, run
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._engine import describe

SCORES, LABELS = np.eye(3), np.array([0, 1, 0])


def test_a_mask_matches_the_leading_axes(lib):
    assert run(lib, M.Mean(), np.ones((2, 3)), mask=np.ones((2, 1))) == 1
    assert run(lib, M.Mean(), [[1.0, 3.0], [5.0, 7.0]], mask=[True, False]) == 2
    assert run(
        lib, M.Mean(), [[1.0, 3.0], [5.0, 7.0]], mask=[[1, 0], [1, 1]], weights=[4, 1]
    ) == pytest.approx(16 / 6)


def test_what_is_masked_has_no_effect(lib):
    assert run(lib, M.Mean(), [1, np.nan], mask=[1, 0]) == 1
    assert run(lib, M.Mean(), [1.0, 2.0], mask=[1, 0], weights=[1, -1]) == 1


@pytest.mark.parametrize("metric", [M.Mean(), M.Sum(), M.Min(), M.Max(), M.Std()], ids=describe)
def test_nan_is_never_dropped(lib, metric):
    assert np.isnan(run(lib, metric, [1, np.nan, 2]))
    assert np.isnan(run(lib, M.Grouped(metric, 2), [1, np.nan, 2], group=[0, 0, 1])).tolist() == [
        True,
        False,
    ]


def test_an_infinite_extreme_is_not_taken_for_no_samples(lib):
    assert run(lib, M.Min(), [np.inf]) == np.inf
    assert np.isnan(run(lib, M.Min(), [1.0], mask=[0]))


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [
        (M.Accuracy(), {"pred": SCORES, "target": [0, 3, -1]}, "2 labels are not valid"),
        (M.Accuracy(), {"pred": SCORES, "target": [0, 1.5, np.nan]}, "2 labels are not valid"),
        (M.Accuracy(), {"pred": SCORES, "target": SCORES / 2}, "3 labels are not valid"),
        (M.F1(3), {"pred": [0, 7], "target": [0, 1]}, "1 labels are not valid"),
        (M.AUROC(), {"pred": [0.1, 0.2], "target": [-1, 1]}, "1 labels are not valid"),
        (M.Mean(), {"values": [1, 2, 3], "weights": [-1, np.nan, 1]}, "2 weights are negative"),
        (M.Mean(), {"values": [1, 2, 3], "mask": [0, 2, -1e9]}, "2 .* neither 0 nor 1"),
        (M.Loss(), {"loss": 1.0, "count": -2}, "count that is negative"),
        (
            M.AUROC(capacity=2),
            {"pred": [1, 2, 3], "target": [0, 1, 1]},
            "1 samples did not fit into capacity=2",
        ),
        (
            M.AUROC(bins=4),
            {"pred": [0.5, 1.5], "target": [0, 1]},
            "1 scores lie outside score_range",
        ),
        (M.BrierScore(), {"pred": [2.0, 0.5], "target": [0, 1]}, "1 samples .* from_logits=True"),
        (M.SNR(), {"pred": SCORES, "target": SCORES, "lengths": [3, 4, 0]}, "2 clips have lengths"),
        (M.NDCG(), {"pred": SCORES, "target": -SCORES}, "3 queries have a negative"),
        (M.Grouped(M.Mean(), 2), {"values": [1, 2], "group": [0, 2]}, "1 groups are not"),
        (
            M.Grouped(M.Accuracy(), 2),
            {"pred": SCORES, "target": [0, 1, 5], "group": [0, 1, 1]},
            "1 labels",
        ),
    ],
)
def test_bad_values_are_counted_and_raised_by_compute(lib, metric, inputs, message):
    state = metric.update(metric.init(lib(0.0)), **{k: lib(v) for k, v in inputs.items()})
    with pytest.raises(ValueError, match=f"{type(metric).__name__}: .*{message}"):
        metric.compute(state)


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [
        (M.Accuracy(), {"pred": [[5.5]], "target": [1]}, "threshold="),
        (M.Accuracy(), {"pred": [0.2, 0.7], "target": [0, 1]}, "threshold="),
        (
            M.Accuracy(),
            {"pred": SCORES, "target": LABELS[None, :]},
            r"\(1, 3\).*must have shape \(3,\)",
        ),
        (M.Accuracy(), {"pred": LABELS, "target": SCORES}, "swapped"),
        (M.Accuracy(), {"pred": np.ones((2, 3, 5)), "target": np.ones((2, 5))}, "class_axis=1"),
        (M.Accuracy(top_k=5), {"pred": SCORES, "target": LABELS}, "top_k=5 exceeds the 3 classes"),
        (M.Accuracy(), {"pred": SCORES}, "needs target"),
        (M.F1(4), {"pred": SCORES, "target": LABELS}, "num_classes=4"),
        (M.F1(3), {"pred": np.eye(3, dtype=int), "target": np.eye(3, dtype=int)}, "threshold=0.5"),
        (M.AveragePrecision(), {"pred": SCORES, "target": SCORES}, "pass num_classes="),
        (M.MSE(), {"pred": np.ones(3), "target": np.ones((3, 3))}, r"\(3,\) and target \(3, 3\)"),
        (
            M.mean_of(lambda a, b: a - b),
            {"pred": np.ones(3), "target": np.ones((3, 1))},
            "must be equal",
        ),
        (M.R2(), {"pred": SCORES, "target": SCORES}, "num_outputs=3.*pooled=True"),
        (M.R2(2), {"pred": SCORES, "target": SCORES}, "num_outputs=2: set num_outputs"),
        (M.Mean(), {"values": np.ones(3), "mask": np.ones((3, 2))}, r"mask has shape \(3, 2\)"),
        (M.Mean(), {"values": np.ones((2, 3)), "weights": np.ones(3)}, r"weights has shape \(3,\)"),
        (M.Mean(), {"values": np.ones(2, np.complex64)}, "must be real"),
        (M.Mean(), {"values": np.ones(2), "wieghts": np.ones(2)}, "no metric reads wieghts"),
        (
            M.SNR(),
            {"pred": SCORES, "target": SCORES, "lengths": [3, 3]},
            r"lengths has shape \(2,\)",
        ),
        (
            M.mean_of(lambda a, b: (a - b).mean()),
            {"pred": LABELS, "target": SCORES[0]},
            'reduction="none"',
        ),
        (
            M.IoU(3, class_axis=1),
            dict.fromkeys(["pred", "target"], np.ones((2, 3, 4, 4), bool)),
            "one-hot or labels",
        ),
        (M.Loss(), {"loss": np.ones(3), "count": 300}, "count weighs a batch-level scalar"),
        (M.Accuracy(ignore_index=[0, 1]), {"pred": SCORES, "target": LABELS}, "one whole number"),
        (M.SISDR(), dict.fromkeys(["pred", "target"], np.ones((2, 9, 1))), "time is the last axis"),
        (
            M.PSNR(data_range=1),
            {"pred": SCORES[None], "target": np.uint8(SCORES[None])},
            "divide the uint8 image",
        ),
        (M.Interval(M.Loss()), {"loss": 1.0}, "a value for each sample"),
    ],
)
def test_bad_shapes_are_refused_at_once(backend, metric, inputs, message):
    with pytest.raises(ValueError, match=f"{type(metric).__name__}: .*{message}"):
        metric.update(metric.init(backend.backend), **{k: backend(v) for k, v in inputs.items()})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("accuracy(top_k=0)", "Accuracy: top_k must be a whole number"),
        ("accuracy(top_k=2, threshold=0.5)", "top_k does not apply"),
        ("f1", "num_classes=.*threshold="),
        ("f1(3, average=mean)", "average must be one of 'macro'"),
        ("auroc(bins=4, capacity=4)", "leave out capacity"),
        ("psnr(data_range=0)", "data_range must be a positive"),
        ("psnr(data_range=2, quantize=true)", r"data_range=\(-1, 1\)"),
        ("stft_distance(44.1)", "STFTDistance: .*in Hz"),
        ("interval(f1(3))", "not a mean over samples"),
        ("interval(accuracy)", r"such as Accuracy\(\)"),
        ("interval(mean(), level=95)", "level must lie between"),
        ("grouped(roc_curve(), 2)", "bins="),
        ("acuracy", "did you mean 'accuracy'"),
        ("accuracy(topk=5)", "no option 'topk'; it has .*top_k"),
        ("accuracy(", "cannot read"),
        ("accuracy(top_k=1 + 1)", "cannot read"),
        ("accuracy(top_k=print('hello'))", "unknown metric 'print'"),
        ("fbeta(3)", "beta"),
    ],
)
def test_bad_options_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        M.create(text)


def test_create_reads_nested_metrics_and_sources():
    text = " grouped(psnr(data_range=1, luma=rounded, quantize=true, pred=image), 3, group=speaker)"
    inner = M.PSNR(data_range=1, luma="rounded", quantize=True).on(pred="image")
    assert M.create(text) == M.Grouped(inner, 3).on(group="speaker")


@pytest.mark.parametrize("metric", [M.Max(), M.Min()], ids=repr)
def test_an_extreme_keeps_a_nan_in_a_large_batch(backend, metric):
    values = np.linspace(0, 1, 24_000, dtype=np.float32).reshape(3, -1)
    values[0, 10] = np.nan
    evaluator = xu.Evaluator({"": metric})
    evaluator.update(backend(values))
    assert np.isnan(evaluator.compute()[""])


def test_the_table_has_every_registered_metric():
    ours = {cls for cls in M.registered().values() if cls.__module__.startswith("xutils.")}
    exported = {getattr(M, name) for name in M.__all__ if name[0].isupper()}
    exported -= {M.Metric, M.SampleMean, M.Batch, M.Collection}
    assert ours == exported <= {type(row.metric) for row in (*TABLE, *HOST_TABLE)}


def test_metrics_are_frozen_and_hashable():
    assert {M.Accuracy(top_k=[1, np.int64(5)]), M.Accuracy((1, 5))} == {M.Accuracy(top_k=(1, 5))}
    with pytest.raises(AttributeError):
        M.Accuracy().top_k = 2


def test_a_metric_with_its_own_init_is_told_to_be_a_dataclass():
    with pytest.raises(TypeError, match="dataclass"):

        class Scaled(M.Metric):
            def __init__(self, scale):
                self.scale = scale


@pytest.mark.parametrize(("eq", "compare"), [(False, True), (True, False)])
def test_metrics_that_differ_cannot_be_declared_equal(eq, compare):
    @dataclass(frozen=True, eq=eq)
    class Scaled(M.Mean):
        scale: float = field(default=1.0, compare=compare)

    with pytest.raises(TypeError, match="Scaled must compare all its options"):
        Scaled(scale=2.0)


@pytest.mark.parametrize(
    ("kind", "reduce"),
    [
        (M.kinds.Mean(), lambda values: values.mean()),
        (M.kinds.Sum((2,)), lambda values: values.mean(0)),
        (M.kinds.Moments(variables=2), lambda values: values.mean(0)),
        (M.kinds.Counts((2,)), lambda values: values.argmax()),
        (M.kinds.Samples(), lambda values: {"value": values.mean()}),
    ],
)
def test_a_measure_that_reduces_over_the_batch_is_refused(backend, kind, reduce):
    @dataclass(frozen=True)
    class Reduced(M.Metric):
        def fields(self):
            return {"level": kind}

        def measure(self, batch, values):
            return {"level": reduce(values)}

    with pytest.raises(ValueError, match=r"Reduced: .*'level'.* whole batch"):
        Reduced().update(Reduced().init(), backend(np.eye(2)))


def test_a_users_metric_gets_masks_faults_and_groups(lib):
    @dataclass(frozen=True)
    class GeometricMean(M.Metric):
        base: float = 2.0

        def faults(self):
            return {"bad_values": "values are not positive"}

        def fields(self):
            return {"log": M.kinds.Mean()}

        def measure(self, batch, values):
            batch.reject("bad_values", values <= 0)
            return {"log": batch.xp.log2(values)}

        def result(self, ops, totals):
            return self.base ** totals["log"]

    inputs = {"values": [2.0, 8.0, 3.0, -1.0], "group": [0, 0, 1, 1]}
    assert_same(
        run(lib, M.Grouped(GeometricMean(), 2), **inputs, mask=[1, 1, 1, 0]), np.array([4, 3])
    )
    with pytest.raises(ValueError, match="1 values are not positive"):
        run(lib, M.Grouped(GeometricMean(), 2), **inputs)


def test_sources_are_keys_extras_or_functions(backend):
    metrics = {
        "key": M.Accuracy().on(pred="logits"),
        "extra": M.Accuracy().on(pred="other", mask="first"),
        "own": M.Accuracy().on(pred=lambda outputs: -outputs["logits"]),
        "named": M.Accuracy().on(pred="logits", mask=lambda target: target == 0),
        "unmasked": M.Mean().on(values="target", mask=None),
    }
    evaluator, scores = xu.Evaluator(metrics), backend(SCORES)
    evaluator.update({"logits": scores}, LABELS, mask=[0, 1, 1], other=scores, first=[1, 1, 0])
    assert evaluator.compute() == {
        "key": 0.5,
        "extra": 1,
        "own": 0.5,
        "named": 0,
        "unmasked": 1 / 3,
    }


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (M.Accuracy(), r"keys \['logits'\].*\.on\(pred="),
        (M.Accuracy().on(pred="logit"), "'logit', which is neither.*logits"),
        (M.Accuracy().on(pred=lambda a, b: a), "name its parameters after the inputs"),
    ],
)
def test_a_missing_source_is_named(metric, message):
    with pytest.raises(ValueError, match=message):
        metric.update(metric.init(), {"logits": SCORES}, LABELS)


def test_a_users_function_cannot_wrap_uint8_around(lib):
    assert run(lib, M.mean_of(lambda a, b: abs(a - b)), np.uint8([0]), np.uint8([1])) == 1


def test_a_source_of_the_inputs_own_name_may_be_a_key_of_pred():
    metric = M.Loss().on(loss="loss")
    assert metric.compute(metric.update(metric.init(), {"loss": 2.0})) == 2


def test_a_forgotten_state_is_named():
    with pytest.raises(ValueError, match="must be the state from init"):
        M.Accuracy().update(SCORES, LABELS)


@pytest.mark.parametrize(
    ("extras", "weight"),
    [
        ({}, 1),
        ({"target": np.ones((3, 2))}, 3),
        ({"target": np.ones((3, 2)), "mask": [1, 1, 0]}, 2),
        ({"target": np.ones((3, 2)), "mask": [[1, 1], [1, 1], [1, 0]]}, 5),
        ({"mask": [1, 1, 0], "weights": [3, 4, 5]}, 7),
        ({"mask": [1, 1, 0], "count": 9}, 9),
    ],
)
def test_the_weight_of_a_batch_level_loss(backend, extras, weight):
    evaluator = xu.Evaluator({"loss": M.Loss()})
    evaluator.update(loss=backend(1.0), **extras)
    evaluator.update(loss=0.0)
    evaluator.update(loss=float("nan"), count=0)
    assert evaluator.compute()["loss"] == pytest.approx(weight / (weight + 1))


def test_the_pure_loss_takes_its_keys(backend):
    metric, losses = M.Loss(keys=("kl", "ce")), {"kl": backend([1.0, 3.0]), "ce": 0.5}
    state = metric.update(metric.init(backend.backend), loss=losses)
    assert_same(metric.compute(state), {"kl": 2.0, "ce": 0.5})
    with pytest.raises(ValueError, match="keys="):
        M.Loss().update(M.Loss().init(), losses)
    with pytest.raises(ValueError, match="'aux' is not among keys"):
        metric.update(state, {"aux": 1.0})
