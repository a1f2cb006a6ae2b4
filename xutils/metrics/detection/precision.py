"""COCO's average precision and recall, of boxes and of masks."""

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import Ambiguity, Batch, Metric, Ragged, built_in
from xutils._util import InputError, check_choice, check_integer
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.encoders import IdEncoder
from xutils.metrics._common.ids import Ids, decode_ids
from xutils.metrics.detection import _matching, _rle
from xutils.metrics.detection._inputs import Images, Instances
from xutils.metrics.detection._matching import HIT, IGNORED, SIZES, Detections, Objects, Overlaps
from xutils.metrics.detection.boxes import FORMATS, Boxes

# Built as in pycocotools, because rounding decides when an IoU or recall equals a threshold.
_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
_RECALLS = np.linspace(0, 1, 101)
_REPEATS = "votes_repeats"


class _Geometry(NamedTuple):
    detected_areas: Array
    true_areas: Array
    overlaps: Overlaps


@dataclass(frozen=True)
class _InstanceAP(Metric):
    """The abstract base of BoxAP and MaskAP.

    Each batch is matched on arrival, so the state keeps each detection's outcome and no geometry.

    Args:
        num_classes: One more than the largest label. Classes without true objects are left out.
        iou_thresholds: The smallest IoUs at which a detection counts as correct. The default is
            0.5 to 0.95 in steps of 0.05.
        max_detections: Limits on the detections per image and class. Recall is reported for each
            limit, and all other results use the largest.
    """

    num_classes: int
    _: KW_ONLY
    iou_thresholds: tuple[float, ...] = _THRESHOLDS
    max_detections: tuple[int, ...] = (1, 10, 100)

    higher_is_better = True
    measures_on_host = True
    result_bounds = FRACTION
    result_is_smooth = False

    def check_options(self) -> None:
        check_integer("num_classes", self.num_classes)
        for name in ("iou_thresholds", "max_detections"):
            values = np.ravel(np.asarray(getattr(self, name), object)).tolist()
            if not values or len(set(values)) < len(values):
                raise InputError(f"{name} must list distinct numbers, got {getattr(self, name)!r}")
            object.__setattr__(self, name, tuple(np.asarray(x).item() for x in values))
        for limit in self.max_detections:
            check_integer("each of max_detections", limit)
        if not all(isinstance(t, numbers.Real) and 0 < t <= 1 for t in self.iou_thresholds):
            raise InputError(
                f"iou_thresholds must be above 0 and at most 1, got {self.iou_thresholds!r}"
            )

    def fields(self) -> Mapping[str, kinds.Kind]:
        settings = (len(SIZES), len(self.iou_thresholds))
        return {
            "images": kinds.Samples(columns=("detections", "has_id"), flags=("has_id",)),
            "ids": Ids(),
            "objects": kinds.Counts((self.num_classes, len(SIZES))),
            "detections": kinds.Samples(columns=("score", "label", "rank")),
            "outcomes": kinds.Samples(settings, columns=("outcome",), flags=("outcome",)),
        }

    def measure(
        self, batch: Batch, pred: Any, target: Any, image_id: Any = None
    ) -> Mapping[str, Any]:
        images, classes = Images(batch, pred, target, image_id), self.num_classes
        found, true = Instances(images, "pred", classes), Instances(images, "target", classes)
        scores = found.column("scores")
        found.require(~np.isnan(scores), scores, "scores must be numbers", "fix the model")
        crowds = true.column("iscrowd", default=np.zeros(len(true.row)))
        true.require((crowds == 0) | (crowds == 1), crowds, "iscrowd must be 0 or 1", "pass bools")
        geometry = self._geometry(found, true, crowds == 1)
        areas = true.column("area", default=geometry.true_areas)
        true.require(areas >= 0, areas, "area must be at least 0", "correct it, or leave it out")

        detections = Detections(found.row * classes + found.labels, scores, geometry.detected_areas)
        objects = Objects(true.row * classes + true.labels, crowds == 1, areas)
        best, ranks = _matching.top_detections(detections, max(self.max_detections))
        thresholds = np.array(self.iou_thresholds)
        outcomes = _matching.outcomes(detections, best, objects, geometry.overlaps, thresholds)

        counted, size = np.nonzero(objects.is_counted)
        kept, num_objects = (
            np.bincount(rows, minlength=images.size)
            for rows in (found.row[best], true.row[counted])
        )
        ids = [0 if id_ is None else id_ for id_ in images.ids]
        has_id = np.array([id_ is not None for id_ in images.ids], bool)
        columns = {"score": scores[best], "label": found.labels[best], "rank": ranks}
        return {
            "images": {"detections": kept, "has_id": has_id},
            "ids": {"words": IdEncoder()("image_id", ids, may_be_padding=False)},
            "objects": Ragged(num_objects, true.labels[counted] * len(SIZES) + size),
            "detections": Ragged(kept, columns),
            "outcomes": Ragged(kept, {"outcome": outcomes}),
        }

    def _geometry(self, found: Instances, true: Instances, is_crowd: Array) -> _Geometry:
        raise NotImplementedError

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> dict[str, Array]:
        _refuse_repeats(totals)
        objects, thresholds = totals["objects"], np.array(self.iou_thresholds)
        precision, recalls = self._by_class(ops, totals)

        def mean(scores: Array, size: int = 0) -> Array:
            present = scores[objects[:, size] > 0, size]
            return present.sum() / np.float64(present.size)

        def by_size(prefix: str, scores: Array) -> dict[str, Array]:
            return {f"{prefix}_{name}": mean(scores, i) for i, name in enumerate(SIZES) if i}

        return {
            "ap": mean(precision),
            "ap50": mean(precision[..., np.isclose(thresholds, 0.5)]),
            "ap75": mean(precision[..., np.isclose(thresholds, 0.75)]),
            **by_size("ap", precision),
            **{f"ar{limit}": mean(recall) for limit, recall in recalls.items()},
            **by_size("ar", recalls[max(recalls)]),
            "ap_per_class": np.where(objects[:, 0] > 0, precision[:, 0].mean(axis=-1), np.nan),
        }

    def _by_class(self, ops: Kernels, totals: Mapping[str, Any]) -> tuple[Array, dict[int, Array]]:
        """The AP, and the recall at each limit, all of shape (classes, sizes, thresholds)."""
        detections, objects = totals["detections"], totals["objects"]
        images = np.repeat(_ranks_by_id(totals), totals["images"]["detections"].astype(np.int64))
        order = ops.order_by(detections["label"], -detections["score"], images)
        ends = np.searchsorted(detections["label"][order], np.arange(self.num_classes + 1))
        precision = np.zeros((*objects.shape, len(self.iou_thresholds)))
        recalls = {limit: np.zeros_like(precision) for limit in self.max_detections}
        for label in np.flatnonzero(objects.any(axis=-1)):
            rows, total = order[ends[label] : ends[label + 1]], objects[label, :, None]
            outcomes = totals["outcomes"]["outcome"][rows]
            weights = detections["weight"][rows, None, None].astype(np.float64)
            # Recall rises only at hits, so the curve is evaluated only there.
            hit_rows = np.flatnonzero(np.any(outcomes == HIT, axis=(1, 2)))
            hits = weights[hit_rows] * (outcomes[hit_rows] == HIT)
            attempts = np.cumsum(weights * (outcomes != IGNORED), axis=0)[hit_rows]
            precision[label] = _interpolated_precision(np.cumsum(hits, axis=0), attempts, total)
            for limit, recall in recalls.items():
                recall[label] = hits[detections["rank"][rows[hit_rows]] < limit].sum(axis=0) / total
        return precision, recalls

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        """Declare a field that no batch votes on.

        It is nonzero only in states migrated from version 1, which allowed repeated images.
        """
        return {_REPEATS: Ambiguity(None)}


