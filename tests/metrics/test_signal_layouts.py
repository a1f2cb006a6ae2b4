"""Clips and images whose shape fits two layouts are refused until an option chooses."""

import itertools

import numpy as np
import pytest

import xutils as xu
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M

CLEAN, NOISE = np.random.default_rng(0).normal(size=(2, 4000, 2))
NOISY = CLEAN + 0.1 * NOISE


def images(*shape):
    return np.random.default_rng(0).random((2, *shape))


@pytest.mark.parametrize(
    ("metric", "function", "options"),
    [
        (M.SNR, M.snr, {}),
        (M.SISDR, M.si_sdr, {}),
        (M.SISNR, M.si_snr, {}),
        (M.SDR, M.sdr, {}),
        (M.SegmentalSNR, M.segmental_snr, {"frame_length": 2}),
        (M.STFTDistance, M.stft_distance, {"sample_rate": 8000}),
        (M.STOI, M.stoi, {"sample_rate": 8000}),
        (M.PermutationInvariant, M.permutation_invariant, {}),
        (M.SourceAggregatedSDR, M.source_aggregated_sdr, {}),
    ],
)
def test_stereo_with_time_first_is_refused_at_once(backend, metric, function, options):
    pred, target = backend(NOISY), backend(CLEAN)
    with pytest.raises(ValueError, match=r"time_axis=0 .* time_axis=-1"):
        function(pred, target, **options)
    with pytest.raises(ValueError, match=r"time_axis=1 .* time_axis=-1"):
        xu.Evaluator({"": metric(**options)}).update(pred[None], target[None])


def test_either_time_axis_may_be_stated(lib):
    assert_same(run(lib, M.SNR(time_axis=0), NOISY, CLEAN), ref.snr(NOISY.T, CLEAN.T).mean())
    assert_same(run(lib, M.SNR(time_axis=-1), NOISY, CLEAN), ref.snr(NOISY, CLEAN).mean())


@pytest.mark.parametrize(
    ("metric", "function", "shape", "options", "other"),
    [
        (M.PSNR, M.psnr, (6, 12, 12), {}, "channel_axis=None"),
        (M.PSNR, M.psnr, (4, 12, 12), {}, "channel_axis=None"),
        (M.SSIM, M.ssim, (2, 12, 12), {}, "channel_axis=None"),
        (M.MSSSIM, M.ms_ssim, (2, 161, 161), {}, "channel_axis=None"),
        (M.PSNR, M.psnr, (2, 5, 6, 7), {"spatial_dims": 3}, "channel_axis=None"),
        (M.PSNR, M.psnr, (2, 50), {"spatial_dims": 1}, "channel_axis=None"),
        (M.SSIM, M.ssim, (2, 1, 12, 12, 12), {}, "spatial_dims=3"),
        (M.SSIM, M.ssim, (2, 16, 20, 13), {}, "channel_axis=-1"),
        (M.SSIM, M.ssim, (2, 16, 16, 31), {}, "channel_axis=-1"),
        (M.PSNR, M.psnr, (2, 16, 20, 8), {"crop": 1}, "channel_axis=-1"),
    ],
)
def test_images_of_two_layouts_are_refused_at_once(
    backend, metric, function, shape, options, other
):
    options = {"data_range": 1, **options}
    pred, target = map(backend, images(*shape))
    stated = -1 if options.get("spatial_dims") == 1 else -3
    both = f"(?=.*channel_axis={stated})(?=.*{other})"
    with pytest.raises(ValueError, match=both):
        function(pred, target, **options)
    with pytest.raises(ValueError, match=both):
        xu.Evaluator({"": metric(**options)}).update(pred, target)
    assert np.isfinite(function(*images(*shape), channel_axis=stated, **options)).all()


