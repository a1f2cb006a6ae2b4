"""A window gives what its metric would give of the last updates alone."""

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, fed, on, reported, take
from tests.metrics.inputs import grouped, in_units, noisy
from xutils import metrics as M

OF_PRED = {"values": "pred"}
METRICS = {
    "mean": M.MAE(),
    "moments": M.Pearson(),
    "extreme": M.Min().on(**OF_PRED),
    "histogram": M.Quantile(0.5, relative_error=0.1).on(**OF_PRED),
    "interval": M.Interval(M.MAE()),
}


def batches(make, count=7, sizes=(8,)):
    rng = np.random.default_rng(0)
    return [make(rng, sizes[step % len(sizes)]) for step in range(count)]


@pytest.mark.parametrize("window", [1, 3])
def test_each_kind_of_state_forgets_at_every_step(backend, window):
    # More shapes than JAX compiles, so that the last batches are measured on the host.
    stream = batches(noisy(()), sizes=(8, 3, 4, 5, 6, 7))
    evaluator = xu.Evaluator({name: M.Running(own, window) for name, own in METRICS.items()})
    for step, batch in enumerate(stream, start=1):
        evaluator.update(**on(backend, batch))
        plain = xu.Evaluator(METRICS)
        for own in stream[:step][-window:]:
            plain.update(**own)
        assert_same(dict(evaluator.compute()), dict(plain.compute()))


@pytest.mark.parametrize(
    ("wrap", "make"),
    [
        (lambda own: M.Grouped(own, 2), grouped),
        (lambda own: M.Bootstrap(own, 20), in_units),
        (lambda own: M.Grouped(M.Bootstrap(own, 20), 2), lambda own: grouped(in_units(own))),
        (M.Interval, lambda own: own),
    ],
    ids=["grouped", "bootstrap", "both", "interval"],
)
def test_a_wrapper_goes_around_or_within(backend, wrap, make):
    stream = batches(make(noisy(())), sizes=(12, 12, 12, 12, 8, 8, 8))
    expected = reported(wrap(M.MAE()), *stream[-3:])
    for metric in (wrap(M.Running(M.MAE(), 3)), M.Running(wrap(M.MAE()), 3)):
        assert_same(reported(metric, *[on(backend, batch) for batch in stream]), expected)


def test_the_shards_of_each_batch_merge_to_the_window_of_whole_batches():
    stream, metric = batches(noisy(())), M.Running(M.Bootstrap(M.R2()), 3)
    first, second = (fed(metric, *[take(b, slice(i, None, 2)) for b in stream]) for i in (0, 1))
    first.merge(second)
    found, expected = first.compute(), reported(M.Bootstrap(M.R2()), *stream[-3:])
    assert found["/value"] == pytest.approx(expected["/value"])
    assert found["/std_error"] == pytest.approx(expected["/std_error"], rel=0.2)


def test_a_saved_window_goes_on_forgetting(backend):
    stream, metric = batches(noisy(())), M.Running(M.MSE(), 4)
    resumed = fed(metric)
    resumed.load_state_dict(fed(metric, *stream[:5]).state_dict())
    for batch in stream[5:]:
        resumed.update(**on(backend, batch))
    assert_same(dict(resumed.compute()), reported(M.MSE(), *stream[-4:]))


def test_a_key_ages_in_updates_that_lack_it_and_a_nan_leaves(backend):
    losses = [{"kl": 9.0, "ce": np.nan}, {"kl": 3.0, "ce": 1.0}, {"ce": 2.0}]
    stream = [{"loss": on(backend, loss)} for loss in losses]
    assert reported(M.Running(M.Loss(("kl", "ce")), 2), *stream) == {"/kl": 3, "/ce": 1.5}
    with pytest.raises(ValueError, match="name its keys"):
        reported(M.Running(M.Loss(), 2), *stream)
