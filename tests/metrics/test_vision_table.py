"""What holds for each metric of vision that measures on the host."""

import sys
from functools import partial

import numpy as np
import pytest

import xutils as xu
from tests.metrics.adapters import bootstrapped
from tests.metrics.helpers import assert_same, fed, flat, reported, take
from tests.metrics.vision_table import VISION_HOST_TABLE
from xutils import metrics as M
from xutils._util import tree_map

pytestmark = pytest.mark.parametrize("row", VISION_HOST_TABLE, ids=lambda row: row.name)
assert_equal = partial(assert_same, rtol=1e-9)


def test_any_batches_in_any_order_on_any_backend_give_the_same(backend, row):
    inputs, metric = row.inputs(), row.metric
    parts = [take(inputs, slice(*ends)) for ends in ((7, None), (1, 1), (0, 1), (1, 7))]
    parts = [
        {k: tree_map(backend, list(v) if v.dtype == object else v) for k, v in part.items()}
        for part in parts
    ]
    first, second = metric.update(metric.init(), **parts[0]), metric.init()
    for part in parts[1:]:
        second = metric.update(second, **part)
    expected = row.expected(inputs)
    assert_same(metric.compute(metric.merge(second, first)), expected, rtol=1e-6)
    assert_same(reported(metric, *parts), flat(expected), rtol=1e-6)


def test_masked_samples_are_not_read_and_weights_repeat(row):
    inputs, index = row.inputs(), np.arange(row.samples)
    kept, weights = index % 5 != 1, (index + 1) % 3
    for pred in inputs["pred"] if inputs["pred"].dtype == object else ():
        pred["scores"] = pred["scores"] + np.arange(len(pred["scores"])) / 256  # copies interleave
    counts = kept * weights
    ruined = {
        **inputs,
        "pred": [x if n else None for x, n in zip(inputs["pred"], counts, strict=True)],
    }
    found = reported(row.metric, {**ruined, "mask": kept, "weights": weights})
    assert_equal(found, flat(row.expected(take(inputs, np.repeat(index, counts)))))


def test_no_samples_give_no_number(row):
    masked = {**row.inputs(), "mask": np.zeros(row.samples, bool)}
    for batches in ([], [{"pred": [], "target": []}], [masked]):
        assert np.isnan(np.hstack([*reported(row.metric, *batches).values()])).all()


def test_each_resample_is_one_of_whole_images(row):
    inputs, unit = row.inputs(), np.arange(row.samples)
    for pred in inputs["pred"] if inputs["pred"].dtype == object else ():
        pred["scores"] = pred["scores"] + np.arange(len(pred["scores"])) / 256
    key = "hd95" if row.name == "surface_distance" else "ap"
    found = reported(M.Bootstrap(row.metric, 4, method="percentile"), {**inputs, "unit": unit})
    expected = bootstrapped(lambda **drawn: row.expected(drawn)[key], 4)(unit, **inputs)
    assert_same({part: found[f"/{key}/{part}"] for part in expected}, expected)


def test_compare_pairs_the_samples(row):
    inputs, metric = row.inputs(), M.Bootstrap(row.metric, 4)
    halves = take(inputs, slice(4)), take(inputs, slice(4, None))
    compared = xu.compare(fed(metric, inputs), fed(metric, *halves))
    differences = np.hstack([x for name, x in compared.items() if name.endswith("/difference")])
    assert np.nanmax(np.abs(differences)) < 1e-12
    with pytest.raises(ValueError, match="do not pair up"):
        xu.compare(fed(metric, inputs), fed(metric, take(inputs, slice(None, None, -1))))


def test_a_missing_library_names_the_extra(row, monkeypatch):
    inputs = row.inputs()
    expected = flat(row.expected(inputs))
    for package in ("scipy", "pycocotools"):
        monkeypatch.setitem(sys.modules, package, None)
    if row.name == "box_ap":  # which needs none
        assert_equal(reported(row.metric, inputs), expected)
        return
    with pytest.raises(ModuleNotFoundError, match="its 'vision' extra"):
        reported(row.metric, inputs)
