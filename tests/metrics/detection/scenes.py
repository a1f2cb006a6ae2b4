"""Images with objects and detections, and what pycocotools makes of them."""

import contextlib
import io

import numpy as np
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

KEYS = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large".split()  # noqa: SIM905
SIDE = 200


def scenes(rng, n, *, classes=3, objects=6, detections=12, grid=8):
    """Boxes and scores lie on grids, so that scores, IoUs and areas tie, also with thresholds."""

    def boxes(count):
        low = grid * rng.integers(0, 64 // grid, (count, 2))
        return np.float32(np.c_[low, low + grid * rng.integers(1, 128 // grid, (count, 2))])

    pred, target = np.empty(n, object), np.empty(n, object)
    for row, image_id in enumerate(rng.permutation(n)):
        true, found = boxes(rng.integers(objects + 1)), boxes(rng.integers(detections + 1))
        true[1::3] = true[:-1:3] + np.float32([grid, 0, grid, 0])  # rivals for one detection
        labels, guesses = (rng.integers(classes, size=len(own)) for own in (true, found))
        labels[1::3] = labels[:-1:3]
        if len(true):
            near, source = rng.random(len(found)) < 0.7, rng.integers(len(true), size=len(found))
            shift = grid / 2 * np.tile(rng.integers(2, size=(len(found), 2)), 2)
            found[near], guesses[near] = (true[source] + shift)[near], labels[source][near]
        scores = np.float32(rng.integers(8, size=len(found)) / 8)
        pred[row] = {"boxes": found, "labels": guesses, "scores": scores}
        crowds = rng.random(len(true)) < 0.15
        target[row] = {"boxes": true, "labels": labels, "iscrowd": crowds, "image_id": image_id}
    return {"pred": pred, "target": target}


def masked_scenes(rng, n, **options):
    """With the ellipse within each box in place of it."""
    inputs, (y, x) = scenes(rng, n, **options), np.ogrid[: SIDE + 4, :SIDE]
    for entry in (*inputs["pred"], *inputs["target"]):
        left, top, right, bottom = entry.pop("boxes").T[..., None, None]
        across, down = (
            (2 * x - left - right) / (right - left),
            (2 * y - top - bottom) / (bottom - top),
        )
        entry["masks"] = across**2 + down**2 <= 1
    return inputs


def encoded(masks):
    return [rle.encode(np.asfortranarray(mask, np.uint8)) for mask in masks]


def coco_files(pred, target, classes):
    """The ground truth and the results. An image that comes twice is two, side by side."""
    ids = np.argsort(np.argsort([own["image_id"] for own in target], kind="stable")).tolist()

    def instances(entries):
        for image, entry in zip(ids, entries, strict=True):
            for i, label in enumerate(entry["labels"]):
                own = {"image_id": image, "category_id": int(label)}
                if "masks" in entry:
                    own["segmentation"] = encoded(entry["masks"][i : i + 1])[0]
                    area = entry["masks"][i].sum()
                else:
                    left, top, right, bottom = entry["boxes"][i].tolist()
                    own["bbox"] = [left, top, right - left, bottom - top]
                    area = (right - left) * (bottom - top)
                if "scores" in entry:
                    yield {**own, "score": float(entry["scores"][i])}
                else:
                    area = entry["area"][i] if "area" in entry else area
                    yield {**own, "area": float(area), "iscrowd": int(entry["iscrowd"][i])}

    truth = {
        "info": {},
        "images": [{"id": image, "height": SIDE + 4, "width": SIDE} for image in ids],
        "categories": [{"id": label, "name": str(label)} for label in range(classes)],
        "annotations": [{**own, "id": i} for i, own in enumerate(instances(target), start=1)],
    }
    return truth, list(instances(pred))


def coco_of(dataset):
    coco = COCO()
    coco.dataset = dataset
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def evaluated(pred, target, classes, **params):
    truth, results = coco_files(pred, target, classes)
    truth = coco_of(truth)
    with contextlib.redirect_stdout(io.StringIO()):
        run = COCOeval(truth, truth.loadRes(results), "segm" if "masks" in pred[0] else "bbox")
        vars(run.params).update(params)
        run.evaluate()
        run.accumulate()
        if not params:
            run.summarize()
    return run


def pycocotools(pred, target, classes=3):
    run = evaluated(pred, target, classes)
    numbers = [*run.stats, run.eval["precision"][..., 0, -1].mean(axis=(0, 1))]
    each = zip([*KEYS, "ap_per_class"], numbers, strict=True)
    return {key: np.where(value < 0, np.nan, value) for key, value in each}
