"""PSNR, SSIM and MS-SSIM."""

import numpy as np
import pytest
from skimage import color, data
from skimage.metrics import structural_similarity

from tests.libraries import to_numpy
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M

RNG = np.random.default_rng(0)
PHOTO = np.moveaxis(data.astronaut()[:192, 100:292], -1, 0)[None]
NOISY = np.clip(PHOTO + RNG.normal(0, 12, PHOTO.shape), 0, 255).astype(np.uint8)


def test_psnr_conventions(lib):
    half = np.linspace(0, 0.5, 48).reshape(1, 3, 4, 4)
    assert_same(run(lib, M.PSNR(data_range=1), half + 0.1, half), 20.0)
    assert run(lib, M.PSNR(), np.zeros((3, 4, 4), np.uint8), np.full((3, 4, 4), 255, np.uint8)) == 0
    errors = np.array([0.1, 0.01]).reshape(2, 1, 1, 1)
    assert_same(run(lib, M.PSNR(data_range=1), half + errors, half + 0 * errors), 30.0)
    assert run(lib, M.PSNR(data_range=1, luma=True), half + 0.1, half) == pytest.approx(
        21.32, abs=5e-3
    )
    assert run(lib, M.PSNR(data_range=1), half, half) == np.inf


def test_psnr_of_other_layouts(lib):
    expected = ref.psnr(NOISY, PHOTO, 255)
    layouts = [
        (lambda x: np.moveaxis(x, 1, -1), {"channel_axis": -1}),
        (lambda x: x, {"channel_axis": 1}),
        (lambda x: x.reshape(1, -1, 192), {"channel_axis": None}),
        (lambda x: x.reshape(1, -1, 3), {"spatial_dims": 1}),
        (lambda x: x.reshape(1, 3, 12, 16, 192), {"spatial_dims": 3}),
    ]
    for arrange, options in layouts:
        assert_same(M.psnr(lib(arrange(NOISY)), lib(arrange(PHOTO)), **options), expected)


@pytest.mark.parametrize("luma", [True, "rounded"])
@pytest.mark.parametrize(("function", "reference"), [(M.psnr, ref.psnr), (M.ssim, ref.ssim)])
def test_luma_crop_and_quantize(backend, function, reference, luma):
    def y(image):
        plane = color.rgb2ycbcr(image, channel_axis=1)[:, :1, 4:-4, 4:-4]
        return np.floor(plane + 0.5 + 1e-9) if luma == "rounded" else plane

    unrounded = (NOISY + np.where(NOISY == 255, 9, RNG.uniform(-0.4, 0.4, NOISY.shape))) / 255
    inputs = (backend(np.float32(np.moveaxis(x, 1, -1))) for x in (unrounded, PHOTO / 255))
    result = function(*inputs, data_range=1, luma=luma, crop=4, quantize=True, channel_axis=-1)
    assert_same(result, reference(y(NOISY), y(PHOTO), 255))


def test_luma_leaves_one_channel_as_it_is(lib):
    assert_same(
        M.psnr(lib(NOISY[:, :1]), lib(PHOTO[:, :1]), luma=True),
        ref.psnr(NOISY[:, :1], PHOTO[:, :1], 255),
    )
    assert_same(M.luma(lib(PHOTO)), color.rgb2ycbcr(PHOTO, channel_axis=1)[:, :1])


def test_ssim_is_within_1e_5_of_scikit_image(lib):
    noise = RNG.normal(size=(2, 1, 1, 64, 64))
    bright = np.full((1, 1, 64, 64), 250.0)
    split = np.where(np.arange(64) < 40, bright, 3)
    pairs = [
        (NOISY[:, :1, :64, :64], PHOTO[:, :1, :64, :64]),
        (bright + 4, bright),
        (bright + noise[0], bright + noise[1]),
        (split + 5 * noise[0], split),
        (split + 0.1 * noise[0], 0.7 * split),
        (split, 253 - split),
    ]
    pred, target = (np.concatenate(side).astype(np.float32) for side in zip(*pairs, strict=True))
    result = to_numpy(M.ssim(lib(pred), lib(target), data_range=255))
    np.testing.assert_allclose(
        result, ref.ssim(np.float64(pred), np.float64(target), 255), rtol=0, atol=1e-5
    )


def test_ssim_never_exceeds_one(lib):
    flat = np.full((1, 16, 16), 0.6, np.float32)
    assert 0.999 < to_numpy(M.ssim(lib(flat), lib(flat + np.float32(1e-7)), data_range=1)) <= 1


@pytest.mark.torch
def test_ms_ssim_and_its_gradient_agree_with_pytorch_msssim():
    import pytorch_msssim
    import torch

    pred, target = torch.tensor(NOISY / 255, requires_grad=True), torch.tensor(PHOTO / 255)
    ours = M.ms_ssim(pred, target, data_range=1)
    theirs = pytorch_msssim.ms_ssim(pred, target, data_range=1, size_average=False)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    gradients = [torch.autograd.grad(value.sum(), pred)[0] for value in (ours, theirs)]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


@pytest.mark.parametrize(("window", "sigma"), [(3, 0.4), (7, 0.8), (17, 2.3), (23, 3)])
def test_other_windows_are_those_of_scikit_image(backend, window, sigma):
    target = data.camera()[None, :257, :260]  # large enough for the filters of large planes
    pred = target // 32 * 32
    options = {"gaussian_weights": True, "use_sample_covariance": False, "sigma": sigma}
    found = run(backend, M.SSIM(window=window, sigma=sigma), pred, target)
    assert_same(found, structural_similarity(pred[0], target[0], **options))


