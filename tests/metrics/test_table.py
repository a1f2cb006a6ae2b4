"""What holds for every metric on every array library."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics.helpers import (
    assert_same,
    flat,
    metric_for,
    on,
    result_of,
    take,
    update,
)
from tests.metrics.table import TABLE
from xutils import metrics as M

pytestmark = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)


@pytest.mark.sweep("jax-x64")
def test_equals_the_reference_and_changes_no_argument(lib, row):
    metric, inputs = metric_for(lib, row), row.inputs()
    state, batch = metric.init(lib(0.0)), on(lib, inputs)
    before = {key: to_numpy(array).copy() for key, array in state.items()}

    after = update(lib, metric, state, batch)

    assert_same(metric.compute(after), row.expected(inputs))
    np.testing.assert_equal({key: to_numpy(array) for key, array in state.items()}, before)
    np.testing.assert_equal({key: to_numpy(array) for key, array in batch.items()}, inputs)


@pytest.mark.sweep("jax", "jax-x64")
@pytest.mark.unoptimised
def test_any_split_and_any_order_of_merging_agree(lib, row):
    metric, inputs, size = metric_for(lib, row), row.inputs(), row.samples
    expected = row.expected(inputs)

    def batch(start, stop):
        if lib.backend != "jax":
            return take(inputs, slice(start, stop))
        # Each new length would be a compilation, so the slice is moved to the front and masked.
        moved = take(inputs, np.roll(np.arange(size), -start))
        return {**moved, "mask": np.arange(size) < stop - start, "weights": np.ones(size)}

    @settings(max_examples=4)
    @given(
        st.lists(st.integers(0, size), min_size=1, max_size=4), st.randoms(use_true_random=False)
    )
    def check(cuts, random):
        edges = [0, *sorted(cuts), size]
        states = [metric.init(lib(0.0))]
        for start, stop in itertools.pairwise(edges):
            if random.random() < 0.6:
                states.append(metric.init(lib(0.0)))
            states[-1] = update(lib, metric, states[-1], on(lib, batch(start, stop)))
        if not row.ordered:
            random.shuffle(states)
        while len(states) > 1:
            at = random.randrange(len(states) - 1)
            states[at : at + 2] = [metric.merge(*states[at : at + 2])]
        assert_same(metric.compute(states[0]), expected)

    check()


@pytest.mark.sweep("jax", "jax-x64")
def test_masking_equals_leaving_out_and_weights_equal_repeating(lib, row):
    inputs, index = row.inputs(), np.arange(row.samples)
    kept, weights = index % 5 != 1, (index + 1) % 4
    ruined = {name: array.copy() for name, array in inputs.items()}
    for array in ruined.values():
        array[~kept | (weights == 0)] = np.nan if array.dtype.kind == "f" else -100

    result = result_of(lib, row, {**ruined, "mask": kept, "weights": weights.astype(float)})

    if isinstance(row.metric, M.Interval):  # to which a weight is no number of independent samples
        expected = row.expected({**inputs, "weights": kept * weights})
    else:
        repeats = kept * (weights > 0 if row.ordered else weights)
        expected = row.expected(take(inputs, np.repeat(index, repeats)))
    assert_same(result, expected)


@pytest.mark.sweep("jax", "jax-x64")
@pytest.mark.parametrize(
    ("floats", "integers"),
    [(np.float16, np.uint16), (ml_dtypes.bfloat16, np.uint32)],
    ids=["float16", "bfloat16"],
)
def test_narrow_and_unsigned_inputs_lose_nothing(lib, row, floats, integers):
    floats = np.float32 if lib.backend == "strict" else floats  # the standard has no half floats
    inputs = row.inputs()
    narrow = {k: v.astype(floats if v.dtype.kind == "f" else integers) for k, v in inputs.items()}
    assert_same(result_of(lib, row, narrow), row.expected(inputs))


def test_no_samples_give_no_number(backend, row):
    result = flat(row.metric.compute(row.metric.init(backend.backend)))
    for key, value in result.items():
        if isinstance(row.metric, M.ConfusionMatrix | M.ConfusionCounts):
            assert not to_numpy(value).any()
        elif key == "/undefined":
            assert value == row.metric.resamples
        elif key not in ("/thresholds", "/precision"):  # where a curve starts
            assert np.isnan(to_numpy(value)).all(), key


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
