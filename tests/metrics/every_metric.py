"""The whole table of metrics as one Evaluator, in which each reads extras of its own."""

import numpy as np

from tests.metrics.helpers import assert_same, flat
from tests.metrics.table import TABLE

EACH_KIND = [row for row in TABLE if row.stands_for_its_kind]


def metrics_of(rows):
    return {
        row.name: row.metric.on(**{name: f"{row.name}:{name}" for name in [*row.inputs(), "mask"]})
        for row in rows
    }


def extras_of(rows, choose):
    """`choose(n)` gives the indices to take among n samples, and their mask."""
    extras = {}
    for row in rows:
        indices, mask = choose(row.samples)
        extras |= {f"{row.name}:{name}": array[indices] for name, array in row.inputs().items()}
        extras[f"{row.name}:mask"] = mask
    return extras


def padded_to(multiple):
    def choose(n):
        places = np.arange(n + -n % multiple)
        return places % n, places < n

    return choose


def assert_reports(report, row):
    """The row's part of `report` is what its reference gives for all the samples."""
    own = {key: np.asarray(v) for key, v in report.items() if key.partition("/")[0] == row.name}
    assert_same(own, flat(row.expected(row.inputs()), row.name))
