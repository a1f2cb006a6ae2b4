"""`compare`'s p-values mean what they say."""

import numpy as np
import pytest

from benchmarks.coverage import COMPARED, INDEPENDENT, WITH_UNIT, comparisons


@pytest.mark.parametrize("design", [INDEPENDENT, WITH_UNIT], ids=["independent", "units"])
@pytest.mark.parametrize("name", ["accuracy", "mean"])
def test_equal_systems_differ_in_one_run_of_twenty(name, design):
    found = comparisons(COMPARED[name], design, 1000)
    is_significant = found["p_value"] < 0.05
    assert is_significant.mean() == pytest.approx(0.05, abs=3 * np.sqrt(0.05 * 0.95 / 1000))
    excludes_zero = (found["low"] > 0) | (found["high"] < 0)
    assert np.mean(is_significant != excludes_zero) < 0.01


def test_a_gain_is_found_that_separate_intervals_hide():
    found = comparisons(COMPARED["mean"], INDEPENDENT, 200, 0.06, separately=True)
    assert np.mean(found["p_value"] < 0.05) > 0.75
    assert np.mean(found["apart"]) < 0.02
