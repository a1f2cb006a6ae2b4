"""BoxAP and MaskAP against pycocotools."""

import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import xutils as xu
from tests.metrics.detection.scenes import (
    KEYS,
    coco_of,
    encoded,
    evaluated,
    masked_scenes,
    pycocotools,
    scenes,
)
from tests.metrics.helpers import assert_same, fed, flat, take
from xutils import metrics as M
from xutils._util import tree_map
from xutils.metrics.detection import _matching, _rle

assert_equal = partial(assert_same, rtol=1e-9)


def scored(metric, pred, target, **extras):
    return metric.compute(metric.update(metric.init(), pred, target, **extras))


def some(make=scenes, n=12, **options):
    return make(np.random.default_rng(0), n, **options)


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_the_numbers_of_real_detections(data, kind):
    truth, results, answers = (
        json.loads((data / f"coco/{name}.json").read_bytes())
        for name in ("gt", f"dt_{kind}", "answers")
    )
    coco, answer, pred, target = coco_of(truth), answers[kind], [], []
    for image in coco.imgs:
        true, found = coco.imgToAnns[image], [own for own in results if own["image_id"] == image]
        pred.append({"scores": [own["score"] for own in found]})
        target.append({key: [own[key] for own in true] for key in ("iscrowd", "area")})
        for entry, instances in ((pred[-1], found), (target[-1], true)):
            entry["labels"] = [own["category_id"] for own in instances]
            if kind == "bbox":
                entry["boxes"] = [own["bbox"] for own in instances]
            else:
                entry["masks"] = [coco.annToRLE(own) for own in instances]
    metric = M.BoxAP(91, "xywh") if kind == "bbox" else M.MaskAP(91)
    found = scored(metric, pred, target, image_id=list(coco.imgs))
    by_class = np.full(91, np.nan)
    by_class[[*map(int, answer["AP_per_category"])]] = [*answer["AP_per_category"].values()]
    expected = dict(zip(KEYS, answer["stats"].values(), strict=True))
    assert_equal(found, {**expected, "ap_per_class": by_class})


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (40, {"classes": 2, "objects": 2, "detections": 2}),
        (4, {"classes": 1, "objects": 30, "detections": 250}),
        (12, {"classes": 300, "objects": 40, "detections": 60}),
        (30, {"classes": 2, "objects": 12, "detections": 25, "grid": 32}),
    ],
    ids=["empty images", "over 100 detections", "300 classes", "ties everywhere"],
)
def test_hard_scenes(n, options, monkeypatch):
    monkeypatch.setattr(_matching, "_PAIRS_AT_ONCE", 50)
    inputs = some(n=n, **options)
    expected = pycocotools(**inputs, classes=options["classes"])
    assert 0 < expected["ap"] < 1
    assert_equal(scored(M.BoxAP(options["classes"]), **inputs), expected)


@given(st.integers(0, 2**32), st.sampled_from([4, 16, 32]))
def test_random_scenes(seed, grid):
    inputs = scenes(np.random.default_rng(seed), 8, classes=2, objects=9, grid=grid)
    assert_equal(scored(M.BoxAP(2), **inputs), pycocotools(**inputs, classes=2))


def test_a_stated_area_decides_the_size():
    inputs = some()
    for own in inputs["target"]:
        own["area"] = np.resize([32**2, 96**2, 10, 5000], len(own["labels"]))
    assert_equal(scored(M.BoxAP(3), **inputs), pycocotools(**inputs))


def test_other_thresholds_and_limits():
    inputs, thresholds = some(detections=30), np.array([0.1, 0.5, 1.0])
    run = evaluated(**inputs, classes=3, iouThrs=thresholds, maxDets=[2, 5])
    found = scored(M.BoxAP(3, iou_thresholds=thresholds, max_detections=(2, 5)), **inputs)
    precision, recall = run.eval["precision"][..., 0, -1], run.eval["recall"][..., 0, :]
    expected = [precision.mean(), precision[1].mean(), np.nan, *recall.mean(axis=(0, 1))]
    np.testing.assert_allclose([found[k] for k in ("ap", "ap50", "ap75", "ar2", "ar5")], expected)
    assert M.BoxAP(3, iou_thresholds=0.5) == M.create("box_ap(3, iou_thresholds=[0.5])")


