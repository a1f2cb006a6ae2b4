"""Correlations: against SciPy, with ties, with NaN and on large sets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.metrics.helpers import assert_same, reported, run
from xutils import metrics as M


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), min_size=2, max_size=70))
def test_kendall_is_scipys_with_any_ties(pairs):
    x, y = np.array(pairs).T
    assert_same(run(np.asarray, M.Kendall(), x, y), stats.kendalltau(x, y)[0], 1e-12)


@pytest.mark.slow
@pytest.mark.jax
def test_kendall_counts_the_pairs_of_ten_million_samples_exactly():
    import jax.numpy as jnp

    size = 10**7
    shift, x = size // 2 - 1, np.arange(size, dtype=np.float32)
    exact = 1 - 4 * shift * (size - shift) / (size * (size - 1))  # a rotation's
    found = reported(M.Kendall(), {"pred": jnp.asarray(x), "target": jnp.roll(x, shift)})[""]
    assert found == pytest.approx(exact, abs=1e-15)  # one pair more would add 4e-14


@pytest.mark.parametrize("metric", [M.Kendall(), M.Concordance(), M.NormalizedRMSE()], ids=repr)
def test_a_nan_leaves_no_correlation(metric):
    assert np.isnan(run(np.asarray, metric, [1, 2, np.nan, 3], [1, 2, 3, 4]))
