"""Overlap case by case, and the distances between surfaces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from tests.metrics.helpers import assert_same, flat, reported, run
from tests.metrics.vision_table import blobs, dice_by_case, sparse_label_maps, surface_distances
from xutils import metrics as M

# Class 1 is found in part, missed, made up, and rightly absent.
PRED = np.array([[1, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]])
TARGET = np.array([[1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
BY_RULE = {
    "nnunet": [0.5, 0, 0, np.nan],
    "brats": [0.5, 0, 0, 1],
    "monai": [0.5, 0, np.nan, np.nan],
}


def maps(n=9):
    return sparse_label_maps(np.random.default_rng(0), n)


@pytest.mark.parametrize("absent", BY_RULE)
@pytest.mark.parametrize("reading", [{"threshold": 0.5}, {"num_classes": 2, "classes": (1,)}])
def test_the_rule_for_an_absent_class(absent, reading):
    metric, each = M.Dice(**reading, per_case=True, absent=absent), np.array(BY_RULE[absent])
    assert run(np.asarray, metric, PRED, TARGET) == pytest.approx(np.nanmean(each))
    assert_allclose(run(np.asarray, M.PerSample(metric), PRED, TARGET), each)
    scored = ~np.isnan(each)
    expected = run(np.asarray, M.Interval(metric), PRED[scored], TARGET[scored])
    assert_same(run(np.asarray, M.Interval(metric), PRED, TARGET), expected)
    assert expected["low"] < expected["mean"] == pytest.approx(np.nanmean(each))


def test_each_class_is_a_mean_over_the_cases_that_have_it(backend):
    pred, target = maps(30).values()
    by_case = np.array(
        [
            [
                sk.jaccard_score(t.ravel() == k, p.ravel() == k)
                if k in (*p.flat, *t.flat)
                else np.nan
                for k in (3, 1)
            ]
            for p, t in zip(pred, target, strict=True)
        ]
    )
    assert np.isnan(by_case).any()
    metric = M.IoU(4, None, classes=(3, 1), per_case=True)
    found = reported(metric, {"pred": backend(pred), "target": backend(target)})
    assert_same(found[""], np.nanmean(by_case, axis=0))


def test_scores_and_one_hot_masks_are_as_their_labels():
    pred, target = maps().values()
    hot = [np.moveaxis(np.eye(4)[own], -1, 1) for own in (pred, target)]
    for options, truth in (({}, target), ({"threshold": 0.5}, hot[1])):
        found = run(np.asarray, M.Dice(4, class_axis=1, per_case=True, **options), hot[0], truth)
        assert_same(found, dice_by_case(pred, target))


def test_pixels_are_hidden_and_weighed_within_their_case():
    pred, target = maps().values()
    weights = np.random.default_rng(1).integers(3, size=pred.shape)
    weights[0] = 0
    each = [
        sk.f1_score(*[np.repeat(x.ravel(), own.ravel()) for x in (t, p)], average="macro")
        for p, t, own in zip(pred[1:], target[1:], weights[1:], strict=True)
    ]
    metric = M.PerSample(M.Dice(4, per_case=True, ignore_index=255))
    assert_allclose(run(np.asarray, metric, pred, target, weights=weights), each)
    hidden = run(np.asarray, metric, pred, target, mask=weights > 0)
    assert_allclose(run(np.asarray, metric, pred, np.where(weights > 0, target, 255)), hidden)


def test_cases_are_grouped_and_resampled():
    inputs, metric, group = maps(), M.Dice(4, per_case=True), np.arange(9) % 2
    expected = [dice_by_case(*[x[group == own] for x in inputs.values()]) for own in (0, 1)]
    found = reported(M.Bootstrap(M.Grouped(metric, 2), 50), {**inputs, "group": group})
    assert_allclose(found["/value"], expected)
    assert np.all((found["/low"] < expected) & (expected < found["/high"]))


def test_a_subclass_of_dice_reads_the_inputs_of_its_own_measure():
    class DiceOfFlips(M.Dice):
        def measure(self, batch, pred, target, flip):
            return super().measure(batch, batch.xp.where(flip, 1 - pred, pred), target)

    assert run(np.asarray, DiceOfFlips(threshold=0.5), PRED, TARGET, flip=PRED != TARGET) == 1


@pytest.mark.torch
def test_overlaps_are_monais():
    torch, monai = pytest.importorskip("torch"), pytest.importorskip("monai.metrics")
    inputs = maps(30)
    inputs["target"][:2], inputs["pred"][0] = 0, 0
    hot = [torch.tensor(np.moveaxis(np.eye(4)[own], -1, 1)) for own in inputs.values()]
    options = {"num_classes": 4, "classes": (1, 2, 3)}
    for ours, theirs in (
        (M.Dice(**options, per_case=True, absent="monai"), monai.DiceMetric(False)),
        (
            M.Dice(**options, per_case=True, absent="brats"),
            monai.DiceMetric(False, ignore_empty=False),
        ),
        (M.IoU(**options, per_case=True, absent="monai"), monai.MeanIoU(False)),
    ):
        theirs(*hot)
        assert_same(reported(ours, inputs)[""], theirs.aggregate().item())
    expected = monai.compute_generalized_dice(*hot, False, sum_over_classes=True)
    assert_same(reported(M.PerSample(M.GeneralizedDice(**options)), inputs)[""], expected[:, 0])


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:.*always_return_as_numpy:FutureWarning")  # MONAI's own call
@pytest.mark.parametrize("shape", [(40, 33), (24, 20, 15)])
def test_surface_distances_are_monais(shape):
    torch, monai = pytest.importorskip("torch"), pytest.importorskip("monai.metrics")
    inputs = blobs(np.random.default_rng(0), 3, shape)
    inputs["spacing"][0] = 0.1
    both = [torch.tensor(inputs[side][:, None]) for side in ("pred", "target")]
    options = {"include_background": True, "spacing": inputs["spacing"].tolist()}
    expected = {
        "hausdorff": monai.compute_hausdorff_distance(*both, **options),
        "hd95": monai.compute_hausdorff_distance(*both, percentile=95, **options),
        "assd": monai.compute_average_surface_distance(*both, symmetric=True, **options),
        "surface_dice": monai.compute_surface_dice(*both, [0.3], **options),
    }
    batch = {"pred": both[0], "target": both[1], "spacing": inputs["spacing"]}
    found = reported(M.PerSample(M.SurfaceDistance(0.3)), batch)
    assert_same(found, flat({key: own[:, 0] for key, own in expected.items()}))


def test_cases_of_any_shape_whether_their_surfaces_are_sparse_or_dense():
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:300, :280]
    pred = [np.hypot(y - 150, x - 130) < 120, rng.random((20, 30)) < 0.3]
    target = [np.hypot(y - 140, x - 140) < 135, rng.random((20, 30)) < 0.1]
    found = reported(M.SurfaceDistance(2), {"pred": pred, "target": target, "spacing": (0.7, 1.9)})
    assert_same(found, flat(surface_distances(pred, target, [(0.7, 1.9)] * 2, 2)), rtol=1e-12)


def test_label_maps_give_the_mean_over_classes():
    first, second = (blobs(np.random.default_rng(seed), 2) for seed in (0, 1))
    pred, target = (first[side] * (1 + second[side]) for side in ("pred", "target"))
    each = [
        surface_distances(pred == label, target == label, first["spacing"], tolerance)
        for label, tolerance in ((1, 1), (2, 3))
    ]
    metric = M.SurfaceDistance((1, 3), num_classes=3)
    found = run(np.asarray, metric, pred, np.float32(target), spacing=first["spacing"])
    assert_same(found, {key: (each[0][key] + each[1][key]) / 2 for key in found})


@pytest.mark.parametrize("penalty", [np.inf, 373.13])
def test_an_empty_mask_stays_in_the_mean(penalty):
    full, empty = np.ones((3, 3), bool), np.zeros((3, 3), bool)
    inputs = {"pred": [empty, full, empty], "target": [full, empty, empty]}
    metric, distances = M.SurfaceDistance(penalty=penalty), np.array([penalty, penalty, 0])
    each = dict.fromkeys(("/hausdorff", "/hd95", "/assd"), distances)
    each["/surface_dice"] = np.array([0, 0, 1])
    assert_same(reported(M.PerSample(metric), inputs), each)
    assert_same(reported(metric, inputs), {key: own.mean() for key, own in each.items()})


def surfaces(shape=(2, 4, 4), value=1, num_classes=None, **extras):
    inputs = {"pred": np.full(shape, value), "target": np.ones(shape, int), **extras}
    return reported(M.SurfaceDistance(num_classes=num_classes), inputs)


def test_one_hot_masks_are_refused():
    with pytest.raises(ValueError, match="their argmax"):
        surfaces((2, 3, 4, 4), num_classes=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.Dice(3, absent="brats"), "per_case=True too"),
        (lambda: M.Dice(3, per_case=True, absent="skip"), "'nnunet', 'brats', 'monai'"),
        (lambda: M.Interval(M.Dice(3)), "pass per_case=True"),
        (lambda: M.PerSample(M.IoU(3, None, per_case=True)), r"classes=\(k,\)"),
        (
            lambda: run(np.asarray, M.Dice(3, per_case=True), [0, 1], [0, 1]),
            "keep the images apart",
        ),
        (lambda: M.SurfaceDistance((1, 2)), r"each of the classes \(1,\)"),
        (lambda: M.SurfaceDistance(-1), "at least 0"),
        (lambda: surfaces(value=0.7), "case 0 of the batch: pred .* threshold scores"),
        (lambda: surfaces(value=2), "pass num_classes="),
        (lambda: surfaces((4, 4)), "a batch axis"),
        (lambda: surfaces((1, 2, 4, 4, 4)), "their argmax"),
        (lambda: surfaces(target=np.ones((2, 4, 5))), "resample one"),
        (lambda: surfaces(spacing=(1, 1, 1)), "spacing needs a number per axis"),
        (lambda: surfaces(spacing=2), "a number for each axis"),
        (lambda: surfaces(spacing=(1, 0)), "positive"),
        (lambda: surfaces(spacing=[np.ones(2), np.ones(2)]), "one per case or one per axis"),
        (lambda: surfaces(mask=np.ones((2, 4, 4), bool)), "one entry per case"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