@pytest.mark.torch
def test_a_window_that_cuts_its_gaussian_is_that_of_pytorch_msssim():
    import pytorch_msssim
    import torch

    # Their window is float32. Its sum misses 1, which would bias the variances.
    window = pytorch_msssim.SSIM(win_size=7, win_sigma=2.0).win.double()
    pair = [torch.tensor(x[..., :9, :12] / 255) for x in (NOISY, PHOTO)]
    theirs = pytorch_msssim.ssim(*pair, 1, size_average=False, win=window / window[0].sum())
    assert_same(M.ssim(*pair, data_range=1, window=7, sigma=2.0), theirs)


@pytest.mark.torch
@pytest.mark.parametrize("scales", [1, 2, 3, 4])
def test_fewer_scales_take_the_first_exponents_over_their_sum(scales):
    import pytorch_msssim
    import torch

    first = np.array([0.0448, 0.2856, 0.3001, 0.2363])[:scales]
    pair = [torch.tensor(x / 255) for x in (NOISY, PHOTO)]
    theirs = pytorch_msssim.ms_ssim(*pair, 1, weights=list(first / first.sum()))
    assert_same(run(np.asarray, M.MSSSIM(scales=scales), NOISY, PHOTO), theirs)


@pytest.mark.parametrize(
    ("function", "option", "fitting"),
    [
        (M.ms_ssim, "scales", {160: 4, 81: 4, 80: 3, 41: 3, 40: 2, 21: 2, 20: 1, 11: 1, 10: None}),
        (M.ssim, "window", {10: 9, 9: 9, 3: 3, 2: None}),
    ],
)
def test_a_small_image_is_told_the_option_that_fits(function, option, fitting):
    for side, value in fitting.items():
        pair = [x[..., :side, :] for x in (NOISY, PHOTO)]
        cure = f"pass {option}={value}," if value else "use larger images"
        with pytest.raises(ValueError, match=rf"{side} x 192 .* \d+: {cure}"):
            function(*pair, channel_axis=-3)
        assert not value or 0 < function(*pair, **{option: value}) < 1


@pytest.mark.parametrize(
    ("metric", "function", "option", "values"),
    [
        (M.SSIM, M.ssim, "window", [1, 8, 7.0, True]),
        (M.SSIM, M.ssim, "sigma", [0, -1, np.nan, None]),
        (M.MSSSIM, M.ms_ssim, "scales", [0, 6, 2.0]),
    ],
)
def test_bad_windows_and_scales_are_refused(metric, function, option, values):
    for value in values:
        with pytest.raises(ValueError, match=f"^{metric.__name__}: {option} must be"):
            metric(**{option: value})
        with pytest.raises(ValueError, match=f"^{function.__name__}: {option} must be"):
            function(NOISY, PHOTO, **{option: value})


@pytest.mark.parametrize(
    ("function", "shapes", "options", "message"),
    [
        (M.psnr, [(3, 8, 8)] * 2, {"crop": 4}, "crop=4 leaves nothing"),
        (M.ssim, [(3, 12, 12)] * 2, {"crop": 1}, "10 x 10 .* at least 11 x 11"),
        (M.ms_ssim, [(3, 160, 200)] * 2, {}, "at least 161 x 161"),
        (M.ssim, [(3, 12, 12), (3, 12, 13)], {}, "must be equal"),
        (M.psnr, [(2, 16, 16, 3)] * 2, {}, "channel_axis=-1"),
        (M.ssim, [(2, 3, 16, 16)] * 2, {"channel_axis": -1}, "channel_axis=-3"),
        (M.ssim, [(2, 3, 16, 16)] * 2, {"channel_axis": 0}, "channel_axis must be -3 or -1"),
        (M.psnr, [(16, 16)] * 2, {}, "channel_axis=None"),
        (M.psnr, [(1, 4, 16, 16)] * 2, {"luma": True}, "1 or 3 channels"),
        (M.psnr, [(3, 16, 16)] * 2, {"data_range": None}, "data_range is required"),
    ],
)
def test_bad_images_are_told_what_to_change(backend, function, shapes, options, message):
    with pytest.raises(ValueError, match=f"^{function.__name__}: .*{message}"):
        function(*[backend(np.ones(shape)) for shape in shapes], **{"data_range": 1, **options})


def test_benchmark_options():
    assert M.benchmark_options("URBAN100", 2.5) == {"luma": True, "crop": 3}
    assert M.benchmark_options("scid", 4) == {"luma": True, "crop": 1}
    assert M.benchmark_options("div2k", 4.0) == {"luma": False, "crop": 10}
    assert M.benchmark_options("div2k", 4, "matlab") == {"luma": False, "crop": 10}
    assert M.benchmark_options("set14", 3, "matlab") == {"luma": "rounded", "crop": 3}
    for name in ("Manga109", "BSD100", "benchmark"):
        assert M.benchmark_options(name, 3) == {"luma": True, "crop": 3}
    with pytest.raises(ValueError, match=r"choose from set5, set14(?!.*benchmark)"):
        M.benchmark_options("set6", 2)
