"""The rows of the shared tables for segmentation, generation and detection."""

from functools import partial

import numpy as np
from scipy import linalg, ndimage, spatial, special, stats
from sklearn import metrics as sk

from tests.metrics.detection import scenes
from tests.metrics.image import networks
from tests.metrics.inputs import CLASSES, images, label_maps, logits, noisy
from tests.metrics.row import Row
from xutils import metrics as M


def sparse_label_maps(rng, n):
    """Small enough for most to lack a class."""
    return {name: maps[:, :2, :3] for name, maps in label_maps(rng, n).items()}


def dice_by_case(pred, target):
    pairs = zip(pred, target, strict=True)
    return np.mean([sk.f1_score(t.ravel(), p.ravel(), average="macro") for p, t in pairs])


def generalized_dice(pred, target):
    pred, target = (np.eye(CLASSES)[maps.reshape(len(maps), -1)] for maps in (pred, target))
    volume = np.ma.masked_equal(target.sum(1), 0)
    weights = np.where(volume.mask, volume.min(1).data[:, None], volume.data) ** -2.0
    shared, both = ((weights * own.sum(1)).sum(1) for own in (pred * target, pred + target))
    return np.mean(2 * shared / both)


def frechet(pred, target):
    first, second = np.cov(pred.T), np.cov(target.T)
    shapes = np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    return np.sum((pred.mean(0) - target.mean(0)) ** 2) + shapes


def squared_mmd(pred, target):
    kernel = sk.pairwise.polynomial_kernel  # (x y / d + 1) ** 3
    within = [kernel(own)[~np.eye(len(own), dtype=bool)].mean() for own in (pred, target)]
    return sum(within) - 2 * kernel(pred, target).mean()


def cmmd(pred, target):
    def mean(first, second):
        units = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in (first, second)]
        return np.exp(-spatial.distance.cdist(*units, "sqeuclidean") / (2 * 10**2)).mean()

    return 1000 * (mean(pred, pred) + mean(target, target) - 2 * mean(pred, target))


def neighbor_scores(pred, target, k=2):
    """From differences, which unlike the products of the package prdc are exact for ties."""
    distances = partial(spatial.distance.cdist, metric="sqeuclidean")
    fake, real = (np.sort(distances(own, own))[:, k] for own in (pred, target))
    between = distances(target, pred)
    is_inside = between < real[:, None]
    return {
        "precision": is_inside.any(0).mean(),
        "recall": (between < fake).any(1).mean(),
        "density": is_inside.sum(0).mean() / k,
        "coverage": is_inside.any(1).mean(),
    }


def unpaired(rng, n):
    pred, target = np.float32(rng.normal(size=(2, n, 3)))
    return {"pred": pred + 1, "target": target}


def logits_alone(rng, n):
    return {"pred": logits(rng, n)["pred"]}


def inception_score(pred):
    chances = special.softmax(pred, -1)
    return np.exp(stats.entropy(chances, chances.mean(0, keepdims=True), axis=-1).mean())


def blobs(rng, n, shape=(14, 12, 9)):
    fields = ndimage.gaussian_filter(rng.normal(size=(2, n, *shape)), (0, 0, *[1.5] * len(shape)))
    pred, target = fields[0] + 0.5 * fields[1] > 0.02, fields[0] > 0.02
    return {"pred": pred, "target": target, "spacing": rng.uniform(0.5, 2, (n, len(shape)))}


def surface_distances(pred, target, spacing, tolerance=1.0):
    """From all pairs of surface voxels."""

    def surface(mask, sizes):
        padded = np.pad(mask, 1)
        beside = [np.roll(padded, step, axis) for axis in range(mask.ndim) for step in (1, -1)]
        return np.argwhere(padded & ~np.all(beside, axis=0)) * sizes

    def of_case(first, second, sizes):
        table = spatial.distance.cdist(surface(first, sizes), surface(second, sizes))
        each = table.min(0), table.min(1)
        both, hd95 = np.concatenate(each), max(np.quantile(own, 0.95) for own in each)
        return both.max(), hd95, both.mean(), np.mean(both <= tolerance + 1e-9)

    means = np.mean([*map(of_case, pred, target, spacing)], axis=0)
    return dict(zip(("hausdorff", "hd95", "assd", "surface_dice"), means, strict=True))


VISION_TABLE = [
    Row("dice-per_case", M.Dice(CLASSES, per_case=True), sparse_label_maps, dice_by_case),
    Row("generalized_dice", M.GeneralizedDice(CLASSES), sparse_label_maps, generalized_dice),
    Row("frechet_distance", M.FrechetDistance(3), noisy((3,)), frechet, degree=2),
    Row("kernel_distance", M.KernelDistance(3), noisy((3,)), squared_mmd, degree=None),
    Row("kernel_distance-cmmd", M.KernelDistance(3, kernel="cmmd"), unpaired, cmmd),
    Row("prdc", M.PRDC(3, 2).on(weights=None), unpaired, neighbor_scores),
    Row("inception_score", M.InceptionScore(CLASSES), logits_alone, inception_score, degree=None),
    Row(
        "lpips",
        M.LPIPS("alex", data_range=1.0, weights=networks.weights_file("alex")),
        images(3, 33, 39),
        lambda pred, target: networks.lpips(pred, target, "alex").mean(),
        samples=7,
    ),
    Row(
        "dists",
        M.DISTS(data_range=1.0, weights=networks.weights_file("vgg")),
        images(3, 5, 6),
        lambda pred, target: networks.dists(pred, target).mean(),
        samples=7,
    ),
]
VISION_HOST_TABLE = [
    Row("box_ap", M.BoxAP(3), scenes.scenes, scenes.pycocotools),
    Row("mask_ap", M.MaskAP(3), scenes.masked_scenes, scenes.pycocotools, samples=11),
    Row("surface_distance", M.SurfaceDistance(), blobs, surface_distances, samples=11),
]