def _interpolated_precision(hits: Array, attempts: Array, objects: Array) -> Array:
    """The mean over `_RECALLS` of the best precision at that recall or more. Axis 0 is the rank."""
    best = np.maximum.accumulate(safe_divide(np, hits, attempts)[::-1])[::-1]
    # Rounding keeps the recalls exactly the same if all weights are scaled by one factor.
    reached = np.searchsorted(_RECALLS, np.round(hits / objects, 12), side="right")
    return np.sum(best * np.diff(reached, axis=0, prepend=0), axis=0) / len(_RECALLS)


def _ids(totals: Mapping[str, Any]) -> Array:
    """The ids of all images, including those of weight 0."""
    return decode_ids(host(), {**totals["ids"], "weight": np.ones_like(totals["ids"]["weight"])})


def _ranks_by_id(totals: Mapping[str, Any]) -> Array:
    """Each image's rank by id. Images without an id come last, in their order of arrival."""
    return np.argsort(np.lexsort((_ids(totals), totals["images"]["has_id"] == 0)))


def _refuse_repeats(totals: Mapping[str, Any]) -> None:
    images = totals["images"]
    counted = _ids(totals)[(images["has_id"] != 0) & (images["weight"] != 0)]
    ids, counts = np.unique(counted, return_counts=True)
    if len(ids) < len(counted) and not totals[_REPEATS].any():
        raise InputError(
            f"{np.count_nonzero(counts > 1)} images came more than once, such as image_id "
            f"{ids[counts > 1][0].item()!r}. If a sampler repeats images to fill its batches, "
            "hide the repeats with mask=; if the images differ, give them different ids"
        )


