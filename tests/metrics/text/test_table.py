"""What holds for every metric of text."""

import dataclasses
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sacrebleu

import xutils as xu
from tests.metrics.adapters import bootstrapped
from tests.metrics.helpers import assert_same, fed, flat, reported, take
from tests.metrics.host_table import TEXT_TABLE
from xutils import metrics as M

pytestmark = pytest.mark.parametrize("row", TEXT_TABLE, ids=lambda row: row.name)
assert_equal = partial(assert_same, rtol=1e-12)


@pytest.mark.parametrize("container", [list, tuple, np.asarray, pd.Series, pd.array])
def test_any_split_in_any_container_gives_the_tools_number(row, container):
    inputs, metric = row.inputs(), row.metric
    if container is pd.array and not isinstance(inputs["target"][0], str):
        container = partial(pd.array, dtype=object)
    parts = [take(inputs, slice(*ends)) for ends in ((0, 1), (1, 1), (1, 9), (9, None))]
    parts = [{name: container(column) for name, column in part.items()} for part in parts]
    first, second = metric.update(metric.init(), **parts[0]), metric.init()
    for part in parts[1:]:
        second = metric.update(second, **part)
    assert_equal(metric.compute(metric.merge(second, first)), row.expected(inputs))
    assert_equal(reported(metric, *parts), flat(row.expected(inputs)))
    assert {k: v.shape for k, v in second.items()} == {k: v.shape for k, v in first.items()}


def test_masked_samples_are_not_read_and_weights_repeat(backend, row):
    inputs, index = row.inputs(), np.arange(row.samples)
    kept, weights = index % 5 != 1, (index + 1) % 4
    ruined = {name: np.where(kept & (weights > 0), x, None) for name, x in inputs.items()}
    found = reported(row.metric, {**ruined, "mask": backend(kept), "weights": backend(weights)})
    assert_equal(found, flat(row.expected(take(inputs, np.repeat(index, kept * weights)))))


def test_no_samples_give_no_number(row):
    masked = {**row.inputs(), "mask": np.zeros(row.samples, bool)}
    for batches in ([], [{"pred": [], "target": []}], [masked]):
        assert np.isnan([*reported(row.metric, *batches).values()]).all()


def test_each_sample_has_the_tools_number(row):
    inputs = row.inputs()
    if row.name == "bleu":
        each = [{"": own.score} for own in map(sacrebleu.sentence_bleu, *inputs.values())]
    else:
        each = [flat(row.expected(take(inputs, [place]))) for place in range(row.samples)]
    expected = {key: np.array([own[key] for own in each]) for key in each[0]}
    assert_equal(reported(M.PerSample(row.metric), inputs), expected)


def test_each_resample_has_the_tools_number(row):
    inputs, unit = row.inputs(), np.arange(row.samples)
    found = reported(M.Bootstrap(row.metric, 4, method="percentile"), {**inputs, "unit": unit})
    for key in flat(row.expected(inputs)):
        expected = bootstrapped(lambda k=key, **drawn: flat(row.expected(drawn))[k], 4)
        expected = expected(unit, **inputs)
        assert_same({part: found[f"{key}/{part}"] for part in expected}, expected)


def test_only_a_mean_of_samples_takes_an_interval(row):
    if row.name not in ("rouge", "squad"):
        with pytest.raises(ValueError, match="use Bootstrap"):
            M.Interval(row.metric)
        return
    found = reported(M.Interval(row.metric), row.inputs())
    for key, mean in flat(row.expected(row.inputs())).items():
        assert found[f"{key}/low"] < found[f"{key}/mean"] == pytest.approx(mean)


def test_compare_pairs_the_samples_whatever_holds_them(row):
    inputs, metric = row.inputs(), M.Bootstrap(row.metric, 20)
    a = fed(metric, {name: list(column) for name, column in inputs.items()})
    b = fed(metric, {name: pd.Series(column) for name, column in inputs.items()})
    differences = [x for name, x in xu.compare(a, b).items() if name.endswith("/difference")]
    assert differences == [0] * len(flat(row.expected(inputs)))
    with pytest.raises(ValueError, match="do not pair up"):
        xu.compare(a, fed(metric, take(inputs, slice(None, None, -1))))


@pytest.mark.parametrize("side", ["pred", "target"])
def test_bad_input_names_its_cure_and_leaves_the_state(backend, row, side):
    inputs, is_tags = take(row.inputs(), slice(3)), row.name == "entity_f1"
    evaluator = xu.Evaluator({"": row.metric, "mean": M.Mean()})
    evaluator.update(**inputs, values=backend([1.0]))
    before, (first, second, _) = dict(evaluator.compute()), inputs[side]
    ids = [[7] * len(own) for own in inputs[side]]
    for bad, cure in [
        ("abc", "put it in a list"),
        (iter(inputs[side]), "must list the samples"),
        ([first, second], "their lengths are"),
        (ids, "replace ids by their names" if is_tags else "batch_decode"),
        (
            backend(np.ones((3, 4), int)),
            "replace ids by their names" if is_tags else "batch_decode",
        ),
        ([first, second, None], "list of tags" if is_tags else 'pass "" for an empty text'),
        ([first, second, np.nan], "list of tags" if is_tags else "keep_default_na"),
        ([first, second, b"cat"], "list of tags" if is_tags else "decode the bytes"),
        (np.ma.masked_array(inputs[side], [0, 0, 1]), "got None"),
    ]:
        with pytest.raises(ValueError, match=f"^{type(row.metric).__name__}: .*{cure}"):
            evaluator.update(**{**inputs, side: bad}, values=backend([5.0]))
    np.testing.assert_equal(dict(evaluator.compute()), before)


def test_a_missing_library_names_the_extra(row, monkeypatch):
    xu.metrics.text.translations._sacrebleu.cache_clear()
    for package in ("rapidfuzz", "sacrebleu"):
        monkeypatch.setitem(sys.modules, package, None)
    if row.name in ("entity_f1", "squad"):  # which need none
        assert_equal(
            reported(dataclasses.replace(row.metric), row.inputs()),
            flat(row.expected(row.inputs())),
        )
        return
    with pytest.raises(ModuleNotFoundError, match="its 'text' extra"):
        dataclasses.replace(row.metric)