def test_either_channel_axis_may_be_stated(lib):
    pred, target = images(4, 12, 12) * np.array([1, 0.5, 0.1, 0.01])[:, None, None]
    for axis, expected in [(None, ref.psnr(pred, target)), (-3, ref.psnr([pred], [target]))]:
        metric = M.PSNR(data_range=1, channel_axis=axis)
        assert_same(run(lib, metric, pred, target), expected.mean())
    with pytest.raises(ValueError, match="channel_axis must be one of 'auto'"):
        M.PSNR(channel_axis="last")


@pytest.mark.parametrize(
    "shape", [(3, 12, 12), (1, 12, 13), (2, 4, 12, 12), (2, 31, 12, 12), (2, 6, 3, 12, 12)]
)
def test_the_usual_layouts_need_no_statement(shape):
    pair = images(*shape)
    assert_same(M.ssim(*pair, data_range=1), M.ssim(*pair, data_range=1, channel_axis=-3))


@pytest.mark.parametrize(
    ("unstated", "stated", "inputs"),
    [
        (M.SNR(), M.SNR(time_axis=-1), (NOISY.T, CLEAN.T)),
        (M.PSNR(data_range=1), M.PSNR(data_range=1, channel_axis=-3), images(3, 4, 4)),
    ],
)
def test_a_state_loads_whether_or_not_the_default_reading_is_stated(unstated, stated, inputs):
    first, second = xu.Evaluator({"": unstated}), xu.Evaluator({"": stated})
    first.update(*inputs)
    second.load_state_dict(first.state_dict())
    assert second.compute() == first.compute()


STEMS, HISS = np.random.default_rng(1).normal(size=(2, 5, 3, 2, 400))  # (B, S, C, T)


@pytest.mark.parametrize(
    ("metric", "function"),
    [
        (M.PermutationInvariant, M.permutation_invariant),
        (M.SourceAggregatedSDR, M.source_aggregated_sdr),
    ],
)
def test_sources_that_may_have_channels_are_refused_at_once(backend, metric, function):
    pred, target = backend(STEMS + HISS), backend(STEMS)
    with pytest.raises(ValueError, match=r"multichannel=True .* multichannel=False"):
        function(pred, target)
    with pytest.raises(ValueError, match=r"multichannel=True .* multichannel=False"):
        xu.Evaluator({"": metric()}).update(pred[:, :, :1], target[:, :, :1])
    with pytest.raises(ValueError, match="for mono sources leave out multichannel"):
        function(pred[:, :, 0], target[:, :, 0], multichannel=True)
    as_mixtures = function(*[backend(x.reshape(15, 2, -1)) for x in (STEMS + HISS, STEMS)])
    assert_same(run(backend, metric(multichannel=False), STEMS + HISS, STEMS), as_mixtures.mean())


def test_all_channels_of_a_source_share_its_assignment(lib):
    pred, lengths = (STEMS + 0.3 * HISS)[:, [2, 0, 1]], np.array([400, 300, 200, 400, 100])
    pred[0, :, 1] = pred[0, ::-1, 1]  # one channel would prefer another order
    expected = [
        max(
            ref.si_sdr(estimates[[*order], :, :length], sources[..., :length]).mean()
            for order in itertools.permutations(range(3))
        )
        for estimates, sources, length in zip(pred, STEMS, lengths, strict=True)
    ]
    found = M.permutation_invariant(lib(pred), lib(STEMS), lengths=lib(lengths), multichannel=True)
    assert_same(found, expected, rtol=1e-4)
    metric = M.PermutationInvariant(time_axis=-2, multichannel=True)
    time_first = [x.swapaxes(-1, -2) for x in (pred, STEMS)]
    assert_same(run(lib, metric, *time_first, lengths=lengths), np.mean(expected), rtol=1e-4)


def test_sources_with_channels_are_aggregated_whole(lib):
    expected = ref.si_sdr((STEMS + 0.3 * HISS).reshape(5, -1), STEMS.reshape(5, -1)).mean()
    metric = M.SourceAggregatedSDR(multichannel=True)
    assert_same(run(lib, metric, STEMS + 0.3 * HISS, STEMS), expected)
