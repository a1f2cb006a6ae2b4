"""PSNR and SSIM within a region, and SSIM of volumes."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics.inputs import images
from xutils import metrics as M

SHAPES = {2: (2, 17, 19), 3: (2, 13, 14, 15)}
of_skimage = partial(
    structural_similarity,
    data_range=1,
    channel_axis=0,
    gaussian_weights=True,
    use_sample_covariance=False,
)


def inputs(dims):
    rng = np.random.default_rng(dims)
    pred, target = images(*SHAPES[dims])(rng, 3).values()
    return pred, target, rng.random((3, *SHAPES[dims][1:])) < 0.4


def psnr_within(pred, target, region):
    return peak_signal_noise_ratio(target[:, region], pred[:, region], data_range=1)


def ssim_within(pred, target, region):
    scores = of_skimage(np.float64(pred), np.float64(target), full=True)[1]
    inner = (..., *[slice(5, -5)] * region.ndim)
    return scores[inner][:, region[inner]].mean()


SCORES = pytest.mark.parametrize(
    ("function", "metric", "reference"),
    [(M.psnr, M.PSNR, psnr_within), (M.ssim, M.SSIM, ssim_within)],
    ids=["psnr", "ssim"],
)


def test_ssim_of_volumes_is_that_of_scikit_image(lib):
    pred, target, _ = inputs(3)
    options = {"data_range": 1, "spatial_dims": 3}
    for axis, layout, channels in [
        (-3, lambda x: x, 2),
        (-1, lambda x: np.moveaxis(x, 1, -1), 2),
        (None, lambda x: x[:, 0], 1),
    ]:
        found = M.ssim(lib(layout(pred)), lib(layout(target)), channel_axis=axis, **options)
        expected = map(of_skimage, *np.float64([pred, target])[:, :, :channels])
        assert_allclose(to_numpy(found), list(expected), rtol=1e-5)


@SCORES
@pytest.mark.parametrize("dims", SHAPES)
def test_only_the_region_counts(lib, function, metric, reference, dims):
    pred, target, region = inputs(dims)
    options = {"data_range": 1, "spatial_dims": dims, "crop": 1, "channel_axis": -1}
    inner = (..., *[slice(1, -1)] * dims)
    expected = [*map(reference, pred[inner], target[inner], region[inner])]
    pred, target = (lib(np.moveaxis(x, 1, -1)) for x in (pred, target))
    found = function(pred, target, region=lib(region), **options)
    assert_allclose(to_numpy(found), expected, rtol=1e-5)


@SCORES
def test_a_metric_reads_the_extra_region_unless_it_opts_out(backend, function, metric, reference):
    pred, target, region = inputs(2)
    metric = metric(data_range=1)
    evaluator = xu.Evaluator({"whole": metric.on(region=None), "hole": M.PerSample(metric)})
    evaluator.update(backend(pred), backend(target), region=backend(np.uint8(region[:, None])))
    report = evaluator.compute()
    assert_allclose(report["hole"], [*map(reference, pred, target, region)], rtol=1e-5)
    assert_allclose(report["whole"], function(pred, target, data_range=1).mean(), rtol=1e-5)


@pytest.mark.parametrize("wrap", [lambda metric: metric, M.Interval, M.Bootstrap, M.PerSample])
def test_a_metric_that_cannot_score_a_region_refuses_it(wrap):
    pred, target = np.random.default_rng(0).random((2, 1, 1, 161, 161))
    whole, region = wrap(M.MSSSIM(data_range=1)), pred[:, 0] > 0.5
    metrics = {"psnr": M.PSNR(data_range=1), "whole": whole}
    with pytest.raises(ValueError, match=r"'whole': cannot score a region.*region=None"):
        xu.Evaluator(metrics).update(pred, target, region=region)
    xu.Evaluator(metrics | {"whole": whole.on(region=None)}).update(pred, target, region=region)


@SCORES
@pytest.mark.parametrize("value", [0, 0.5, 255])
def test_a_bad_region_gives_no_number(backend, function, metric, reference, value):
    pred, target, region = inputs(2)
    first = reference(pred[0], target[0], region[0])
    batch = [backend(x[:2]) for x in (pred, target)]
    holes = backend(np.float32([region[0], value * region[1]]))
    found = function(*batch, region=holes, data_range=1)
    assert_allclose(to_numpy(found), [first, np.nan], rtol=1e-5)

    metric = metric(data_range=1)
    update = partial(metric.update, metric.init(backend.backend), *batch, region=holes)
    assert float(metric.compute(update(mask=[1, 0]))) == pytest.approx(first, rel=1e-5)
    with pytest.raises(ValueError, match=r"1 regions have no pixel.*mask="):
        metric.compute(update())


def test_what_lies_outside_the_region_cannot_spoil_psnr():
    pred, target, region = inputs(2)
    found = M.psnr(np.where(region[:, None], pred, np.nan), target, region=region, data_range=1)
    assert_allclose(found, [*map(psnr_within, pred, target, region)], rtol=1e-5)


def test_mistakes_name_their_cure():
    pred, target, region = inputs(2)
    with pytest.raises(ValueError, match=r"without the channel axis: \(3, 17, 19\)"):
        M.psnr(pred, target, region=region[0], data_range=1)
    with pytest.raises(ValueError, match="at least 11 x 11 x 11"):
        M.ssim(pred, target, spatial_dims=3, data_range=1)
    with pytest.raises(ValueError, match="spatial_dims must be one of 2, 3"):
        M.SSIM(spatial_dims=1)


@pytest.mark.parametrize("source", ["region", lambda region: ~region], ids=["name", "function"])
def test_a_metric_beside_one_that_asks_for_the_region_must_state_its_own(source):
    pred, target = np.random.default_rng(0).random((2, 1, 3, 8, 8))
    region, part = np.arange(64).reshape(1, 8, 8) < 9, M.PSNR(data_range=1).on(region=source)
    with pytest.raises(ValueError, match=r"unclear what 'whole' scores.*region=None"):
        xu.Evaluator({"part": part, "whole": M.PSNR(data_range=1)}).update(
            pred, target, region=region
        )
    evaluator = xu.Evaluator({"part": part, "whole": M.PSNR(data_range=1).on(region=None)})
    evaluator.update(pred, target, region=region)
    assert_allclose(evaluator.compute()["whole"], peak_signal_noise_ratio(target, pred))


def test_a_state_of_version_1_loads_into_a_metric_that_opts_out_of_the_region():
    pred, target = np.random.default_rng(0).random((2, 1, 3, 8, 8))
    old, new = (
        xu.Evaluator({"": m}) for m in (M.PSNR(data_range=1), M.PSNR(data_range=1).on(region=None))
    )
    old.update(pred, target)
    new.load_state_dict(old.state_dict() | {"version": 1})
    assert new.compute() == old.compute()


@pytest.mark.parametrize("metric", [M.PSNR(data_range=1), M.SSIM(data_range=1)])
def test_a_mask_of_pixels_is_told_to_be_a_region(metric):
    pred, target, region = inputs(2)
    with pytest.raises(ValueError, match="as region="):
        metric.update(metric.init(), pred, target, mask=region)
