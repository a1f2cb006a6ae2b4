"""A metric that measures on the host supports everything that other metrics do."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from tests.metrics.helpers import assert_same
from xutils import metrics as M
from xutils._util import tree_map

PRED, TARGET = ["a b", "c", "d e f", "g"], ["a b", "x", "d e", "g"]
HITS = np.array([1.0, 0, 0, 1])
EXACT = M.mean_of_each(lambda pred, target: pred == target)


@dataclass(frozen=True)
class LengthRatio(M.Metric):
    measures_on_host = True

    def fields(self):
        return {"said": M.kinds.Sum(), "meant": M.kinds.Sum()}

    def measure(self, batch, pred, target):
        return {"said": [len(x.split()) for x in pred], "meant": [len(x.split()) for x in target]}

    def result(self, ops, totals):
        return totals["said"] / totals["meant"]


def result(metric, *inputs, **named):
    return metric.compute(metric.update(metric.init(), *inputs, **named))


def test_masks_weights_and_groups_come_from_any_backend(backend):
    extras = tree_map(
        backend, {"mask": np.array([1, 1, 1, 0]), "weights": np.array([1.0, 3, 1, 9])}
    )
    assert result(EXACT, PRED, TARGET, **extras) == pytest.approx(1 / 5)
    assert result(LengthRatio(), PRED, TARGET, **extras) == pytest.approx(8 / 7)
    grouped = result(M.Grouped(LengthRatio(), 2), PRED, TARGET, group=backend([0, 0, 1, 1]))
    assert grouped.tolist() == [1, 4 / 3]


def test_the_wrappers_of_a_mean_take_it():
    assert result(M.PerSample(EXACT), PRED, TARGET, mask=[1, 0, 1, 1]).tolist() == [1, 0, 1]
    interval = result(M.Interval(EXACT), PRED * 9, TARGET * 9)
    low, high = stats.binomtest(9 * int(sum(HITS)), 36).proportion_ci()
    assert_same(interval, {"mean": np.mean(HITS), "low": low, "high": high})


def test_masked_samples_are_never_read():
    assert result(M.mean_of_each(lambda text: len(text)), ["abc", None], mask=[1, 0]) == 3


def test_samples_arrive_as_they_are_and_arrays_as_numpys(backend):
    seen = []
    metric = M.mean_of_each(lambda pred, target, scale: seen.append((pred, target)) or scale)
    assert result(metric, [{"box": backend([1.0])}], [[1, 2]], scale=backend([4])) == 4
    assert result(metric, backend(np.uint8([[0]])), [Counter("aa")], scale=[2]) == 2
    (record, tokens), (pixels, counts) = seen
    assert (type(record["box"]), tokens, type(counts)) == (np.ndarray, [1, 2], Counter)
    assert (pixels - 1).tolist() == [-1]


@pytest.mark.parametrize(
    ("metric", "inputs", "message"),
    [
        (EXACT, ("cat", "cat"), "single str: put it in a list"),
        (EXACT, (["a"], ["a", "b"]), "lengths are {'pred': 1, 'target': 2}"),
        (EXACT, ({"text": ["a"]}, ["a"]), r'\.on\(pred="key"\)'),
        (EXACT, (np.ones((1, 2)), np.ones((1, 2))), "one number for a sample"),
        (M.mean_of_each(lambda text: text), (["0.5"],), "one number for a sample"),
    ],
)
def test_mistakes_are_named(metric, inputs, message):
    with pytest.raises(ValueError, match=f"MeanOfEach: .*{message}"):
        result(metric, *inputs)


def test_a_count_for_the_whole_batch_is_refused():
    @dataclass(frozen=True)
    class Summed(LengthRatio):
        def measure(self, batch, pred, target):
            return {"said": len(" ".join(pred).split())}

    with pytest.raises(ValueError, match="one value for the whole batch"):
        result(Summed(), PRED, TARGET)


def test_in_a_collection_it_runs_beside_the_others(backend):
    suite = M.Collection({"exact": EXACT, "size": M.Mean().on(values="size")})
    state = suite.update(suite.init(backend.name), PRED, TARGET, size=backend([1.0, 3.0]))
    assert_same(suite.compute(suite.merge(state, state)), {"exact": 0.5, "size": 2.0})


def test_under_a_users_trace_it_says_what_to_do(framework):
    suite = M.Collection({"exact": EXACT, "mae": M.MAE()})
    values = framework([1.0, 2.0])
    message = r"measures on the host.*use an Evaluator"
    if framework.name == "jax":
        from jax import jit
    else:
        import torch

        def jit(function):
            return torch.compile(function, fullgraph=True, backend="eager")

        if torch.__version__ < "2.8":  # whose compiler shows only the class of any error
            message = "InputError"

    with pytest.raises(Exception, match=message):
        jit(suite.update)(suite.init(framework.name), values, values)
