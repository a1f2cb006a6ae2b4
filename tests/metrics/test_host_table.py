"""What holds alike for the metrics of text, vision and language that measure on the host."""

from functools import partial

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, fed, flat, reported, take
from tests.metrics.host_table import HOST_TABLE, TEXT_TABLE, VISION_HOST_TABLE
from tests.metrics.language_table import LANGUAGE_HOST_TABLE
from xutils import metrics as M
from xutils.testing import check_metric

of_one_sample_a_row = pytest.mark.parametrize(
    "row", TEXT_TABLE + VISION_HOST_TABLE + LANGUAGE_HOST_TABLE, ids=lambda row: row.name
)
assert_equal = partial(assert_same, rtol=1e-12)


def repeatable(inputs):
    """Detection refuses an image id that comes twice, and ranks tied scores by their order."""
    for pred, target in zip(inputs["pred"], inputs["target"], strict=True):
        if isinstance(pred, dict):
            places = 64 * target.pop("image_id") + np.arange(len(pred["scores"]))
            pred["scores"] = pred["scores"] + places / 2**16
    return inputs


@pytest.mark.parametrize("row", HOST_TABLE, ids=lambda row: row.name)
def test_passes_check_metric(row):
    check_metric(row.metric, **repeatable(row.inputs()), backends=["numpy"], rtol=1e-12)


@of_one_sample_a_row
def test_a_state_goes_through_a_file(row, tmp_path):
    inputs = row.inputs()
    xu.serialization.save(tmp_path / "state", fed(row.metric, take(inputs, slice(9))).state_dict())
    resumed = fed(row.metric)
    resumed.load_state_dict(xu.serialization.load(tmp_path / "state"))
    resumed.update(**take(inputs, slice(9, None)))
    assert_equal(dict(resumed.compute()), flat(row.expected(inputs)))


@of_one_sample_a_row
def test_each_slice_has_the_tools_number(row):
    inputs, names = row.inputs(), ("news", "talks")
    group = np.resize(names, row.samples)
    found = reported(M.Grouped(row.metric, names=names), {**inputs, "group": group.tolist()})
    assert_equal(found, flat({name: row.expected(take(inputs, group == name)) for name in names}))