@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_other_formats(box_format):
    inputs = some()
    expected = pycocotools(**inputs)
    for own in (*inputs["pred"], *inputs["target"]):
        own["boxes"] = M.convert_boxes(own["boxes"], "xyxy", box_format)
    assert_equal(scored(M.BoxAP(3, box_format), **inputs), expected)


def test_ties_go_by_image_id_or_else_by_arrival():
    inputs = some()
    expected, ids = pycocotools(**inputs), [own.pop("image_id") for own in inputs["target"]]
    for given_ids in (
        np.array(ids),
        [f"{own:03}.jpg" for own in ids],
        [[2**40 * own] for own in ids],
    ):
        assert_equal(scored(M.BoxAP(3), **inputs, image_id=given_ids), expected)
    assert_equal(scored(M.BoxAP(3), **take(inputs, np.argsort(ids))), expected)
    assert abs(scored(M.BoxAP(3), **inputs)["ap"] - expected["ap"]) > 1e-4


def test_an_image_that_comes_twice_is_refused():
    inputs = some()
    with pytest.raises(ValueError, match=r"2 images came more than once.*mask="):
        fed(M.BoxAP(3), inputs, take(inputs, slice(2))).compute()


def test_no_detections_score_zero():
    inputs = some()
    found = scored(M.BoxAP(3), [{"boxes": [], "labels": [], "scores": []}] * 12, inputs["target"])
    assert found["ap"] == found["ar100"] == 0


def test_the_state_holds_no_geometry():
    boxes, masks = (
        {name: x.shape for name, x in metric.update(metric.init(), **some(make, 3)).items()}
        for metric, make in ((M.BoxAP(3), scenes), (M.MaskAP(3), masked_scenes))
    )
    count = sum(len(own["labels"]) for own in some(n=3)["pred"])
    assert boxes == masks
    assert {shape for shape in boxes.values() if count in shape} == {(count,), (count, 4, 10)}


@pytest.mark.torch
def test_evaluate_takes_a_detection_loader():
    import torch

    inputs = some(n=10)
    pred, target = (tree_map(torch.as_tensor, list(own)) for own in inputs.values())
    images = [torch.full((3, 5 + index, 4), index) for index in range(10)]
    loader = torch.utils.data.DataLoader(
        [*zip(images, target, strict=True)], 4, collate_fn=lambda x: tuple(zip(*x, strict=True))
    )
    report = xu.evaluate(lambda batch: [pred[own.max()] for own in batch], loader, {"": M.BoxAP(3)})
    assert_equal(dict(report), flat(pycocotools(**inputs)))
    assert report.samples == 10


def runs_of(mask):
    flat = np.r_[False, mask.ravel("F")]
    return np.diff(np.r_[0, np.flatnonzero(np.diff(flat)), mask.size]).tolist()


@pytest.mark.parametrize(
    "spelled",
    [
        encoded,
        lambda masks: [{**own, "counts": own["counts"].decode()} for own in encoded(masks)],
        lambda masks: [{"size": list(own.shape), "counts": runs_of(own)} for own in masks],
        lambda masks: np.float32(masks[:, None]),
        lambda masks: list(np.uint8(masks)),
    ],
    ids=["codes", "as in JSON", "uncompressed", "as Mask R-CNN's", "listed"],
)
def test_masks_in_any_form(spelled):
    inputs = some(masked_scenes, 5)
    expected = pycocotools(**inputs)
    for own in (*inputs["pred"], *inputs["target"]):
        own["masks"] = spelled(own["masks"])
    assert_equal(scored(M.MaskAP(3), **inputs), expected)


@given(arrays(bool, array_shapes(min_dims=3, max_dims=3, max_side=40)))
def test_a_codes_area_is_its_masks(masks):
    np.testing.assert_array_equal(_rle.areas_of(encoded(masks)), masks.sum(axis=(1, 2)))


