"""Ties, NaN, absent classes, and every mode of the classification metrics."""

from functools import partial

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics import inputs as makers
from tests.metrics import references
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M

RNG = np.random.default_rng(0)
CLASSES, BINARY, MULTILABEL = (
    make(RNG, 60) for make in (makers.classes, makers.binary, makers.multilabel)
)
AVERAGES = ["macro", "micro", "weighted", None]


def test_on_a_tie_the_lower_index_wins(lib):
    result = run(lib, M.Accuracy((1, 2)), np.zeros((4, 4)), np.arange(4))
    assert result == {"top1": 0.25, "top2": 0.5}


def test_nan_scores_are_no_hits(lib):
    result = run(lib, M.Accuracy((1, 2, 4)), np.full((4, 4), np.nan), np.arange(4))
    assert result == {"top1": 0, "top2": 0, "top4": 0}
    assert run(lib, M.Accuracy(), [[np.nan, 1.0], [1.0, np.nan]], [1, 0]) == 0
    assert run(lib, M.Accuracy(threshold=0.5), [np.nan, np.nan], [1, 0]) == 0


@pytest.mark.parametrize(
    "metric",
    [
        M.F1(2),
        M.AUROC(2),
        M.AveragePrecision(2),
        M.AUROC(2, bins=4),
        M.CalibrationError(),
        M.CrossEntropy(),
    ],
)
def test_a_nan_score_makes_the_result_nan(lib, metric):
    assert np.isnan(run(lib, metric, [[0.9, 0.1], [0.2, 0.8], [0.3, np.nan]], [0, 1, 0]))


def test_every_form_of_labels_gives_the_same_accuracy(lib):
    pred, target = CLASSES["pred"], CLASSES["target"]
    expected = sk.accuracy_score(target, pred.argmax(-1))
    for inputs in [
        (pred, np.eye(4, dtype=bool)[target]),
        (pred, target * 1.0),
        (pred.argmax(-1), target),
    ]:
        assert_same(run(lib, M.Accuracy(), *inputs), expected)
    maps = np.moveaxis(pred.reshape(6, 10, 4), -1, 1), target.reshape(6, 10)
    assert_same(run(lib, M.Accuracy(class_axis=1), *maps), expected)
    assert_same(run(lib, M.Recall(4, "micro", class_axis=1), *maps), expected)


@pytest.mark.parametrize("metric", [M.Accuracy, M.F1, M.AUROC, M.CrossEntropy])
def test_ignore_index_equals_leaving_out(lib, metric):
    options = {"num_classes": 4} if metric in (M.F1, M.AUROC) else {}
    options |= {"from_logits": False} if metric is M.AUROC else {}
    pred, target = CLASSES["pred"], CLASSES["target"].astype(np.uint8)
    target[:20] = 255
    result = run(lib, metric(**options, ignore_index=255), pred, target)
    assert_same(result, run(np.asarray, metric(**options), pred[20:], target[20:]))


def test_ignore_index_applies_to_one_hot_labels(lib):
    assert run(lib, M.Accuracy(ignore_index=0), np.eye(3), np.eye(3)[[0, 1, 1]]) == 0.5


@pytest.mark.parametrize("make", [partial(M.F1, 4, threshold=0.5), partial(M.AUROC, 4, bins=16)])
def test_a_mask_and_weights_of_every_score_follow_the_class_axis(lib, make):
    entries = {"mask": MULTILABEL["pred"] != 0.5, "weights": np.arange(240).reshape(60, 4) % 7}
    last = {name: x[:48].reshape(12, 4, 4) for name, x in {**MULTILABEL, **entries}.items()}
    first = {name: np.moveaxis(x, -1, 1) for name, x in last.items()}
    assert_same(run(lib, make(class_axis=1), **first), run(np.asarray, make(class_axis=-1), **last))


def test_an_ignored_class_has_no_iou(lib):
    pred, target = [0, 1, 0, 2, 2], [0, 1, 1, 2, 0]
    assert_same(run(lib, M.IoU(3, None, ignore_index=0), pred, target), np.array([np.nan, 0.5, 1]))


def test_an_absent_class_is_nan_and_left_out(lib):
    assert run(lib, M.F1(3), [0, 1], [0, 1]) == 1
    assert_same(run(lib, M.F1(3, None), [0, 1], [0, 1]), np.array([1, 1, np.nan]))
    assert run(lib, M.AveragePrecision(3), np.eye(3)[:2], [0, 1]) == 1
    assert np.isnan(run(lib, M.AUROC(3, None), np.eye(3)[:2], [0, 1])).tolist() == [
        False,
        False,
        True,
    ]


def test_a_class_that_is_never_predicted_counts_as_zero(lib):
    assert run(lib, M.Precision(2), [0, 0], [0, 1]) == 0.25


