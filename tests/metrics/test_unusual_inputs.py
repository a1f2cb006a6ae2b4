"""Columns, labels in floats, soft labels, and numbers at the ends of their dtypes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn import metrics as sk

import xutils as xu
from tests.libraries import params, to_numpy
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M

rng = np.random.default_rng(0)
COLUMN, TRUTH = np.array([[2], [-1], [0.5], [-3]]), np.array([[1], [0], [0], [0]])
SCORES, MAPS = rng.normal(size=(2, 3, 4, 5)), rng.integers(0, 3, (2, 1, 4, 5))


@pytest.mark.parametrize("target", [TRUTH, TRUTH[:, 0]], ids=["column", "flat"])
def test_a_column_of_logits_is_a_binary_problem(lib, target):
    chances, truth = special.expit(COLUMN[:, 0]), TRUTH[:, 0]
    for metric, expected in [
        (M.AUROC(), 1.0),
        (M.AUROC(1), 1.0),
        (M.AveragePrecision(), 1.0),
        (M.Accuracy(threshold=0), 0.75),
        (M.F1(threshold=0), sk.f1_score(truth, chances > 0.5)),
        (M.BrierScore(from_logits=True), sk.brier_score_loss(truth, chances)),
        (M.CalibrationError(1, from_logits=True), abs(chances.mean() - 0.25)),
    ]:
        assert_same(run(lib, metric, COLUMN, target), expected)


def test_label_maps_may_keep_a_channel_axis(lib):
    pred, true, kept = SCORES.argmax(1), MAPS[:, 0], MAPS != 1
    expected = sk.jaccard_score(true.ravel(), pred.ravel(), average="macro")
    assert_same(run(lib, M.IoU(3, class_axis=1), SCORES, MAPS), expected)
    assert_same(run(lib, M.IoU(3), pred[:, None], true), expected)
    result = run(lib, M.Grouped(M.Accuracy(class_axis=1), 3), SCORES, MAPS, mask=kept, group=MAPS)
    assert_same(
        result, np.array([np.mean(pred[true == 0] == 0), np.nan, np.mean(pred[true == 2] == 2)])
    )
    chances = np.moveaxis(special.softmax(SCORES, 1), 1, -1)[kept[:, 0]]
    expected = sk.roc_auc_score(true[kept[:, 0]] == 2, chances[:, 2])
    metric = M.AUROC(3, class_axis=1, classes=(2,), from_logits=True)
    assert_same(run(lib, metric, SCORES, MAPS, mask=kept), expected)


def test_one_grey_image_may_lack_its_channel_axis(lib):
    pred, target = rng.random((2, 6, 1, 4, 5))
    expected = run(np.asarray, M.PSNR(data_range=1), pred, target)
    assert_same(run(lib, M.PSNR(data_range=1), pred, target[:, 0]), expected)
    assert_same(run(lib, M.PSNR(data_range=1), pred[:, 0], target), expected)


def test_a_scalar_loss_weighs_as_its_batch_whatever_axes_it_kept(backend):
    evaluator = xu.Evaluator({"loss": M.Loss()})
    for rows, loss in [(3, 1.0), (1, 5.0)]:
        evaluator.update(target=backend(np.ones(rows)), loss=backend([[loss]]))
    assert evaluator.compute() == {"loss": 2}


def test_labels_from_a_text_file_are_floats(backend, tmp_path):
    np.savetxt(tmp_path / "labels.txt", [[0, 0], [1, 2], [2, 2], [1, 1]])
    pred, true = np.loadtxt(tmp_path / "labels.txt").T
    metrics = {"acc": M.Accuracy(), "f1": M.F1(3)}
    evaluator = xu.Evaluator(metrics)
    evaluator.update(backend(pred), backend(true))
    expected = {"acc": 0.75, "f1": sk.f1_score(true, pred, average="macro")}
    assert evaluator.compute() == pytest.approx(expected)
    for metric in metrics.values():
        with pytest.raises(
            ValueError, match="threshold="
        ):  # at once, or where it is compiled, later
            evaluator = xu.Evaluator({"": metric})
            evaluator.update(backend(pred / 4), backend(true))
            evaluator.compute()


def test_soft_labels(lib):
    logits, target = [[2.0, 0, 0], [0, 1, 0]], [[0.7, 0.3, 0], [0.05, 0.9, 0.05]]
    assert run(lib, M.CrossEntropy(), logits, target) == pytest.approx(0.7455, abs=1e-4)
    assert to_numpy(M.cross_entropy(lib(logits), lib(target))).mean() == pytest.approx(0.7455, 1e-4)
    assert run(lib, M.CrossEntropy(), [[0, 0, -np.inf]], [[0.5, 0.5, 0]]) == pytest.approx(
        np.log(2)
    )
    one_hot = np.eye(3)[[0, 1]]
    metric = M.CrossEntropy(ignore_index=0, from_logits=True)
    assert_same(run(lib, metric, logits, one_hot), np.log(2 + np.e) - 1)
    for bad, options in [([1, 1, 0], {}), ([2, -1, 0], {}), (target[0], {"ignore_index": 0})]:
        with pytest.raises(ValueError, match="1 labels are not valid"):
            run(lib, M.CrossEntropy(**options), logits[:1], [bad])


@pytest.mark.parametrize("sizes", [(1e-25, 1e-25), (1e20, 1e20), (1e-30, 1e38)])
def test_the_cosine_of_parallel_vectors_of_any_size(lib, sizes):
    pred, target = (np.float32(size * np.array([[1, 2, 3], [0, 0, 0]])) for size in sizes)
    assert_same(M.cosine_similarity(lib(pred), lib(target)), np.array([1, 0]))


def test_the_cosine_refuses_a_last_axis_of_1_that_may_be_left_over(backend):
    pred, target = np.float32([[[3], [4]]]), np.float32([[[4], [3]]])
    with pytest.raises(ValueError, match=r"single entry.*pred\[\.\.\., 0\]"):
        run(backend, M.CosineSimilarity(), pred, target)
    with pytest.raises(ValueError, match=r"single entry.*pred\[\.\.\., 0\]"):
        M.cosine_similarity(backend(pred), backend(target))
    assert_same(run(backend, M.CosineSimilarity(), pred[..., 0], target[..., 0]), 0.96)
    assert run(backend, M.CosineSimilarity(), pred.reshape(-1, 1), target.reshape(-1, 1)) == 1


def test_a_quiet_clip_beside_a_loud_one_and_a_silent_one(lib):
    pred, target = np.float32(rng.normal(size=(2, 1, 100)))
    levels = np.float32([[1], [2.0**-40], [2.0**100], [0]])
    for score in (M.snr, M.si_sdr):
        expected = np.append(np.repeat(score(pred, target), 3), [0])
        assert_same(score(lib(levels * pred), lib(levels * target)), expected)


@pytest.mark.parametrize(
    ("start", "dtype"),
    [(17 * 10**8, "int32"), (42 * 10**8, "uint32"), (17 * 10**17, "int64"), (2**63 + 5, "uint64")],
)
def test_timestamps_keep_their_last_digits(lib, start, dtype):
    if not lib.has_float64 and "64" in dtype:  # JAX has no such integers then
        start, dtype = start >> 32, dtype.replace("64", "32")
    true = np.array([0, 10, 25, 300, 7])
    pred = true + np.array([3, 3, -3, 3, -3])
    late = [np.array([start + int(x) for x in side], dtype) for side in (pred, true)]
    for metric, expected in [
        (M.MAE(), 3.0),
        (M.RMSE(), 3.0),
        (M.R2(), sk.r2_score(true, pred)),
        (M.Pearson(), stats.pearsonr(true, pred)[0]),
    ]:
        assert_same(run(lib, metric, *late), expected)
    assert_same(run(lib, M.Std(), late[1]), true.std())
    assert run(lib, M.Std(), np.repeat(late[1][1], 7)) == 0


def test_wide_floats_of_numpy_stay_wide():
    for dtype in (np.longdouble, ">f8"):
        assert run(np.asarray, M.MAE(), np.array([1e9 + 3], dtype), np.array([1e9], dtype)) == 3


def test_a_masked_array_counts_only_with_its_mask(backend):
    pred, target = backend([1.0, 2, 3]), np.ma.masked_equal([1, 2, -9999], -9999)
    metric = M.MAE()
    for refused in (
        lambda: metric.update(metric.init(), pred, target),
        lambda: metric.update(metric.init(), pred, target, mask=[0, 1, 1]),
        lambda: M.snr(pred[None], [target]),
        lambda: xu.data.pad_batch(target, 4),
        lambda: xu.evaluate(lambda w, x: x, [(pred, target)], {"": metric}, variables=pred),
    ):
        with pytest.raises(ValueError, match="masked array"):
            refused()
    for mask in (~target.mask, target > 0):  # the second is a masked array too
        assert metric.compute(metric.update(metric.init(), pred, target, mask=mask)) == 0
    assert metric.compute(metric.update(metric.init(), pred[:2], target[:2])) == 0
    batches, metrics = (
        [(backend(np.eye(3)[[1, 1, 1]]), target)],
        {"": M.Accuracy(ignore_index=-9999)},
    )
    assert xu.evaluate(lambda w, x: x, batches, metrics, variables=pred) == {"": 0.5}


def test_a_data_frame_tells_the_length_of_its_batch(backend):
    evaluator = xu.Evaluator({"loss": M.Loss(), "mae": M.MAE().on(pred=lambda frame: frame["a"])})
    for rows, loss in [(3, 1.0), (1, 5.0)]:
        frame = pd.DataFrame({"a": [2.0] * rows, "b": "text"})
        evaluator.update(frame, frame[["a"]] + 1, loss=backend(loss))
    assert evaluator.compute() == {"loss": 2, "mae": 1}


def test_a_sparse_matrix_is_told_to_be_dense(backend):
    with pytest.raises(ValueError, match=r"sparse csr_array.*todense"):
        xu.Evaluator({"": M.MAE()}).update(backend(np.eye(2)), sparse.csr_array(np.eye(2)))


@pytest.mark.filterwarnings("ignore:.*(prototype stage|quantize_per_tensor)")
@pytest.mark.parametrize("backend", params("torch"), indirect=True)
def test_tensors_that_are_stored_in_other_ways(backend):
    import torch

    metric, values = M.Mean(), backend(np.float32([[0, 2], [0, 6]]))
    for stored in (values.to_sparse(), torch.quantize_per_tensor(values, 0.5, 3, torch.quint8)):
        assert metric.compute(metric.update(metric.init(), stored)) == 2
    masked = torch.masked.masked_tensor(values, values > 0)
    for stored in (masked, torch.nested.nested_tensor([*values], layout=torch.jagged)):
        with pytest.raises(ValueError, match=r"(masked|nested) tensor.*mask="):
            metric.update(metric.init(), stored)


def test_each_group_is_given_only_its_own_samples(backend):
    rows_seen = []

    @dataclass(frozen=True)
    class Counting(M.Spearman):
        def result(self, ops, totals):
            rows_seen.append(len(totals["samples"]["weight"]))
            return super().result(ops, totals)

    group = rng.permutation(30_000) % 3000
    pred, target = np.float32(rng.normal(size=(2, 30_000)))
    result = run(backend, M.Grouped(Counting(), 3001), pred, target, group=group)
    assert sum(rows_seen) == 30_000
    expected = [stats.spearmanr(pred[group == g], target[group == g])[0] for g in (0, 2999)]
    assert_same(result[[0, 2999, 3000]], np.array([*expected, np.nan]))


def test_only_a_metrics_own_mask_covers_what_is_hidden(backend):
    pred, target = backend([1.0, 2, 3]), np.ma.masked_equal([1, 2, -9999], -9999)
    covered = {"own": M.MAE().on(mask=lambda target: target > 0), "key": M.MAE().on(mask="valid")}
    evaluator = xu.Evaluator(covered)
    evaluator.update(pred, target, valid=~target.mask)
    assert evaluator.compute() == {"own": 0, "key": 0}
    with pytest.raises(ValueError, match=r"MAE 'all': got a masked array"):
        metrics = {"kept": M.MAE(), "all": M.MAE().on(mask=None)}
        xu.Evaluator(metrics).update(pred, target, mask=~target.mask)


@pytest.mark.parametrize("shape", [(2, 1, 1, 3), (2, 1, 3, 1)])
def test_a_mask_never_moves_to_another_axis_of_its_length(backend, shape):
    with pytest.raises(ValueError, match="mask has shape"):
        run(backend, M.MAE(), np.ones((2, 1, 3, 3)), np.ones((2, 3, 3)), mask=np.ones(shape, bool))


def test_a_float_beside_a_negative_integer_keeps_its_digits(lib):
    assert run(lib, M.MAE(), np.float32([-1 - 2**-20]), [-1]) == 2**-20


def test_silence_scores_as_it_is_at_any_level(lib):
    noise = np.float32(rng.normal(size=1000))
    assert_same(M.si_snr(lib(np.full(1000, 0.1)), lib(noise)), 10 * np.log10(2.0**-52))
    expected = -10 * np.log10(1 + np.sum((1e-9 * noise) ** 2) * 2.0**52)
    assert_same(M.snr(lib(1e-9 * noise), lib(0 * noise)), expected)


def test_lengths_beside_an_estimate_with_a_channel_axis(lib):
    pred, target = rng.normal(size=(2, 2, 50))
    expected = run(np.asarray, M.SISNR(), pred, target, lengths=[50, 20])
    assert_same(run(lib, M.SISNR(), pred[..., None], target, lengths=[50, 20]), expected)