BOX = {"boxes": [[0, 0, 4, 4]], "labels": [1], "scores": [0.5]}
MASK = {"masks": np.eye(9, dtype=bool)[None], "labels": [1], "scores": [0.5]}
(CODE,) = encoded(MASK["masks"])


@pytest.mark.parametrize(
    ("side", "change", "message"),
    [
        ("pred", {"boxes": [[5, 0, 4, 4]]}, r"reversed corners.*\[5.0, 0.0, 4.0, 4.0\].*'xyxy'"),
        ("target", {"boxes": [[0, 5, 4, 4]]}, "target's boxes must not have reversed corners"),
        ("pred", {"boxes": [[0, 0, np.nan, 4]]}, "must be finite"),
        ("pred", {"boxes": [[0, 0, 4, 4, 0.5]]}, r"must have shape \(1, 4\)"),
        ("pred", {"labels": [3]}, "from 0 to 2, got 3.0: make num_classes"),
        ("target", {"labels": [-1]}, "drop any padding"),
        ("target", {"labels": ["cat"]}, "must be an array of numbers"),
        ("pred", {"scores": None}, "pred lacks 'scores'"),
        ("target", {"boxes": None}, "target lacks 'boxes'"),
        ("pred", {"scores": [0.5, 0.2]}, "one for each of its labels"),
        ("pred", {"scores": [np.nan]}, "scores must be numbers"),
        ("target", {"iscrowd": [2]}, "0 or 1"),
        ("target", {"area": [np.nan]}, "at least 0"),
        ("pred", {"image_id": 7}, "in one order"),
        ("pred", {"masks": 0.7 * MASK["masks"]}, "masks > 0.5"),
        ("target", {"masks": [[[1.0, 2.0, 8.0, 2.0, 8.0, 7.0]]]}, "annToRLE"),
        ("target", {"masks": [[[1, 2, 8, 2, 8, 7], [1, 2, 8, 2, 8, 7, 1, 7]]]}, "annToRLE"),
        ("pred", {"masks": np.ones((1, 4, 4), bool)}, "resize"),
        ("pred", {"masks": np.ones((9, 9), bool)}, r"\(N, H, W\)"),
        ("pred", {"masks": [CODE, CODE]}, "2 masks for 1 labels"),
        ("pred", {"masks": CODE}, "must list a mask for each"),
        ("pred", {"masks": [{"counts": "1"}]}, "'size'"),
        ("pred", {"masks": [{**CODE, "counts": CODE["counts"][:-2]}]}, "cut short"),
        ("pred", {"masks": [{**CODE, "counts": str(CODE["counts"])}]}, "cut short"),
        ("pred", {"masks": [{**CODE, "counts": [3, 4]}]}, "cut short"),
    ],
)
def test_a_bad_image_is_named_and_the_state_is_kept(side, change, message):
    metric, good = (M.MaskAP(3), MASK) if "masks" in change else (M.BoxAP(3), BOX)
    evaluator = xu.Evaluator({"": metric})
    evaluator.update([good], [good])
    batch = {"pred": [good, good], "target": [good, good], side: [good, {**good, **change}]}
    with pytest.raises(ValueError, match=rf"AP: image 1 of the batch \(image_id 42\): .*{message}"):
        evaluator.update(**batch, image_id=[41, 42])
    assert (evaluator.compute()["/ap"], evaluator.compute().samples) == (1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.BoxAP(3, "yxyx"), "box_format must be one of 'xyxy'"),
        (lambda: M.BoxAP(3, iou_thresholds=(50, 75)), "at most 1"),
        (lambda: M.BoxAP(3, iou_thresholds=()), "must list distinct"),
        (lambda: M.BoxAP(3, max_detections=(0.5,)), "whole number"),
        (lambda: M.Interval(M.BoxAP(3)), "use Bootstrap"),
        (lambda: scored(M.BoxAP(3), BOX, BOX), "a dict for each image"),
        (lambda: scored(M.BoxAP(3), [BOX], [BOX, BOX]), "their lengths are"),
        (lambda: scored(M.BoxAP(3), [None], [BOX]), "image 0 of the batch: pred must be a dict"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
