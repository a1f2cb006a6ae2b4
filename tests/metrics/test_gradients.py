"""The functions' gradients, against finite differences in float64."""

from functools import partial

import numpy as np
import pytest

from tests.libraries import to_numpy
from xutils import metrics as M

LENGTHS = np.array([300, 280])
REGION = np.random.default_rng(1).random((1, 12, 13, 12)) < 0.6
FUNCTIONS = {
    "snr": (M.snr, (2, 50)),
    "snr of long clips": (M.snr, (2, 140_001)),
    "si_sdr": (M.si_sdr, (2, 50)),
    "si_snr": (partial(M.si_snr, lengths=LENGTHS), (2, 300)),
    "segmental_snr": (partial(M.segmental_snr, frame_length=40, lengths=LENGTHS), (2, 300)),
    "stft_distance": (partial(M.stft_distance, sample_rate=8000, lengths=LENGTHS), (2, 300)),
    "permutation_invariant": (M.permutation_invariant, (2, 3, 20)),
    "sdr": (partial(M.sdr, filter_length=16, lengths=LENGTHS), (2, 300)),
    "source_aggregated_sdr": (partial(M.source_aggregated_sdr, lengths=LENGTHS), (2, 2, 300)),
    "complex_si_snr": (M.complex_si_snr, (2, 3, 5, 2)),
    "stoi": (partial(M.stoi, sample_rate=8000, lengths=12 * LENGTHS), (2, 3600)),
    "estoi": (partial(M.stoi, sample_rate=10_000, extended=True), (2, 4400)),
    "cosine_similarity": (M.cosine_similarity, (2, 5)),
    "cross_entropy": (
        lambda pred, _: M.cross_entropy(pred, np.array([1, -100]), ignore_index=-100),
        (2, 5),
    ),
    "psnr": (partial(M.psnr, data_range=1.0, luma=True, crop=1), (2, 3, 6, 6)),
    "ssim": (partial(M.ssim, data_range=1.0), (2, 2, 14, 13)),
    "ssim of a region in a volume": (
        partial(M.ssim, data_range=1.0, spatial_dims=3, region=REGION),
        (1, 1, *REGION.shape[1:]),
    ),
    "psnr of a region": (partial(M.psnr, data_range=1.0, region=REGION[0]), (12, 2, 13, 12)),
    "ms_ssim": (partial(M.ms_ssim, data_range=1.0), (1, 1, 161, 163)),
}


def gradient_of(framework, function):
    if framework.backend == "jax":
        import jax

        return jax.jit(jax.grad(lambda pred, target: function(pred, target).sum()))

    def gradient(pred, target):
        function(pred.requires_grad_(), target).sum().backward()
        return pred.grad

    return gradient


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_right_and_finite_on_silence_and_on_a_match(framework, name):
    function, shape = FUNCTIONS[name]
    rng = np.random.default_rng(0)
    target = rng.random(shape)
    pred = target + 0.1 * rng.normal(size=shape)
    compiled = gradient_of(framework, function)

    def gradient(*inputs):
        return to_numpy(compiled(*[framework(x.astype(np.float32)) for x in inputs]))

    found = gradient(pred, target)
    for direction in (found / np.abs(found).max(), rng.normal(size=shape)):
        ahead, behind = (function(pred + h * direction, target).sum() for h in (1e-7, -1e-7))
        scale = float(np.linalg.norm(found) * np.linalg.norm(direction))
        assert np.vdot(found, direction) == pytest.approx((ahead - behind) / 2e-7, abs=1e-4 * scale)

    silence = np.zeros(shape)
    edges = [(silence, target), (pred, silence)]
    if not name.startswith("psnr"):  # which is infinite for equal images
        edges += [(silence, silence), (target, target)]
    for edge in edges:
        assert np.isfinite(gradient(*edge)).all()
