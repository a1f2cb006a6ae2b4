"""A perfect estimate has a gradient of zero, so that training leaves it as it is."""

from functools import partial

import numpy as np
import pytest

from tests.libraries import to_numpy
from tests.metrics.test_gradients import gradient_of
from xutils import metrics as M

RNG = np.random.default_rng(0)
# Long clips of low tones, whose sums have rounding errors.
TARGET = np.float32(np.cumsum(RNG.normal(size=(3, 2, 4001)), axis=-1) / 500)
NOISE = np.float32(RNG.normal(size=TARGET.shape)) * TARGET.std(axis=-1, keepdims=True)
SCALE_INVARIANT = {
    "si_sdr": M.si_sdr,
    "si_snr": M.si_snr,
    "sdr": partial(M.sdr, filter_length=16),
    "source_aggregated_sdr": M.source_aggregated_sdr,
    "permutation_invariant": M.permutation_invariant,
}
FUNCTIONS = {
    **SCALE_INVARIANT,
    "snr": M.snr,
    "segmental_snr": partial(M.segmental_snr, frame_length=64, limits=(-10, 200)),
    "stft_distance": partial(M.stft_distance, sample_rate=8000),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_the_perfect_clips_of_a_batch_have_no_gradient(framework, name):
    gain = 0.7 if name in SCALE_INVARIANT else 1
    pred = np.stack([TARGET[0], gain * TARGET[1], TARGET[2] + 3e-5 * NOISE[2]])  # the last: 90 dB
    found = to_numpy(gradient_of(framework, FUNCTIONS[name])(framework(pred), framework(TARGET)))
    assert np.isfinite(found).all()
    assert found.any(axis=(1, 2)).tolist() == [False, False, True]


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # in torch's own jvp
def test_the_same_in_forward_mode_and_beneath_vmap():
    import torch
    from torch.autograd import forward_ad

    target, noise = torch.tensor(TARGET[:2, 0]), torch.tensor(NOISE[:2, 0])
    pred = target + torch.tensor([[2e-7], [3e-5]]) * noise  # 134 dB and 90 dB
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(M.si_sdr(forward_ad.make_dual(pred, noise), target))
    _, tangent = torch.func.jvp(partial(M.si_sdr, target=target), (pred,), (noise,))
    torch.vmap(M.si_sdr)(pred.requires_grad_(), target).sum().backward()
    for found in (dual.tangent, tangent, (pred.grad * noise).sum(-1)):
        assert found.tolist() == [0, pytest.approx(-20 / np.log(10) / 3e-5, rel=0.01)]