@built_in("box_ap")
class BoxAP(_InstanceAP):
    """COCO's average precision and recall of boxes.

    `ap = mean(highest precision at a recall >= r)`, over 101 values of `r` from 0 to 1, the IoU
    thresholds and the classes. The `ar` results average the final recall likewise.

    `pred` has one dict per image, with `boxes`, `labels` and `scores`. `target` has one dict per
    image, with `boxes` and `labels`, and optionally `iscrowd` and `area`. An `image_id` is an
    integer or a string, in either dict or as a keyword argument of `update`. Detections with equal
    scores are ordered by `image_id`, or by arrival if there are no ids. A repeated id raises an
    error. An invalid image raises an error that names its id and its place in the batch, and leaves
    the state unchanged.

    The results are `ap`, `ap50`, `ap75`, `ap_small`, `ap_medium`, `ap_large`, `ar1`, `ar10`,
    `ar100`, `ar_small`, `ar_medium`, `ar_large` and `ap_per_class`. `ap50` or `ap75` is NaN if its
    threshold is not in `iou_thresholds`. Each limit in `max_detections` has its own `ar` key. `ap`
    uses the largest limit, whereas pycocotools always uses 100.

    Each update matches its own images. With the default thresholds, the state then keeps 72 bytes
    per detection, which `state_dict()` widens to 360.

    Reference: Lin et al., "Microsoft COCO: Common Objects in Context", 2014. It equals
    pycocotools, but gives NaN where pycocotools gives -1.

    Args:
        box_format: "xyxy" for two corners, "xywh" as in COCO's files, or "cxcywh"; in pixels.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred = [{"boxes": [[0, 0, 40, 50]], "labels": [0], "scores": [0.9]}]
    >>> target = [{"boxes": [[0, 0, 40, 64]], "labels": [0]}]
    >>> evaluator = xu.Evaluator({"box": M.BoxAP(num_classes=1)})
    >>> evaluator.update(pred, target)
    >>> result = evaluator.compute()  # the IoU of 0.78 passes 6 of the 10 thresholds
    >>> result["box/ap"], result["box/ap75"], result["box/ap_small"]
    (0.6, 1.0, nan)
    """

    box_format: str = "xyxy"

    def check_options(self) -> None:
        super().check_options()
        check_choice("box_format", self.box_format, FORMATS)

    def _geometry(self, found: Instances, true: Instances, is_crowd: Array) -> _Geometry:
        detected, actual = self._boxes(found), self._boxes(true)

        def overlaps(detections: Array, objects: Array) -> Array:
            first = Boxes(*[part[detections] for part in detected])
            second = Boxes(*[part[objects] for part in actual])
            shared = first.intersection(np, second)
            union = np.where(is_crowd[objects], first.area, first.area + second.area - shared)
            return safe_divide(np, shared, union)

        return _Geometry(detected.area, actual.area, overlaps)

    def _boxes(self, instances: Instances) -> Boxes:
        given = instances.column("boxes", (4,))
        instances.require(np.isfinite(given).all(-1), given, "boxes must be finite", "drop it")
        boxes = Boxes.of(given, self.box_format)
        rule = "boxes must not have reversed corners, or a negative size"
        advice = f"check that box_format={self.box_format!r} is right"
        instances.require(~boxes.are_reversed(np), given, rule, advice)
        return boxes


