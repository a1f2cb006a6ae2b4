"""Mistakes in a user's own metric are errors that name their cure."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import run
from xutils import metrics as M

COUNTS = M.kinds.Counts((3,))


@dataclass(frozen=True)
class Own(M.Metric):
    kind: object = COUNTS
    has_amounts: bool = False

    def fields(self):
        return {"seen": self.kind}

    def measure(self, batch, pred):
        return {"seen": (pred, 2 * pred) if self.has_amounts else pred}

    def result(self, ops, totals):
        return totals["seen"]


def relative_error(y_true, y_pred):
    return abs(y_pred - y_true) / y_true


@pytest.mark.parametrize("mean", [M.mean_of, M.mean_of_each])
def test_a_function_that_takes_the_target_first_is_refused_by_update(mean):
    unpickled = pickle.loads(pickle.dumps(mean(relative_error)))
    others = mean(lambda target, pred: pred), mean(lambda reference, hypothesis: hypothesis)
    for metric in (unpickled, *others):
        with pytest.raises(ValueError, match=r"lambda pred, target: function\(target, pred\)"):
            metric.update(metric.init(), [1.0], [4.0])
    cured = mean(lambda pred, target: relative_error(target, pred))
    assert cured.compute(cured.update(cured.init(), [1.0], [4.0])) == 0.75


@pytest.mark.parametrize("mean", [M.mean_of, M.mean_of_each])
def test_an_option_that_the_function_lacks_is_refused(mean):
    with pytest.raises(ValueError, match="no option 'quantile': it takes pred, target, q"):
        mean(lambda pred, target, q: pred, quantile=0.9)
    mean(lambda pred, target, **options: pred, quantile=0.9)


@pytest.mark.parametrize("index", [3, -1])
def test_an_index_out_of_range_is_an_error_unless_its_row_is_left_out(lib, index):
    with pytest.raises(ValueError, match="1 indices for the field 'seen' are outside 0 to 2"):
        run(lib, Own(), [0, 1, index])
    assert run(lib, Own(), [0, 1, index], mask=[1, 1, 0]).tolist() == [1, 1, 0]
    assert run(lib, Own(), [0, 1, index], weights=[1.0, 3.0, 0.0]).tolist() == [1, 3, 0]
    assert run(lib, Own(has_amounts=True), [2, 1, index], mask=[1, 1, 0]).tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("metric", "extras"),
    [
        (Own(), {}),
        (M.Grouped(Own(), 2), {"group": [0, 1]}),
        (M.Running(Own(), 2), {}),
        (M.Bootstrap(M.Grouped(Own(), 2), 20), {"group": [0, 1], "unit": [0, 1]}),
    ],
)
def test_a_state_without_the_count_of_bad_indices_loads_and_gains_it(metric, extras):
    old, new = xu.Evaluator({"m": metric}), xu.Evaluator({"m": metric})
    old.update([0, 2], **extras)
    stored = old.state_dict()
    del stored["fields"]["m"]["bad_indices_seen"]
    new.load_state_dict(stored)
    np.testing.assert_equal(dict(new.compute()), dict(old.compute()))
    new.update([7, 0], **extras)
    with pytest.raises(ValueError, match="1 indices for the field 'seen'"):
        new.compute()


@pytest.mark.parametrize("has_amounts", [False, True])
def test_float_indices_are_refused(lib, has_amounts):
    with pytest.raises(ValueError, match=r"'seen' indices of dtype \S*float\d+, .*astype"):
        run(lib, Own(has_amounts=has_amounts), [0.0, 1.0])


def test_an_empty_list_of_indices_counts_nothing():
    metric = Own()
    assert metric.compute(metric.update(metric.init(), [])).tolist() == [0, 0, 0]


@pytest.mark.parametrize("bounds", [1, (0, "inf"), (0, 1, 2), {"seen": 1}, property(lambda _: 1)])
def test_bounds_that_are_no_pair_of_numbers_are_refused_on_construction(bounds):
    with pytest.raises(ValueError, match=r"Odd: result_bounds must be \(least, most\), such as"):
        type("Odd", (Own,), {"result_bounds": bounds, "__module__": __name__})()


def test_a_field_in_the_wrong_form_is_refused():
    with pytest.raises(ValueError, match=r"the class Sum: write kinds.Sum\(\)"):
        Own(M.kinds.Sum)
    metric = Own(M.kinds.Samples())
    with pytest.raises(ValueError, match=r"'seen' an array: give a dict of \['value'\]"):
        metric.update(metric.init(), [1.0])


@pytest.mark.parametrize("metric", [Own(), M.mean_of(lambda pred, target: pred == target)])
def test_strings_are_told_to_go_to_the_host(metric):
    with pytest.raises(ValueError, match="use mean_of_each or measures_on_host"):
        metric.update(metric.init(), ["a"], ["a"])


def test_a_forgotten_batch_is_named():
    with pytest.raises(TypeError, match=r"Error.per_sample lacks batch"):

        class Error(M.SampleMean):
            def per_sample(self, pred, target):
                return pred - target