def test_uint8_labels_do_not_wrap(lib):
    matrix = run(lib, M.ConfusionMatrix(17), np.uint8([16]), np.uint8([16]))
    assert matrix[16, 16] == matrix.sum() == 1
    assert matrix.dtype.kind == "i"


def test_f1_of_50_000_classes(backend):
    target = np.random.default_rng(0).integers(0, 50_000, 120_000)
    pred = np.where(np.arange(120_000) % 3, target, target // 2)
    metric = M.F1(50_000)
    assert sum(to_numpy(array).size for array in metric.init(backend.backend).values()) < 400_000
    assert_same(run(backend, metric, pred, target), sk.f1_score(target, pred, average="macro"))


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        (M.Precision, sk.precision_score),
        (M.Recall, sk.recall_score),
        (M.F1, sk.f1_score),
        (M.IoU, sk.jaccard_score),
    ],
)
def test_every_mode_and_average_agrees_with_scikit_learn(backend, metric, reference, average):
    result = run(backend, metric(4, average), **CLASSES)
    assert_same(result, reference(CLASSES["target"], CLASSES["pred"].argmax(-1), average=average))
    result = run(backend, metric(4, average, threshold=0.5), **MULTILABEL)
    assert_same(result, reference(MULTILABEL["target"], MULTILABEL["pred"] > 0.5, average=average))
    with pytest.raises(ValueError, match="only the positive class, so leave out average"):
        metric(None, average, threshold=0.5)
    result = run(backend, metric(threshold=0.5), **BINARY)
    assert_same(result, reference(BINARY["target"], BINARY["pred"] > 0.5))


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        (M.BalancedAccuracy, sk.balanced_accuracy_score),
        (M.MatthewsCorrelation, sk.matthews_corrcoef),
        (M.CohenKappa, sk.cohen_kappa_score),
    ],
)
def test_agreement_in_every_mode(backend, metric, reference):
    assert_same(
        run(backend, metric(4), **CLASSES), reference(CLASSES["target"], CLASSES["pred"].argmax(-1))
    )
    assert_same(
        run(backend, metric(threshold=0.5), **BINARY),
        reference(BINARY["target"], BINARY["pred"] > 0.5),
    )
    true, decided = MULTILABEL["target"], MULTILABEL["pred"] > 0.5
    by_label = np.array([*map(reference, true.T, decided.T)])
    expected = [
        by_label.mean(),
        reference(true.ravel(), decided.ravel()),
        np.average(by_label, weights=true.sum(0)),
        by_label,
    ]
    for average, value in zip(AVERAGES, expected, strict=True):
        assert_same(run(backend, metric(4, average, threshold=0.5), **MULTILABEL), value)


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize(
    ("metric", "reference"),
    [(M.AveragePrecision, sk.average_precision_score), (M.AUROC, sk.roc_auc_score)],
)
def test_areas_with_fractional_weights_agree_with_scikit_learn(backend, metric, reference, average):
    weights = np.linspace(0.5, 2, 60)
    expected = reference(
        MULTILABEL["target"], MULTILABEL["pred"], average=average, sample_weight=weights
    )
    assert_same(run(backend, metric(4, average), **MULTILABEL, weights=weights), expected)


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        (M.AveragePrecision(4, None), sk.average_precision_score),
        (M.AUROC(4, None, capacity=60), sk.roc_auc_score),
        (M.AUROC(4, None, bins=32), sk.roc_auc_score),
        (M.F1(4, None, threshold=0.5), lambda true, scores: sk.f1_score(true, scores > 0.5)),
    ],
)
def test_a_mask_of_missing_labels(lib, metric, reference):
    known = np.random.default_rng(1).random((60, 4)) < 0.7
    pred, target = (
        np.where(known, MULTILABEL["pred"], np.nan),
        np.where(known, MULTILABEL["target"], -1),
    )
    expected = [reference(t[k], p[k]) for p, t, k in zip(pred.T, target.T, known.T, strict=True)]
    assert_same(run(lib, metric, pred, target, mask=known), np.array(expected))


def test_raw_scores_are_never_squashed(lib):
    assert run(lib, M.AUROC(), [20.0, 30.0], [0, 1]) == 1
    assert run(lib, M.AUROC(), [-np.inf, 0.0, np.inf], [0, 1, 1]) == 1
    evaluator = xu.Evaluator({"auroc": M.AUROC()})
    evaluator.update(lib([0.9]), lib([0]))
    evaluator.update(lib([1.5]), lib([1]))
    assert evaluator.compute() == {"auroc": 1}


def test_equal_scores_do_not_depend_on_their_order(lib):
    assert run(lib, M.AveragePrecision(), [0.3, 0.3], [1, 0]) == 0.5
    assert run(lib, M.AveragePrecision(), [0.3, 0.3], [0, 1]) == 0.5


def test_masked_samples_take_no_capacity(lib):
    assert run(lib, M.AUROC(capacity=2), [1.0, 9.0, 2.0], [0, 0, 1], mask=[1, 0, 1]) == 1


