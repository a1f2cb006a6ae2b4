"""A report knows how many samples it is of."""

import numpy as np

import xutils as xu
from xutils import metrics as M

METRICS = {"mae": M.MAE()}
ONES = np.ones((4, 3), np.float32)


def test_rows_count_unless_all_in_them_is_hidden(backend):
    evaluator, ones = xu.Evaluator(METRICS), backend(ONES)
    counts = [evaluator.compute().samples]
    for hiders in (
        {},
        {"mask": [True, False, True, True]},
        {"mask": np.tri(4, 3, -2, bool)},
        {"weights": [0.0, 5.0, 0.5, 1.0], "mask": [True, True, True, False]},
    ):
        evaluator.update(ones, ones, **{name: backend(x) for name, x in hiders.items()})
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
