"""Slices by name, and samples with their ids."""

import pathlib
import pickle

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from xutils import metrics as M

BY_LANGUAGE = M.Grouped(M.Mean(), names=("en", "de", "日本語"))
EACH = M.PerSample(M.Mean()).on(id="path")


def report_of(metric, *batches):
    evaluator = xu.Evaluator({"m": metric})
    for batch in batches:
        evaluator.update(**batch)
    return pickle.loads(pickle.dumps(evaluator)).compute()


@pytest.mark.parametrize("holder", [list, tuple, np.array, pd.Series, pd.Categorical])
def test_slices_go_by_name_or_by_index(backend, holder):
    values, names = backend([1.0, 2.0, 4.0]), holder(["de", "en", "de"])
    for group in (names, backend([1, 0, 1])):
        report = report_of(BY_LANGUAGE, {"values": values, "group": group})
        np.testing.assert_equal(dict(report), {"m/en": 2, "m/de": 2.5, "m/日本語": np.nan})


def test_named_slices_have_their_own_intervals():
    metric = M.Grouped(M.Bootstrap(M.Mean(), 50), names=["low", "high"])
    batch = {"values": [1.0, 2.0] * 10 + [7.0] * 20, "group": ["low"] * 20 + ["high"] * 20}
    report = report_of(metric, batch)
    assert 1 < report["m/low/low"] < report["m/low/value"] == 1.5 < report["m/low/high"] < 2
    assert report["m/high/value"] == 7
    assert np.isnan([report["m/high/low"], report["m/high/high"]]).all()


def test_an_unknown_name_is_an_error_only_where_it_counts(backend):
    batch = {"values": backend([1.0, 2.0]), "group": ["en", "fr"]}
    with pytest.raises(ValueError, match="'fr', which is not among names"):
        report_of(BY_LANGUAGE, batch)
    with pytest.raises(ValueError, match="1 groups are not among names"):
        report_of(BY_LANGUAGE, batch | {"mask": backend([True, True])})
    assert report_of(BY_LANGUAGE, batch | {"mask": backend([True, False])})["m/en"] == 1


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({}, "pass num_groups=, or names="),
        ({"names": "en"}, "a list of strings"),
        ({"names": {"en", "de"}}, "a list of strings"),
        ({"names": ["en", "en"]}, "'en' more than once"),
        ({"names": ["en"], "num_groups": 2}, "1 names, but num_groups=2"),
        ({"names": ["low", "mean", "high"]}, "read as an interval"),
    ],
)
def test_bad_names_are_refused(options, phrase):
    with pytest.raises(ValueError, match=phrase):
        M.Grouped(M.Mean(), **options)


@pytest.mark.parametrize(
    "ids",
    [
        ["a", "", "=1+1", "ü/" * 70],
        [3, -1, 2**40, -(2**63)],
        np.array([0, 1, 2**63, 2**64 - 1], np.uint64),
    ],
    ids=["strings", "integers", "unsigned"],
)
def test_an_id_comes_back_as_it_went_in(backend, ids):
    batches = [
        {"values": backend([1.0, 2.0]), "path": ids[:2]},
        {"values": backend([3.0, 4.0]), "path": ids[2:]},
    ]
    report = report_of(EACH, *batches)
    assert report["m/value"].tolist() == [1, 2, 3, 4]
    assert report["m/id"].tolist() == list(ids)


def test_an_id_goes_with_a_sample_that_does_not_count(backend):
    metric = M.PerSample(M.CrossEntropy(ignore_index=-100)).on(id="path")
    batch = {
        "pred": backend(np.zeros((3, 2), np.float32)),
        "target": backend([0, -100, 1]),
        "mask": backend([True, True, False]),
        "path": [pathlib.PurePosixPath(name) for name in ("x/a", "x/b", "x/c")],
    }
    assert report_of(metric, batch)["m/id"].tolist() == ["x/a"]


def test_what_a_masked_array_of_ids_hides_never_counts():
    batch = {"values": [1.0, 2.0], "path": np.ma.masked_array([5, 6], [False, True])}
    with pytest.raises(ValueError, match="masked array"):
        report_of(EACH, batch)
    assert report_of(EACH, batch | {"mask": [True, False]})["m/id"].tolist() == [5]


def test_a_buffer_holds_integers_alone(backend):
    metric = M.PerSample(M.Mean(), capacity=4).on(id="path")
    values = backend([1.0, 2.0])
    assert report_of(metric, {"values": values, "path": backend([8, 9])})["m/id"].tolist() == [8, 9]
    with pytest.raises(ValueError, match="leave out capacity"):
        report_of(metric, {"values": values, "path": ["a", "b"]})


@pytest.mark.parametrize("capacity", [None, 4])
def test_the_extra_id_is_read_without_a_source(backend, capacity):
    metric, plain = M.PerSample(M.Mean(), capacity=capacity), {"values": backend([1.0, 2.0])}
    named = plain | {"id": backend([8, 9])}
    assert report_of(metric, named, named)["m/id"].tolist() == [8, 9, 8, 9]
    assert report_of(metric, plain)["m"].tolist() == [1, 2]
    assert report_of(metric.on(id=None), named)["m"].tolist() == [1, 2]
    assert report_of(metric, named, plain | {"mask": [False] * 2})["m/id"].tolist() == [8, 9]
    with pytest.raises(ValueError, match="some without: pass it in every batch"):
        report_of(metric, plain, named)


def test_the_ids_of_queries_are_optional_too():
    metric = M.ByQuery(M.PerSample(M.MRR()))
    plain = {"pred": [0.9, 0.5, 0.8], "target": [0, 1, 1], "query": [0, 0, 1]}
    named = plain | {"query": [2, 2, 3], "id": ["a", "a", "b"]}
    assert report_of(metric, plain)["m"].tolist() == [0.5, 1]
    assert report_of(metric, named)["m/id"].tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="some without: pass it in every batch"):
        report_of(metric, plain, named)


@pytest.mark.jax
def test_a_compiled_compute_gives_ids_only_if_their_source_is_stated():
    jax = pytest.importorskip("jax")
    metric, values, ids = M.PerSample(M.Mean(), capacity=2), np.float32([1, 2]), np.int32([8, 9])
    plain = jax.jit(metric.update)(metric.init("jax"), values)
    named = jax.jit(metric.update)(metric.init("jax"), values, id=ids)
    assert jax.jit(metric.compute)(plain).tolist() == [1, 2]
    assert metric.compute(named)["id"].tolist() == [8, 9]
    assert jax.jit(metric.on(id="id").compute)(named)["id"].tolist() == [8, 9]


def test_each_row_needs_one_id():
    with pytest.raises(ValueError, match="1 ids for 2 rows"):
        report_of(EACH, {"values": [1.0, 2.0], "path": ["a"]})


@pytest.mark.parametrize("capacity", [0, 1.5, True])
@pytest.mark.parametrize(
    "metric,options", [(M.Spearman, ()), (M.KernelDistance, (3,)), (M.PerSample, (M.MAE(),))]
)
def test_a_bad_capacity_is_refused_when_the_metric_is_made(metric, options, capacity):
    with pytest.raises(ValueError, match=f"{metric.__name__}: capacity must be a whole number"):
        metric(*options, capacity=capacity)