def test_curves_for_each_class_and_in_bins(backend):
    pairs = zip(MULTILABEL["pred"].T, MULTILABEL["target"].T, strict=True)
    expected = {str(i): references.roc_points(*pair) for i, pair in enumerate(pairs)}
    assert_same(run(backend, M.ROCCurve(4), **MULTILABEL), expected)
    scores = np.floor(BINARY["pred"] * 4) * 2 - 4
    binned = run(
        backend, M.PrecisionRecallCurve(bins=4, score_range=(-4, 4)), scores, BINARY["target"]
    )
    assert_same(binned, references.pr_points(scores, BINARY["target"]))


def test_probabilities_from_logits_and_of_two_classes(backend):
    logits, target = CLASSES["pred"].astype(float), CLASSES["target"]
    chances = special.softmax(logits, -1)
    assert_same(
        run(backend, M.BrierScore(from_logits=True), logits, target),
        sk.brier_score_loss(target, chances),
    )
    chance, truth = special.expit(logits[:, 0]), BINARY["target"]
    expected = sk.brier_score_loss(truth, chance)
    assert_same(run(backend, M.BrierScore(from_logits=True), logits[:, 0], truth), expected)
    assert_same(run(backend, M.BrierScore(), np.stack([1 - chance, chance], -1), truth), expected)


def test_cross_entropy_of_huge_and_impossible_logits(lib):
    assert_same(run(lib, M.CrossEntropy(), [[1e4, 1e4, -np.inf]], [1]), np.log(2))


def test_the_functions(lib):
    scores = lib(np.eye(3))
    assert_same(M.accuracy(scores, lib([0, -100, 7]), ignore_index=-100), np.array([1, 0, np.nan]))
    assert_same(
        M.cross_entropy(scores, lib([0, 0, 0]), from_logits=True),
        references.cross_entropy(np.eye(3), np.zeros(3, int)),
    )
    pred, target = BINARY["pred"], BINARY["target"]
    assert_same(
        M.average_precision(lib(pred), lib(target)), sk.average_precision_score(target, pred)
    )
    assert_same(M.auroc(lib(pred), lib(target)), sk.roc_auc_score(target, pred))


def test_ranking_hides_masked_candidates_and_keeps_nan(lib):
    scores, relevance = [[9.0, 3.0, 2.0], [np.nan, 1.0, 2.0]], [[1, 0, 1], [1, 0, 1]]
    assert_same(
        run(lib, M.MRR((1, 5)), scores, relevance, mask=[[0, 1, 1], [0, 1, 1]]),
        {"top1": 0.5, "top5": 0.75},
    )
    assert run(lib, M.MRR(), scores, relevance, mask=[[0, 1, 1], [0, 0, 0]]) == 0.5
    assert np.isnan(run(lib, M.MRR(), scores, relevance))


def test_the_advice_for_a_prediction_of_no_class_works(backend):
    pred, target = np.array([0, -1, 2, 1, -1]), [0, 1, 2, 2, 0]
    with pytest.raises(ValueError, match=r"the label 3, pass num_classes=4.*classes=range\(3\)"):
        run(backend, M.F1(3), pred, target)
    result = run(backend, M.F1(4, classes=range(3)), np.where(pred < 0, 3, pred), target)
    assert_same(result, sk.f1_score(target, pred, labels=range(3), average="macro"))


@pytest.mark.parametrize(
    ("metric", "pred", "valid"),
    [
        (M.F1(threshold=0.5), [0.9], "0 or 1"),
        (M.Accuracy(threshold=0.5), [0.9], "0 or 1"),
        (M.AUROC(), [0.9], "0 or 1"),
        (M.F1(2), [[0.1, 0.9]], "a class index from 0 to 1 or one-hot, unless you pass threshold="),
        (M.CrossEntropy(), [[0.0, 3.0]], "a class index, or a row of probabilities that sums to 1"),
    ],
)
def test_the_error_for_a_bad_label_follows_the_options(metric, pred, valid):
    with pytest.raises(ValueError, match=rf"1 labels are not valid: each label must be {valid}\. "):
        run(np.asarray, metric, pred, [7])


def test_a_label_that_is_ruled_out_is_a_miss(lib):
    scores = np.float32([[0.9, -np.inf, -np.inf], [-np.inf] * 3, [0.9, 0.5, -np.inf]])
    labels = [1, 0, 1]
    assert_same(run(lib, M.Accuracy(), scores, labels), 0)
    expected = {"top1": 0, "top2": 1 / 3, "top3": 1 / 3}
    assert_same(run(lib, M.Accuracy((1, 2, 3)), scores, labels), expected)
    assert_same(M.accuracy(lib(scores), lib(labels), top_k=2), [0, 0, 1])
    assert np.isnan(run(lib, M.F1(3), scores, labels))  # as for a row of NaN
