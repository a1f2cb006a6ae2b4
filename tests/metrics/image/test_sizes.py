"""With `sizes`, a padded batch scores as its images do alone."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xutils as xu
from tests.libraries import as_on_an_accelerator, compiled_steps, to_numpy
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from tests.metrics.test_gradients import gradient_of
from xutils import metrics as M

SIZES = np.array([[45, 50], [52, 43], [47, 47], [44, 53]])
FILLERS = [np.nan, np.inf, -3e38, 7.0]
SCORES = {
    "psnr": (M.psnr, M.PSNR, {}),
    "ssim": (M.ssim, M.SSIM, {"window": 7}),
    "ms_ssim": (M.ms_ssim, M.MSSSIM, {"scales": 3}),
}
EACH_SCORE = pytest.mark.parametrize(("function", "metric", "own"), SCORES.values(), ids=SCORES)


def pairs_of(sizes, channels=(3,)):
    rng = np.random.default_rng(0)
    targets = [rng.random((*channels, *size), np.float32) for size in sizes]
    return [x + rng.normal(0, 0.1, x.shape).astype(np.float32) for x in targets], targets


def padded(images, sides=(52, 53), fillers=FILLERS):
    batch = np.empty((len(images), *images[0].shape[: -len(sides)], *sides), images[0].dtype)
    for row, image, filler in zip(batch, images, itertools.cycle(fillers)):
        row[...] = filler
        row[tuple(map(slice, image.shape))] = image
    return batch


PREDS, TARGETS = pairs_of(SIZES)
PRED, TARGET = padded(PREDS, fillers=FILLERS[::-1]), padded(TARGETS)
VALID = padded([np.ones(x.shape, bool) for x in TARGETS], fillers=[False])


def compiled(lib, function):
    """On JAX, one compilation is quicker than one for each operation."""
    return pytest.importorskip("jax").jit(function) if lib.backend == "jax" else function


@EACH_SCORE
@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (lambda x: x, {"data_range": 1}),
        (lambda x: x[..., 0, :, :], {"data_range": 1, "channel_axis": None, "crop": 1}),
        (
            lambda x: np.moveaxis(x, -3, -1) - 0.5,
            {"data_range": (-0.5, 0.5), "channel_axis": -1, "crop": 1, "luma": True},
        ),
        (lambda x: x, {"data_range": 1, "quantize": True, "luma": "rounded"}),
    ],
    ids=["plain", "grey", "channels last", "rounded"],
)
def test_padded_images_score_as_alone(lib, function, metric, own, arrange, options):
    score = partial(function, **options, **own)
    alone = [score(arrange(x), arrange(y)) for x, y in zip(PREDS, TARGETS, strict=True)]
    found = compiled(lib, score)(lib(arrange(PRED)), lib(arrange(TARGET)), sizes=lib(SIZES))
    assert_allclose(to_numpy(found), alone, rtol=2e-6)


def test_padded_images_score_as_in_the_references(backend):
    sizes = np.array([[161, 170], [175, 163]])
    preds, targets = pairs_of(sizes, channels=(1,))
    evaluator = xu.Evaluator({name: row[1](data_range=1) for name, row in SCORES.items()})
    batch = [backend(padded(side, (176, 176))) for side in (preds, targets)]
    evaluator.update(*batch, sizes=sizes.tolist())
    expected = {
        "psnr": ref.psnr(preds, targets).mean(),
        "ssim": ref.ssim(preds, targets).mean(),
        "ms_ssim": np.mean(
            [ref.ms_ssim_of_plane(*np.float64(x)[:, 0]) for x in zip(preds, targets, strict=True)]
        ),
    }
    assert_same(dict(evaluator.compute()), expected)


@EACH_SCORE
def test_an_accelerator_scores_them_alike(framework, function, metric, own):
    score = partial(function, data_range=1, **own)
    with as_on_an_accelerator(framework):
        found = compiled(framework, score)(*map(framework, (PRED, TARGET)), sizes=framework(SIZES))
    assert_allclose(to_numpy(found), [*map(score, PREDS, TARGETS)], rtol=2e-6)


@EACH_SCORE
def test_gradients_are_those_of_the_images_alone(framework, function, metric, own):
    score = partial(function, data_range=1, crop=1, luma=True, **own)
    gradient = gradient_of(framework, partial(score, sizes=SIZES))
    found = to_numpy(gradient(framework(PRED), framework(TARGET)))
    alone = to_numpy(gradient_of(framework, score)(framework(PREDS[0]), framework(TARGETS[0])))
    assert_allclose(found[0], padded([alone], fillers=[0])[0], atol=1e-5 * np.abs(alone).max())
    is_padding = padded([np.zeros(x.shape, bool) for x in PREDS], fillers=[True])
    assert np.isfinite(found).all()
    assert not found[is_padding].any()


def test_much_padding_costs_ssim_no_precision(backend):
    noise = np.random.default_rng(0).normal(size=(2, 1, 1, 12, 12))
    pred, target = np.float32(250 + noise)
    batch = [backend(padded(x, (128, 128), [0])) for x in (pred, target)]
    found = M.ssim(*batch, data_range=255, sizes=[[12, 12]])
    assert_allclose(to_numpy(found), ref.ssim(*np.float64([pred, target]), 255), atol=5e-7, rtol=0)


@pytest.mark.parametrize("function", [M.psnr, M.ssim])
@pytest.mark.parametrize("sizes", [[(14, 17), (16, 13)], [(13, 15, 14), (14, 13, 16)]])
@pytest.mark.parametrize("has_region", [False, True])
def test_regions_and_volumes(backend, function, sizes, has_region):
    dims, rng = len(sizes[0]), np.random.default_rng(1)
    inputs = dict(zip(("pred", "target"), pairs_of(sizes), strict=True))
    if has_region:
        inputs["region"] = [np.float32(rng.random(size) < 0.7) for size in sizes]
    score = partial(function, data_range=1, spatial_dims=dims, crop=1)
    alone = [score(**{name: each[i] for name, each in inputs.items()}) for i in range(2)]
    batch = {name: padded(each, (18,) * dims, [1, np.nan]) for name, each in inputs.items()}
    batch |= {name: np.moveaxis(batch[name], 1, -1) for name in ("pred", "target")}
    score = compiled(backend, partial(score, channel_axis=-1))
    found = score(**{name: backend(x) for name, x in batch.items()}, sizes=backend(sizes))
    assert_allclose(to_numpy(found), alone, rtol=2e-6)


def test_a_size_serves_one_image_or_all_frames_of_a_video(backend):
    score = partial(M.ssim, data_range=1)
    alone = np.array([*map(score, PREDS, TARGETS)])
    assert_same(score(backend(PRED[0]), backend(TARGET[0]), sizes=(45, 50)), alone[0])
    videos = [backend(np.stack([x, x], axis=1)) for x in (PRED, TARGET)]
    assert_same(score(*videos, sizes=np.uint8(SIZES)), np.stack([alone, alone], axis=1))


@EACH_SCORE
@pytest.mark.parametrize(
    "size", [(53, 50), (45, 54), (2, 50), (0, 0), (-45, 50), (45, 49.5), (np.nan, 50), (45, np.inf)]
)
def test_a_bad_size_is_nan_or_an_error(function, metric, own, size):
    options, sizes = {"data_range": 1, "crop": 1, **own}, np.array([size, *SIZES[1:]])
    alone = [*map(partial(function, **options), PREDS[1:], TARGETS[1:])]
    assert_same(function(PRED, TARGET, sizes=sizes, **options), np.array([np.nan, *alone]))
    with pytest.raises(ValueError, match=r"1 images have sizes that are not whole numbers from"):
        run(np.asarray, metric(**options), PRED, TARGET, sizes=sizes)
    found = run(np.asarray, metric(**options), PRED, TARGET, sizes=sizes, mask=np.arange(4) > 0)
    assert_same(found, np.mean(alone))


@EACH_SCORE
def test_an_empty_row_passes_no_gradient(framework, function, metric, own):
    score = partial(function, data_range=1, sizes=np.array([(0, 0), *SIZES[1:]]), **own)
    found = to_numpy(gradient_of(framework, score)(framework(PRED), framework(TARGET)))
    assert np.isfinite(found).all()
    assert found.any(axis=(1, 2, 3)).tolist() == [False, True, True, True]


def test_an_image_too_small_for_the_windows_is_an_error(backend):
    sizes = np.array([(10, 50), *SIZES[1:]])
    with pytest.raises(ValueError, match=r"from 11 to the padded size.*window=9 or less"):
        run(backend, M.SSIM(data_range=1), PRED, TARGET, sizes=sizes)
    with pytest.raises(ValueError, match=r"from 41 to the padded size.*scales=2 or less"):
        run(backend, M.MSSSIM(data_range=1, scales=3), PRED, TARGET, sizes=sizes)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (SIZES[0], r"shape \(2,\), .* height and width: \(4, 2\).*\.on\(sizes=None\)"),
        (SIZES[:, 0], "has shape"),
        (SIZES.T, "has shape"),
        (SIZES[:1], "has shape"),
        (SIZES[:, None], "has shape"),
        (SIZES > 0, "use integers"),
        (np.float16(SIZES), "use integers"),
    ],
)
def test_sizes_of_another_shape_or_dtype_are_refused(backend, sizes, message):
    with pytest.raises(ValueError, match=message):
        M.psnr(backend(PRED), backend(TARGET), data_range=1, sizes=backend(sizes))


@pytest.mark.parametrize("metric", [M.PSNR, M.SSIM])
def test_the_range_is_judged_by_the_true_pixels(backend, metric):
    sizes = np.array([[12, 13], [14, 11]])
    images = pairs_of(sizes)[1]

    def scored(images, filler, data_range):
        batch = padded(images, (40, 600), [filler])
        return run(backend, metric(data_range=data_range), batch / 2, batch, sizes=sizes)

    assert np.isfinite(scored(images, 255, data_range=1))
    with pytest.raises(ValueError, match="far outside"):
        scored([255 * x for x in images], 0, data_range=1)
    with pytest.raises(ValueError, match=r"seem to lie in \[0, 1\]"):
        scored(images, 255, data_range=255)


def test_a_metric_must_state_its_sizes_if_another_does():
    whole, true = (M.PSNR(data_range=1).on(sizes=source) for source in (None, "sizes"))
    pred, target = padded(PREDS, fillers=[0]), padded(TARGETS, fillers=[0])
    evaluator = xu.Evaluator({"whole": whole, "true": true})
    evaluator.update(pred, target, sizes=SIZES)
    expected = {"whole": ref.psnr(pred, target).mean(), "true": ref.psnr(PREDS, TARGETS).mean()}
    assert_same(dict(evaluator.compute()), expected)
    with pytest.raises(ValueError, match=r"unclear what 'ssim' scores: .*\.on\(sizes=None\)"):
        xu.Evaluator({"true": true, "ssim": M.SSIM(data_range=1)}).update(pred, target, sizes=SIZES)


@pytest.mark.parametrize(
    "other",
    [
        M.Mean().on(values="sizes"),
        M.MAE().on(weights=lambda sizes: sizes[:, 0]),
        M.mean_of(lambda pred, target, sizes: sizes[:, 0]),
    ],
)
def test_a_metric_must_state_its_sizes_if_another_kind_reads_them(other):
    psnr, batch = M.PSNR(data_range=1), [padded(x, fillers=[0]) for x in (PREDS, TARGETS)]
    with pytest.raises(ValueError, match=r"unclear what 'psnr' scores: .*\.on\(sizes=None\)"):
        xu.Evaluator({"psnr": psnr, "other": other}).update(*batch, sizes=SIZES)
    evaluator = xu.Evaluator({"psnr": psnr.on(sizes=None), "other": other})
    evaluator.load_state_dict(xu.Evaluator({"psnr": psnr, "other": other}).state_dict())
    evaluator.update(*batch, sizes=SIZES)
    assert_same(evaluator.compute()["psnr"], ref.psnr(*batch).mean())


def test_a_metric_that_reads_sizes_twice_is_not_told_of_another():
    grouped = M.Grouped(M.PSNR(data_range=1), 2).on(group="sizes")
    with pytest.raises(ValueError, match=r"^sizes is named with .on, or is also read for another"):
        xu.Evaluator({"psnr": grouped}).update(PRED, TARGET, sizes=[0, 1, 0, 1])


@pytest.mark.parametrize(
    ("reader", "extra", "value", "valid"),
    [
        (M.PSNR(data_range=1), "sizes", SIZES, VALID),
        (M.Bootstrap(M.SNR()), "lengths", SIZES[:, 1], np.arange(53) < SIZES[:, 1:, None, None]),
    ],
)
def test_a_metric_that_would_score_the_padding_is_refused(reader, extra, value, valid):
    pred, target = (padded(x, fillers=[0.5]) for x in (PREDS, TARGETS))

    def mae(metric, reader=reader, **extras):
        evaluator = xu.Evaluator({"reader": reader, "mae": metric})
        evaluator.update(pred, target, **{extra: value}, **extras)
        return evaluator.compute()["mae"]

    for case in [
        partial(mae, M.MAE()),
        partial(mae, M.Bootstrap(M.RMSE())),
        partial(mae, M.MAE(), mask=np.ones(4, bool)),
        partial(mae, M.MAE(), reader.on(**{extra: extra})),
        partial(mae, M.MAE(), reader.on(pred=lambda pred: pred.clip(0, 1))),
    ]:
        with pytest.raises(ValueError, match=rf"'mae' does not read {extra}.*mask=\"valid\""):
            case()
    errors, whole = np.abs(pred - target), M.MAE().on(**{extra: None})
    expected = errors[np.broadcast_to(valid, errors.shape)].mean()
    assert_same(mae(M.MAE().on(mask="valid"), valid=valid), expected)
    assert_same(mae(M.MAE(), reader.on(mask=None), mask=valid), expected)
    assert_same(mae(whole), errors.mean())
    assert_same(mae(M.MAE(), reader.on(**{extra: None})), errors.mean())
    assert mae(M.MAE().on(pred="a", target="b"), a=[1.0] * 4, b=[3.0] * 4) == 2
    xu.Evaluator({"mae": whole}).load_state_dict(xu.Evaluator({"mae": M.MAE()}).state_dict())


@pytest.mark.parametrize("count", [2, 4])
def test_sizes_that_were_collated_from_tuples_are_refused(backend, count):
    batch = backend(PRED[:count]), backend(TARGET[:count])
    collated = [backend(side) for side in SIZES[:count].T.copy()]
    with pytest.raises(ValueError, match=r"torch\.stack\(sizes, 1\)"):
        M.psnr(*batch, data_range=1, sizes=collated)
    with pytest.raises(ValueError, match=r"torch\.stack\(sizes, 1\)"):
        xu.Evaluator({"": M.PSNR(data_range=1)}).update(*batch, sizes=collated)
    found = M.psnr(*batch, data_range=1, sizes=SIZES[:count].tolist())
    assert_same(found, ref.psnr(PREDS, TARGETS)[:count])


def test_a_step_must_not_forget_the_sizes(backend):
    pred, target = (padded(x, fillers=[0]) for x in (PREDS, TARGETS))
    batch = {"x": backend(pred), "y": backend(target), "sizes": backend(SIZES)}

    def scored(metric=M.PSNR(data_range=1), **more):  # noqa: B008
        def step(model, batch):
            return {"pred": model(batch["x"]), "target": batch["y"], **more}

        return xu.evaluate(lambda x: x, [batch], {"m": metric}, step=step)["m"]

    with pytest.raises(ValueError, match=r'step returned no sizes.*"sizes": None'):
        scored()
    assert_same(scored(sizes=batch["sizes"]), ref.psnr(PREDS, TARGETS).mean())
    assert_same(scored(sizes=None), ref.psnr(pred, target).mean())
    assert_same(scored(M.PSNR(data_range=1).on(sizes=None)), ref.psnr(pred, target).mean())
    assert_same(scored(M.MAE()), np.abs(pred - target).mean())


@EACH_SCORE
def test_sizes_in_the_place_of_a_mask_are_refused(function, metric, own):
    batch = *(padded(x, fillers=[0]) for x in (PREDS, TARGETS)), SIZES
    with pytest.raises(ValueError, match='a step= that returns "sizes"'):
        xu.evaluate(lambda x: x, [batch], {"m": metric(data_range=1, **own)})


def test_a_subclass_that_takes_no_sizes_refuses_them():
    class Halved(M.PSNR):
        def per_sample(self, batch, pred, target):
            return super().per_sample(batch, pred, target) / 2

    evaluator = xu.Evaluator({"psnr": M.PSNR(data_range=1), "own": Halved(data_range=1)})
    with pytest.raises(ValueError, match=r"'own': does not take sizes.*\.on\(sizes=None\)"):
        evaluator.update(PRED, TARGET, sizes=SIZES)


@pytest.mark.parametrize("wrap", [lambda metric: metric, M.Bootstrap, partial(M.Running, window=2)])
@pytest.mark.parametrize("metric", [M.PSNR(data_range=1), M.MSSSIM(data_range=1, scales=1)])
def test_a_state_from_before_the_counter_of_bad_sizes_opens(wrap, metric):
    evaluator = xu.Evaluator({"m": wrap(metric)})
    evaluator.update(PRED, TARGET, sizes=SIZES)
    state, expected = evaluator.state_dict(), dict(evaluator.compute())
    del state["fields"]["m"]["bad_indices_sizes"]
    evaluator.load_state_dict(state)
    assert_same(dict(evaluator.compute()), expected)


@pytest.mark.jax
def test_images_of_many_sizes_compile_once():
    import jax.numpy as jnp

    metrics = {name: metric(data_range=1, **own) for name, (_, metric, own) in SCORES.items()}
    traces = []

    def step(model, batch):
        traces.append(None)
        return batch

    batches = [
        {"pred": jnp.array(PRED[[i]]), "target": jnp.array(TARGET[[i]]), "sizes": SIZES[[i]]}
        for i in range(4)
    ]
    with compiled_steps() as steps:
        report = xu.evaluate(jnp.multiply, batches, metrics, step=step, variables=jnp.ones(()))
    assert (len(traces), len(steps)) == (1, 1)
    for name, (function, _, own) in SCORES.items():
        alone = map(partial(function, data_range=1, **own), PREDS, TARGETS)
        assert_same(report[name], np.mean([*alone]))


@pytest.mark.torch
def test_torch_traces_it_whole():
    import torch

    def scores(pred, target, sizes):
        options = {"data_range": 1.0, "sizes": sizes, "crop": 1}
        return torch.stack([f(pred, target, **options, **own) for f, _, own in SCORES.values()])

    inputs = [torch.tensor(x) for x in (PRED, TARGET, SIZES)]
    assert_same(torch.compile(scores, backend="eager", fullgraph=True)(*inputs), scores(*inputs))
