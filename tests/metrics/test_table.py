"""What holds for every metric of arrays on every array library."""

import numpy as np
import pytest

import xutils as xu
from tests.libraries import Library, to_numpy
from tests.metrics.helpers import assert_same, flat, metric_for, on, result_of, take
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils.testing import check_metric

every_row = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
WEIGH_IN_THEIR_OWN_WAY = M.Bootstrap | M.Interval | M.PerSample


@every_row
@pytest.mark.sweep("jax", "jax-x64")
def test_passes_check_metric(lib, row, monkeypatch):
    if lib.backend != "numpy":
        # This part would compile once more. The last test here and test_compiled_*.py cover it.
        monkeypatch.setattr("xutils.testing._check_compiling_and_saving", lambda *_: None)
    # Each batch of another length would be a compilation, so NumPy gives JAX's expected results.
    backends = ["numpy", lib(0.0)] if lib.backend == "jax" else [lib(0.0)]
    check_metric(metric_for(lib, row), **row.inputs(), backends=backends, rtol=1e-5)


@every_row
@pytest.mark.sweep("jax-x64")
def test_equals_the_reference(lib, row):
    inputs = row.inputs()
    expected = row.expected(inputs)
    assert_same(result_of(lib, row, inputs), expected)
    if row.metric.result_is_ragged and not row.ordered:  # check_metric lets these keep an order
        assert_same(result_of(lib, row, take(inputs, slice(None, None, -1))), expected)

    for key, value in flat(row.metric.compute(row.metric.init(lib(0.0)))).items():  # no samples
        if isinstance(row.metric, M.ConfusionMatrix | M.ConfusionCounts):
            assert not to_numpy(value).any()
        elif key == "/undefined":
            assert to_numpy(value) == row.metric.resamples
        elif key not in ("/thresholds", "/precision"):  # where a curve starts
            assert np.isnan(to_numpy(value)).all(), key


def assert_weights_equal_the_reference(lib, row):
    inputs, index = row.inputs(), np.arange(row.samples)
    kept, weights = index % 5 != 1, (index + 1) % 4
    ruined = {name: array.copy() for name, array in inputs.items()}
    for array in ruined.values():
        array[~kept | (weights == 0)] = np.nan if array.dtype.kind == "f" else -100

    result = result_of(lib, row, {**ruined, "mask": kept, "weights": weights.astype(float)})

    if isinstance(row.metric, M.Interval):  # a weight is not a number of independent samples
        expected = row.expected({**inputs, "weights": kept * weights})
    else:
        repeats = kept * (weights > 0 if row.ordered else weights)
        expected = row.expected(take(inputs, np.repeat(index, repeats)))
    assert_same(result, expected)


@pytest.mark.parametrize(
    "row", [x for x in TABLE if not isinstance(x.metric, M.PRDC)], ids=lambda x: x.name
)  # PRDC refuses weights
def test_a_mask_and_weights_equal_the_reference_of_repeated_rows(row):
    assert_weights_equal_the_reference(Library("numpy"), row)


@pytest.mark.parametrize(
    "row", [x for x in TABLE if isinstance(x.metric, WEIGH_IN_THEIR_OWN_WAY)], ids=lambda x: x.name
)
@pytest.mark.sweep("jax", "jax-x64")
def test_wrappers_that_check_metric_weighs_by_0_and_1_take_any_weights(lib, row):
    assert_weights_equal_the_reference(lib, row)


@every_row
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_an_evaluator_resumes_from_its_saved_state_on_the_host(backend, row):
    inputs, metrics = row.inputs(), {"": row.metric}
    kept = np.arange(row.samples) < 4
    first, second = xu.Evaluator(metrics), xu.Evaluator(metrics)
    first.update(**on(backend, {**inputs, "mask": kept}))
    second.load_state_dict(first.state_dict())
    second.update(**take(inputs, ~kept))
    assert_same({"": dict(second.compute())}, {"": flat(row.expected(inputs))})
