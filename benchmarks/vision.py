"""Detection, surfaces and features against their standard tools: `python -m benchmarks.vision`."""

import argparse
import contextlib
import copy
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import hotcoco
import numpy as np
import torch
from monai import metrics as monai
from prdc import compute_prdc
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import xutils as xu
from benchmarks.harness import HEADER, Contender, Race
from xutils import metrics as M

IMAGES, CLASSES, OBJECTS, DETECTIONS, BATCH_SIZE = 1000, 80, 7, 73, 16
VOLUME, SPACING = (256, 256, 128), (0.8, 0.8, 2.5)
FEATURES, NEIGHBORS = ((10_000, 64), (5_000, 2048)), 5


def contender(name: str, score: Callable[[], Any]) -> Contender:
    return Contender(name, score, score)


def ours(name: str, metric: M.Metric, batches: list[dict[str, Any]], keys: slice) -> Contender:
    def score() -> list[float]:
        evaluator = xu.Evaluator({"": metric})
        for batch in batches:
            evaluator.update(**batch)
        return list(evaluator.compute().values())[keys]

    return contender(name, score)


def scene(rng: np.random.Generator, image_id: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each detection lies near an object, and a third have its class."""
    sizes = np.exp(rng.uniform(np.log(10), np.log(300), (OBJECTS, 2)))
    boxes = np.c_[rng.uniform(0, 400, (OBJECTS, 2)), sizes]
    labels, source = rng.integers(CLASSES, size=OBJECTS), rng.integers(OBJECTS, size=DETECTIONS)
    errors = rng.uniform(-0.3, 0.3, (DETECTIONS, 4)) * rng.random((DETECTIONS, 1))
    guesses = rng.integers(CLASSES, size=DETECTIONS)
    pred = {
        "boxes": boxes[source] + errors * np.tile(sizes[source], 2),
        "labels": np.where(rng.random(DETECTIONS) < 1 / 3, labels[source], guesses),
        "scores": rng.random(DETECTIONS),
    }
    crowds = rng.random(OBJECTS) < 0.01
    return pred, {"boxes": boxes, "labels": labels, "iscrowd": crowds, "image_id": image_id}


def detection_races() -> Iterator[Race]:
    rng = np.random.default_rng(0)
    pred, target = zip(*[scene(rng, image) for image in range(IMAGES)], strict=True)

    def rows(entries: Any, column: str, key: str, convert: type) -> list[dict[str, Any]]:
        return [
            {"image_id": image, "category_id": int(label), "bbox": box.tolist(), key: convert(x)}
            for image, own in enumerate(entries)
            for label, box, x in zip(own["labels"], own["boxes"], own[column], strict=True)
        ]

    objects = enumerate(rows(target, "iscrowd", "iscrowd", int), start=1)
    truth = {
        "info": {},
        "images": [{"id": image, "width": 700, "height": 700} for image in range(IMAGES)],
        "categories": [{"id": label, "name": str(label)} for label in range(CLASSES)],
        "annotations": [{**x, "id": i, "area": x["bbox"][2] * x["bbox"][3]} for i, x in objects],
    }
    results, standard = rows(pred, "scores", "score", float), COCO()
    standard.dataset = truth

    def summarized(evaluation: Any, true: Any, found: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            run = evaluation(true, found, "bbox")
            run.evaluate()
            run.accumulate()
            run.summarize()
        return run.stats

    def batches(size: int) -> list[dict[str, Any]]:
        parts = [slice(start, start + size) for start in range(0, IMAGES, size)]
        return [{"pred": pred[part], "target": target[part]} for part in parts]

    with contextlib.redirect_stdout(io.StringIO()):
        standard.createIndex()
        peers = {
            name: partial(summarized, evaluation, true, true.loadRes(copy.deepcopy(results)))
            for name, evaluation, true in [
                ("pycocotools", COCOeval, standard),
                ("hotcoco", hotcoco.COCOeval, hotcoco.COCO(truth)),
            ]
        }
    sizes = {"at once": IMAGES, f"{BATCH_SIZE} a batch": BATCH_SIZE}
    metric = M.BoxAP(CLASSES, "xywh")
    for name, peer in peers.items():
        each = [ours(label, metric, batches(size), slice(12)) for label, size in sizes.items()]
        yield Race("box AP", contender(name, peer), each, rtol=1e-6)


def surface_races() -> Iterator[Race]:
    def ellipsoid(centre: tuple[int, ...], radii: tuple[int, ...]) -> Any:
        axes = zip(np.ogrid[tuple(map(slice, VOLUME))], centre, radii, strict=True)
        return sum(((axis - middle) / radius) ** 2 for axis, middle, radius in axes) < 1

    def of_monai(*masks: Any) -> float:
        options = {"include_background": True, "percentile": 95, "spacing": SPACING}
        return float(monai.compute_hausdorff_distance(*[x[None, None] for x in masks], **options))

    noise = np.random.default_rng(0).random(VOLUME)
    target, near = ellipsoid((128, 128, 64), (90, 70, 50)), ellipsoid((131, 126, 65), (88, 73, 48))
    cases = {
        "an organ": (near, target),
        "a lesion": (ellipsoid((60, 60, 30), (9, 7, 4)), ellipsoid((62, 61, 30), (8, 8, 5))),
        "with specks": (near ^ (noise < 0.001), target),
        "noise": (noise < 0.3, target),
    }
    for name, pair in cases.items():
        masks = [*map(torch.from_numpy, pair)]
        batch = {"pred": masks[0][None], "target": masks[1][None], "spacing": SPACING}
        yield Race(
            f"surfaces, {name}",
            contender("MONAI, HD95", partial(of_monai, *masks)),
            [ours("all four", M.SurfaceDistance(), [batch], slice(1, 2))],
            rtol=1e-6,
        )


def feature_races() -> Iterator[Race]:
    def of_prdc(pred: Any, target: Any) -> list[float]:
        with contextlib.redirect_stdout(io.StringIO()):
            return list(compute_prdc(target, pred, NEIGHBORS).values())

    for samples, width in FEATURES:
        pred, target = np.random.default_rng(0).standard_normal((2, samples, width), np.float32)
        batch = {"pred": pred, "target": target}
        yield Race(
            f"PRDC, {samples:,} x {width:,}",
            contender("prdc", partial(of_prdc, pred, target)),
            [ours("at once", M.PRDC(width, NEIGHBORS), [batch], slice(4))],
            rtol=1e-3,  # prdc rounds its distances to float32, which ties a few
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.vision")
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    warnings.filterwarnings("ignore", module="monai")
    print(*HEADER, sep="\n")
    for races in (detection_races, surface_races, feature_races):
        for race in races():
            race.run(rounds)
            print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