@built_in("mask_ap")
class MaskAP(_InstanceAP):
    """COCO's average precision and recall of instance masks.

    `ap = mean(highest precision at a recall >= r)`, over 101 values of `r` from 0 to 1, the IoU
    thresholds and the classes. The IoU is that of the masks' pixels.

    The inputs and results are the same as for `BoxAP`, with `masks` in place of `boxes`. An image's
    masks are bools of shape (N, H, W) or (N, 1, H, W), or a list of COCO's run-length encodings.
    Convert polygons with `COCO.annToRLE`. Install the extra `vision` to use this metric.

    Reference: Lin et al., "Microsoft COCO: Common Objects in Context", 2014. It equals
    pycocotools, but gives NaN where pycocotools gives -1.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred = [{"masks": [[[1, 1, 0]]], "labels": [0], "scores": [0.9]}]
    >>> target = [{"masks": [[[1, 1, 1]]], "labels": [0]}]
    >>> evaluator = xu.Evaluator({"mask": M.MaskAP(num_classes=1)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["mask/ap"], 3)  # the IoU of 2/3 passes 4 of the 10 thresholds
    0.4
    """

    def _geometry(self, found: Instances, true: Instances, is_crowd: Array) -> _Geometry:
        images = found.images
        detected_areas, true_areas, tables = ([np.empty(0)] for _ in range(3))
        pairs = found.lengths * true.lengths
        first_pair = np.cumsum(pairs) - pairs
        for row in images.rows:
            (detected, areas), (actual, true_area) = _masks_of(found, row), _masks_of(true, row)
            if len(sizes := {tuple(rle["size"]) for rle in detected + actual}) > 1:
                raise images.error(row, f"masks have sizes {sorted(sizes)}: resize to the target's")
            detected_areas.append(areas)
            true_areas.append(true_area)
            if detected and actual:
                crowds = is_crowd[true.starts[row] :][: len(actual)]
                tables.append(_rle.overlaps(detected, actual, crowds).ravel())
        table = np.concatenate(tables)

        def overlaps(detections: Array, objects: Array) -> Array:
            row = found.row[detections]
            line = first_pair[row] + (detections - found.starts[row]) * true.lengths[row]
            return table[line + objects - true.starts[row]]

        return _Geometry(np.concatenate(detected_areas), np.concatenate(true_areas), overlaps)


def _masks_of(instances: Instances, row: int) -> tuple[list[_rle.RLE], Array]:
    """One image's masks as RLEs, and their areas."""
    masks, labels = instances.entry(row, "masks"), instances.lengths[row]
    try:
        rles = _rle.to_rles(masks)
        if len(rles) != labels:
            raise InputError(f"there are {len(rles)} masks for {labels} labels: give one each")
        return rles, _rle.areas_of(rles)
    except InputError as error:
        raise instances.images.error(row, f"in {instances.side}, {error.args[0]}") from None
