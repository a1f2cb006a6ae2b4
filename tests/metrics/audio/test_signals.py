"""The audio functions: padding, silence and permutations."""

import numpy as np
import pytest

from tests.libraries import to_numpy
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same
from xutils import metrics as M

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("padding", [0, np.nan])
def test_padding_with_lengths_changes_nothing(lib, padding):
    pred, target = RNG.normal(1, 1, (2, 50))
    padded = (lib(np.pad(x, (0, 30), constant_values=padding)[None]) for x in (pred, target))
    assert_same(M.si_snr(*padded, lengths=[50]), ref.si_snr(pred, target)[None])


@pytest.mark.parametrize("function", [M.snr, M.si_sdr, M.si_snr])
def test_silence_is_finite_and_quiet_clips_are_unbiased(lib, function):
    pred, target = np.float32(RNG.normal(size=(2, 1000)))
    for pair in [(0 * pred, target), (pred, 0 * target), (0 * pred, 0 * target), (pred, pred)]:
        assert np.isfinite(to_numpy(function(*map(lib, pair))))
    quiet = function(lib(1e-5 * (target + 0.01 * pred)), lib(1e-5 * target))
    assert_same(quiet, function(target + 0.01 * pred, target), rtol=1e-4)


def test_permutation_invariance_of_an_error():
    target = RNG.normal(size=(2, 4, 10))
    errors = M.permutation_invariant(
        target[:, [2, 0, 3, 1]] + 0.01,
        target,
        score=lambda p, t: abs(p - t).mean(-1),
        higher_is_better=False,
    )
    assert_same(errors, np.full(2, 0.01))


def test_no_submodule_hides_a_function():
    assert all(callable(getattr(M.audio, name)) for name in ("snr", "sdr"))
