"""Every metric's state, as stored in format version 1, must go on opening.

The file holds, for each row of the table, the `state_dict()` after one batch, and the outside
reference of that batch.
Never rewrite it: a change to a metric's fields needs a migration.
"""

from pathlib import Path

import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, flat
from tests.metrics.table import TABLE

STORED = xu.serialization.load(Path(__file__).with_name("states-v1.safetensors"))


@pytest.mark.parametrize("name", STORED)
def test_a_stored_state_opens(name):
    (row,) = [row for row in TABLE if row.name == name]
    evaluator = xu.Evaluator({"": row.metric})
    evaluator.load_state_dict(STORED[name]["state"])
    assert_same(dict(evaluator.compute()), flat(STORED[name]["reference"]))
