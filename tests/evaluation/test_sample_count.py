"""A report knows how many samples were evaluated."""

import csv
import pickle

import numpy as np
import pytest

import xutils as xu
from xutils import metrics as M

METRICS = {"mae": M.MAE()}
ONES = np.ones((4, 3), np.float32)


def test_rows_count_unless_all_in_them_is_hidden(backend):
    evaluator, ones = xu.Evaluator(METRICS), backend(ONES)
    counts = [evaluator.compute().samples]
    for masks in (
        {},
        {"mask": [True, False, True, True]},
        {"mask": np.tri(4, 3, -2, bool)},
        {"weights": [0.0, 5.0, 0.5, 1.0], "mask": [True, True, True, False]},
    ):
        evaluator.update(ones, ones, **{name: backend(x) for name, x in masks.items()})
        counts.append(evaluator.compute().samples)
    assert counts == [0, 4, 7, 9, 11]


def test_the_count_merges_and_is_stored(backend):
    evaluator, loaded = xu.Evaluator(METRICS), xu.Evaluator(METRICS)
    evaluator.update(backend(ONES), backend(ONES))
    loaded.load_state_dict(evaluator.state_dict())
    loaded.merge(evaluator)
    assert loaded.compute().samples == 8
    loaded.reset()
    assert loaded.compute().samples == 0


def test_evaluate_does_not_count_its_own_padding(backend):
    batches = [(backend(ONES[:size]), backend(ONES[:size])) for size in (4, 4, 1)]
    assert xu.evaluate(lambda x: x, batches, METRICS).samples == 9


def test_a_count_that_cannot_be_known_is_none():
    evaluator, older = xu.Evaluator({"loss": M.Loss()}), xu.Evaluator(METRICS)
    evaluator.update(loss=0.5)
    assert evaluator.compute().samples is None
    older.update(ONES, ONES)
    older.load_state_dict({k: x for k, x in older.state_dict().items() if k != "samples"})
    older.update(ONES, ONES)
    assert older.compute().samples is None


def by_language(backend, metric):
    """50 of 2,143 samples are German, and 3 more are hidden."""
    evaluator, group = xu.Evaluator({"m": metric, "all": M.MAE()}), np.arange(2146) < 53
    pred, mask = np.ones((2146, 3), np.float32), np.tile(np.arange(2146)[:, None] >= 3, 3)
    for rows in (slice(40), slice(40, None)):
        inputs = {"pred": pred, "target": 0 * pred, "group": 1 * group, "mask": mask}
        evaluator.update(**{name: backend(array[rows]) for name, array in inputs.items()})
    return evaluator


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: M.Bootstrap(metric, 8)])
def test_a_table_of_a_slice_counts_that_slices_samples(backend, wrap):
    evaluator = by_language(backend, wrap(M.Grouped(M.MAE(), names=("en", "de", "fr"))))
    report = evaluator.compute()
    for own in (report, pickle.loads(pickle.dumps(report)), xu.compare(evaluator, evaluator)):
        assert "\n50 samples" in xu.table(own, "m/de").replace(". ", "\n")
    assert xu.table({"a": report.with_prefix("val")}, "val/m/de").splitlines()[2].endswith(" 50 |")
    for names in (["m"], ["m/de", "all"], ["m/de", "m/en"], []):
        assert "2143 samples" in xu.table(report, *names)
    rows = csv.DictReader(xu.table(report, format="csv").splitlines())
    assert [row["samples"] for row in rows] == ["2093", "50", "0", "2143"]


def test_slices_by_index_keep_their_samples_when_they_are_named():
    report = by_language(np.asarray, M.Grouped(M.MAE(), 2)).compute()
    assert "\n50 samples" in xu.table(report, "m/1")
    assert "\n50 samples" in xu.table(report.with_class_names(["en", "de"], "m"), "m/de")

    evaluator = xu.Evaluator({"m": M.Grouped(M.Recall(2, None), 2)})
    evaluator.update([0, 1, 1], [0, 1, 0], group=1)
    assert evaluator.step([0, 1], [0, 1], group=[0, 1]).samples == 2
    report = evaluator.compute().with_class_names(["cat", "dog"], "m", axis=-1)
    assert "\n4 samples" in xu.table(report, "m/cat/1")


@pytest.mark.parametrize(
    ("metric", "rest"),
    [
        (M.PSNR(data_range=1, channel_axis=-1), (16, 3)),
        (M.Running(M.SSIM(data_range=1, channel_axis=None), 2), (16,)),
        (M.SNR(), ()),
        (M.SISDR(time_axis=0), (2,)),
        (M.CosineSimilarity(), ()),
    ],
    ids=repr,
)
def test_a_lone_image_or_clip_is_one_sample(backend, metric, rest):
    rng, metrics = np.random.default_rng(0), {"m": metric, "loss": M.Loss(), "mae": M.MAE()}
    evaluator, batches = xu.Evaluator(metrics), []
    for size, loss in ((512, 0), (128, 1)):
        pred, target = np.float32(rng.random((2, size, *rest)))
        batches.append(
            {"pred": backend(pred), "target": backend(target), "loss": backend(1.0 * loss)}
        )
        evaluator.update(**batches[-1])
    options = {"variables": backend(1.0), "step": lambda model, batch: batch}
    for report in (evaluator.compute(), xu.evaluate(np.multiply, batches, metrics, **options)):
        assert (report["loss"], report.samples) == (0.5, 2)


@pytest.mark.parametrize(
    "metric",
    [
        M.Running(M.MAE(), 1),
        M.Running(M.Grouped(M.MAE(), names=("en", "de")), 1),
        M.ByQuery(M.MRR()),
        M.Bootstrap(M.ByQuery(M.MRR()), 8),
    ],
    ids=repr,
)
def test_rows_are_not_shown_as_the_samples_of_a_window_or_of_queries(metric):
    extras = {"group": [0, 0, 1, 1], "query": ["a", "a", "b", "b"]}
    extras = {name: x for name, x in extras.items() if name in repr(metric).lower()}
    evaluator = xu.Evaluator({"m": metric, "all": M.MAE()})
    for _ in range(3):
        evaluator.update([0.1, 0.2, 0.3, 0.4], [0, 1, 1, 0], **extras)
    report = evaluator.compute()
    assert "12 samples" in xu.table(report, "all")
    assert "12" not in xu.table(report, "m")
    assert "samples" not in xu.table(report) + str(report)
    assert "12" not in xu.table(report.with_prefix("val"), "val/m")
