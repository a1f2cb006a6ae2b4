"""`data_range` as a pair, and targets that show a stated range to be a mistake."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from skimage import color
from skimage.data import astronaut

import xutils as xu
from tests.libraries import as_on_an_accelerator, to_numpy
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from tests.metrics.image import networks
from tests.metrics.test_gradients import gradient_of
from xutils import compat
from xutils import metrics as M
from xutils.backend import arrays_for

PHOTO = np.moveaxis(astronaut()[::3, ::3], -1, 0)[None] / 255
NOISY = np.round(255 * PHOTO + np.random.default_rng(0).normal(0, 12, PHOTO.shape)) / 255
SMALL = NOISY[..., ::4, ::4], PHOTO[..., ::4, ::4]
BYTES = np.uint8(np.round(255 * SMALL[1]))
FAR_OUTSIDE = r"far outside data_range=.*data_range=\(-1, 1\)"


def signed(*images):
    return [2 * image - 1 for image in images]


def normalised(*images):
    return [(image - 0.45) / 0.225 for image in images]


def in_bytes(*images):
    return [255 * image for image in images]


def test_a_pair_scores_as_the_same_images_from_0_to_1(lib):
    for metric, function, reference in [(M.PSNR, M.psnr, ref.psnr), (M.SSIM, M.ssim, ref.ssim)]:
        expected = reference(*SMALL)
        assert_same(function(*map(lib, signed(*SMALL)), data_range=[-1, 1]), expected)
        assert_same(run(lib, metric(data_range=(-1, 1)), *signed(*SMALL)), expected[0])


def test_ms_ssim_with_a_pair(backend):
    pred, target = 0.8 * NOISY[:, :1], PHOTO[:, :1]
    expected = ref.ms_ssim_of_plane(pred[0, 0], target[0, 0])
    assert_same(run(backend, M.MSSSIM(data_range=(-1, 1)), *signed(pred, target)), expected)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (100, 300), (-(2.0**40), 2.0**40)])
def test_luma_and_quantize_with_a_pair(backend, low, high):
    pred, target = (backend(low + (high - low) * image) for image in SMALL)
    y = [color.rgb2ycbcr(np.clip(image, 0, 1), channel_axis=1)[:, :1] for image in SMALL]
    found = M.ssim(pred, target, data_range=(low, high), luma=True, quantize=True)
    assert_same(found, ref.ssim(*y, 255))
    assert_same((M.luma(target, data_range=(low, high)) - low) / (high - low), y[1] / 255)


def test_set5_in_minus_1_to_1(data):
    evaluator = xu.Evaluator({"pair": M.SSIM(data_range=(-1, 1), channel_axis=-1)})
    expected = []
    for path in sorted((data / "set5").glob("x4/*_hr.png")):
        with Image.open(path) as image:
            target = np.asarray(image.convert("RGB")) / 255
        evaluator.update(*signed(target**1.2, target))
        expected += [*ref.ssim(*[np.moveaxis(x, -1, 0)[None] for x in (target**1.2, target)])]
    assert evaluator.compute()["pair"] == pytest.approx(np.mean(expected), abs=1e-9)


def test_a_span_of_2_is_refused_where_black_matters(backend):
    pred, target = map(backend, signed(NOISY, PHOTO))
    for call in [
        lambda: M.ssim(pred, target, data_range=2.0),
        lambda: M.ms_ssim(pred, target, data_range=2.0),
        lambda: M.psnr(pred, target, data_range=2.0, luma="rounded"),
        lambda: M.PSNR(data_range=2.0, quantize=True),
        lambda: M.luma(target, data_range=2.0),
        lambda: xu.Evaluator({"": M.SSIM(data_range=2.0)}).update(pred, target),
        lambda: M.ssim(pred, target),
    ]:
        with pytest.raises(ValueError, match=r"\(-1, 1\) for (images in )?\[-1, 1\]"):
            call()
    assert_same(M.psnr(pred, target, data_range=2.0), ref.psnr(NOISY, PHOTO))
    assert_same(M.ssim(*[backend(2 * x) for x in SMALL], data_range=(0, 2)), ref.ssim(*SMALL))


@pytest.mark.parametrize("bounds", [(1, -1), (0, 0), (0, 1, 2), (0, np.inf), ("0", "1"), ()])
def test_a_bad_pair_is_refused(bounds):
    with pytest.raises(ValueError, match=r"a positive number or \(low, high\)"):
        M.SSIM(data_range=bounds)


@pytest.mark.parametrize(
    ("metric", "function", "change", "stated"),
    [
        (M.PSNR, M.psnr, in_bytes, 1.0),
        (M.PSNR, M.psnr, normalised, 1.0),
        (M.SSIM, M.ssim, in_bytes, 1.0),
        (M.SSIM, M.ssim, normalised, 1.0),
        (M.SSIM, M.ssim, signed, 1.0),
        (M.SSIM, M.ssim, lambda *images: [255 * x - 128 for x in images], 255),
    ],
)
def test_targets_far_outside_the_range_are_refused(backend, metric, function, change, stated):
    with pytest.raises(ValueError, match=FAR_OUTSIDE):
        run(backend, metric(data_range=stated), *change(*SMALL))
    with pytest.raises(ValueError, match=FAR_OUTSIDE):
        function(*map(backend, change(*SMALL)), data_range=stated)


def test_a_pair_is_taken_at_its_word(backend):
    bright = [4 * x for x in SMALL]
    assert_same(run(backend, M.SSIM(data_range=(0, 1)), *bright), ref.ssim(*bright)[0])


@pytest.mark.parametrize(("metric", "function"), [(M.PSNR, M.psnr), (M.SSIM, M.ssim)])
@pytest.mark.parametrize("pair", [(-1, 1), (0, 1)])
def test_targets_many_spans_outside_a_pair_are_refused(backend, metric, function, pair):
    with pytest.raises(ValueError, match=FAR_OUTSIDE):
        run(backend, metric(data_range=pair), *in_bytes(*SMALL))
    with pytest.raises(ValueError, match=FAR_OUTSIDE):
        function(*map(backend, in_bytes(*SMALL)), data_range=pair)


def test_a_pair_takes_heavy_noise_and_a_highlight(backend):
    target = SMALL[1] + np.random.default_rng(0).normal(size=SMALL[1].shape)
    target[..., 20:23, 20:23] = 20
    found = run(backend, M.SSIM(data_range=(0, 1)), SMALL[0], target)
    assert_same(found, ref.ssim(SMALL[0], target)[0])


def test_uint8_under_a_signed_pair_is_refused(backend):
    for pred in (BYTES, signed(SMALL[0])[0]):
        with pytest.raises(ValueError, match="uint8 images have no negative values"):
            M.psnr(backend(pred), backend(BYTES), data_range=(-1, 1))


@pytest.mark.parametrize(
    ("metric", "function", "reference"), [(M.PSNR, M.psnr, ref.psnr), (M.SSIM, M.ssim, ref.ssim)]
)
def test_a_stream_from_0_to_1_under_a_signed_pair_is_refused(backend, metric, function, reference):
    evaluator, bright = xu.Evaluator({"": metric(data_range=(-1, 1))}), [(x + 1) / 2 for x in SMALL]
    evaluator.update(*map(backend, SMALL))
    with pytest.raises(ValueError, match=r"no target has a negative pixel.*\(images \+ 1\) / 2"):
        evaluator.compute()
    assert_same(run(backend, metric(data_range=1.0), *bright), reference(*bright)[0])
    assert_same(function(*map(backend, SMALL), data_range=(-1, 1)), reference(*bright))
    speck = SMALL[1].copy()
    speck[0, 0, 0, 0] = -0.5
    evaluator.update(backend(SMALL[0]), backend(speck))
    expected = reference(*bright) + reference(bright[0], (speck + 1) / 2)
    assert_same(evaluator.compute()[""], expected[0] / 2)


def test_a_signed_pair_is_checked_on_an_accelerator(framework):
    with as_on_an_accelerator(framework):
        assert np.isfinite(to_numpy(M.psnr(*map(framework, SMALL), data_range=(-1, 1)))).all()
        with pytest.raises(ValueError, match="no target has a negative pixel"):
            run(framework, M.PSNR(data_range=(-1, 1)), *SMALL)


def test_a_network_checks_any_pair_on_an_accelerator(framework):
    metric = M.LPIPS("alex", data_range=(0, 1), weights=networks.weights_file("alex"))
    with as_on_an_accelerator(framework), pytest.raises(ValueError, match=FAR_OUTSIDE):
        run(framework, metric, *map(np.float32, in_bytes(*SMALL)))


def test_predictions_from_0_to_1_beside_uint8_targets_are_refused(backend):
    pred, target = backend(SMALL[0]), backend(BYTES)
    with pytest.raises(ValueError, match=r"one image is uint8.*divide the uint8 image by 255"):
        M.psnr(pred, target)
    with pytest.raises(ValueError, match="predictions of uint8 targets"):
        M.psnr(pred, target, data_range=255)
    evaluator = xu.Evaluator({"": M.PSNR(data_range=255)})
    evaluator.update(pred, target)
    with pytest.raises(ValueError, match="predictions of uint8 targets"):
        evaluator.compute()
    evaluator.update(255 * pred, target)
    dark, bright = (ref.psnr(scale * SMALL[0], np.float64(BYTES), 255)[0] for scale in (1, 255))
    assert_same(evaluator.compute()[""], (dark + bright) / 2)
    assert_same(run(backend, M.PSNR(data_range=(0, 255)), SMALL[0], BYTES), dark)


def test_the_loss_of_an_untrained_model_is_not_refused(framework):
    gradient = gradient_of(framework, partial(M.psnr, data_range=255))
    found = to_numpy(gradient(framework(np.float32(SMALL[0])), framework(BYTES)))
    assert np.isfinite(found).all() and found.any()


def test_mean_of_says_why_uint8_needs_a_range():
    with pytest.raises(ValueError, match=r"these are int64 \(mean_of widens uint8\)"):
        run(np.asarray, M.mean_of(M.psnr), BYTES, BYTES)


def test_calc_psnr_names_its_own_option():
    with pytest.raises(ValueError, match=r"^calc_psnr: .* far outside rgb_range=1"):
        compat.calc_psnr(*in_bytes(NOISY, PHOTO))
    pair = [np.float32(x) for x in signed(NOISY, PHOTO)]
    assert_same(
        compat.calc_psnr(*pair, "set5", rgb_range=2), compat.calc_psnr(NOISY, PHOTO, "set5")
    )


def test_a_function_that_cannot_look_at_the_values_gives_nan(framework):
    pair = [framework(np.concatenate([x, 255 * x])) for x in SMALL]
    expected = np.append(ref.psnr(*SMALL), np.nan)
    with as_on_an_accelerator(framework):
        assert_same(M.psnr(*pair, data_range=1.0), expected)
    if (compiler := arrays_for(*pair)[0].compiler).is_on_by_default:
        assert_same(compiler.jit(lambda *x: M.psnr(*x, data_range=1.0))(*pair), expected)


@pytest.mark.parametrize(("metric", "reference"), [(M.PSNR, ref.psnr), (M.SSIM, ref.ssim)])
def test_overshoot_noise_and_what_is_hidden_are_no_mistake(backend, metric, reference):
    pred, target = SMALL
    for pair in [(50 * pred - 20, target), (target, pred)]:
        assert_same(run(backend, metric(data_range=1), *pair), reference(*pair)[0])
    padded = [np.concatenate([x, 255 * x]) for x in SMALL]
    assert_same(run(backend, metric(data_range=1), *padded, mask=[1, 0]), reference(*SMALL)[0])


def test_psnr_needs_only_the_span_and_only_in_its_region(backend):
    region = np.broadcast_to(np.arange(43) < 20, (1, 43, 43))
    pred, target = (np.where(region, x + 100, -9999) for x in SMALL)
    found = M.psnr(backend(pred), backend(target), data_range=1, region=backend(region))
    assert to_numpy(found) == pytest.approx(ref.psnr(*[x[..., :20] for x in SMALL]), abs=1e-3)


def test_a_stream_from_0_to_1_under_a_range_of_255_is_refused(backend):
    dark = [0.9 * x for x in SMALL]
    evaluator = xu.Evaluator({"": M.PSNR(data_range=255)})
    evaluator.update(*map(backend, dark))
    with pytest.raises(ValueError, match=r"pass data_range=1.0, or data_range=\(0, 255\)"):
        evaluator.compute()
    evaluator.update(*map(backend, in_bytes(*SMALL)))
    assert_same(evaluator.compute()[""], (ref.psnr(*dark, 255) + ref.psnr(*SMALL))[0] / 2)
    assert_same(run(backend, M.PSNR(data_range=(0, 255)), *dark), ref.psnr(*dark, 255)[0])


def test_a_small_bright_object_shows_that_images_are_not_dark(backend):
    target = np.full((2, 1, 32, 32), 0.5, np.float32)
    target[..., 2:4, 2:4] = 255
    expected = ref.psnr(0.9 * target, target, 255).mean()
    assert_same(run(backend, M.PSNR(data_range=255), 0.9 * target, target), expected)


def test_psnr_refuses_images_of_little_contrast_below_the_range(backend):
    target = np.broadcast_to(np.linspace(-0.9, 0, 32), (1, 1, 32, 32)).copy()
    with pytest.raises(ValueError, match=r"data_range=\(-1, 1\)"):
        run(backend, M.PSNR(data_range=1.0), target + 0.05, target)


@pytest.mark.parametrize(("metric", "function"), [(M.PSNR, M.psnr), (M.SSIM, M.ssim)])
@pytest.mark.parametrize("white", [0.9, 1.0, 1.04])
def test_images_from_0_to_1_under_255_are_refused_in_both_forms(backend, metric, function, white):
    dark = [white * x / x.max() for x in SMALL]
    with pytest.raises(ValueError, match=r"pass data_range=1\.0"):
        function(*map(backend, dark), data_range=255)
    with pytest.raises(ValueError, match=r"pass data_range=1\.0"):
        run(backend, metric(data_range=255), *dark)


def test_a_black_frame_and_a_dark_one_beside_a_bright_one_are_no_mistake(backend):
    black = np.round(SMALL[1] / SMALL[1].max())
    for target in (black, np.concatenate([0.9 * SMALL[1], 255 * SMALL[1]])):
        found = M.psnr(backend(target + 1), backend(target), data_range=255)
        assert_same(found, ref.psnr(target + 1, target, 255))


@pytest.mark.jax
def test_a_loss_that_is_nan_has_no_gradient_of_zeros():
    import jax

    pred, target = (np.float32(x) for x in in_bytes(*SMALL))
    loss = jax.jit(jax.grad(lambda *pair: M.psnr(*pair, data_range=1.0).mean()))
    assert np.isnan(loss(pred, target)).all()
