"""COCO's average precision and recall, of boxes and of masks."""

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from xutils._engine import Ambiguity, Batch, IdEncoder, Ids, Metric, Ragged, built_in, decode_ids
from xutils._util import InputError, one_of, whole_number
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.detection import _masks, _matching
from xutils.metrics.detection._images import Images, Instances
from xutils.metrics.detection._matching import HIT, IGNORED, SIZES, Detections, Objects, Overlaps
from xutils.metrics.detection.boxes import FORMATS, Boxes

# As pycocotools rounds them, which decides a recall or an IoU that is exactly on one.
_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
_RECALLS = np.linspace(0, 1, 101)
_REPEATS = "votes_repeats"


class _Geometry(NamedTuple):
    detected_areas: Array
    true_areas: Array
    overlaps: Overlaps


@dataclass(frozen=True)
class _InstanceAP(Metric):
    """Matches each batch as it comes, and keeps only how each detection fared.

    Args:
        num_classes: One more than the largest label. A class without objects is left out.
        iou_thresholds: The overlaps at which a detection is right; by default 0.5, 0.55 ... 0.95.
        max_detections: For each, recall is given of that many detections for each image and class.
            All else is of the largest.
    """

    num_classes: int
    _: KW_ONLY
    iou_thresholds: tuple[float, ...] = _THRESHOLDS
    max_detections: tuple[int, ...] = (1, 10, 100)

    measures_on_host = True
    result_bounds = FRACTION
    result_is_smooth = False

    def check_options(self) -> None:
        whole_number("num_classes", self.num_classes)
        for name in ("iou_thresholds", "max_detections"):
            each = np.ravel(np.asarray(getattr(self, name), object)).tolist()
            if not each or len(set(each)) < len(each):
                raise InputError(f"{name} must list distinct numbers, got {getattr(self, name)!r}")
            object.__setattr__(self, name, tuple(np.asarray(x).item() for x in each))
        for limit in self.max_detections:
            whole_number("each of max_detections", limit)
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
        found.require(~np.isnan(scores), scores, "scores must be numbers", "mend the model")
        crowds = true.column("iscrowd", default=np.zeros(len(true.row)))
        true.require((crowds == 0) | (crowds == 1), crowds, "iscrowd must be 0 or 1", "make it so")
        geometry = self._geometry(found, true, crowds == 1)
        areas = true.column("area", default=geometry.true_areas)
        true.require(areas >= 0, areas, "area must be at least 0", "mend it, or leave it out")

        detections = Detections(found.row * classes + found.labels, scores, geometry.detected_areas)
        objects = Objects(true.row * classes + true.labels, crowds == 1, areas)
        best, ranks = _matching.best_of(detections, max(self.max_detections))
        thresholds = np.array(self.iou_thresholds)
        outcomes = _matching.outcomes(detections, best, objects, geometry.overlaps, thresholds)

        sought, size = np.nonzero(objects.are_sought)
        kept, counted = (
            np.bincount(rows, minlength=images.size) for rows in (found.row[best], true.row[sought])
        )
        ids = [0 if own is None else own for own in images.ids]
        has_id = np.array([own is not None for own in images.ids], bool)
        columns = {"score": scores[best], "label": found.labels[best], "rank": ranks}
        return {
            "images": {"detections": kept, "has_id": has_id},
            "ids": {"words": IdEncoder()("image_id", ids, may_be_padding=False)},
            "objects": Ragged(counted, true.labels[sought] * len(SIZES) + size),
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
            own = scores[objects[:, size] > 0, size]
            return own.sum() / np.float64(own.size)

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
        images = np.repeat(_places_by_id(totals), totals["images"]["detections"].astype(np.int64))
        order = ops.order_by(detections["label"], -detections["score"], images)
        ends = np.searchsorted(detections["label"][order], np.arange(self.num_classes + 1))
        precision = np.zeros((*objects.shape, len(self.iou_thresholds)))
        recalls = {limit: np.zeros_like(precision) for limit in self.max_detections}
        for label in np.flatnonzero(objects.any(axis=-1)):
            own, sought = order[ends[label] : ends[label + 1]], objects[label, :, None]
            outcomes = totals["outcomes"]["outcome"][own]
            weights = detections["weight"][own, None, None].astype(np.float64)
            # A curve rises only at a hit, so the other detections just count towards the next.
            hitting = np.flatnonzero(np.any(outcomes == HIT, axis=(1, 2)))
            hits = weights[hitting] * (outcomes[hitting] == HIT)
            tries = np.cumsum(weights * (outcomes != IGNORED), axis=0)[hitting]
            precision[label] = _interpolated_precision(np.cumsum(hits, axis=0), tries, sought)
            for limit, recall in recalls.items():
                recall[label] = hits[detections["rank"][own[hitting]] < limit].sum(axis=0) / sought
        return precision, recalls

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        """Nothing votes. Only a state of version 1, which took repeats, counts as settled."""
        return {_REPEATS: Ambiguity(None)}


def _interpolated_precision(hits: Array, tries: Array, objects: Array) -> Array:
    """The mean over `_RECALLS` of the best precision that reaches each, along the first axis."""
    best = np.maximum.accumulate(safe_divide(np, hits, tries)[::-1])[::-1]
    # Rounded, so that weights all scaled alike give the same recalls to the last bit.
    reached = np.searchsorted(_RECALLS, np.round(hits / objects, 12), side="right")
    return np.sum(best * np.diff(reached, axis=0, prepend=0), axis=0) / len(_RECALLS)


def _ids(totals: Mapping[str, Any]) -> Array:
    """Of all images, whatever their weights."""
    return decode_ids(host(), {**totals["ids"], "weight": np.ones_like(totals["ids"]["weight"])})


def _places_by_id(totals: Mapping[str, Any]) -> Array:
    """Images without an id come last, as they came."""
    return np.argsort(np.lexsort((_ids(totals), totals["images"]["has_id"] == 0)))


def _refuse_repeats(totals: Mapping[str, Any]) -> None:
    images = totals["images"]
    counted = _ids(totals)[(images["has_id"] != 0) & (images["weight"] != 0)]
    ids, counts = np.unique(counted, return_counts=True)
    if len(ids) < len(counted) and not totals[_REPEATS].any():
        raise InputError(
            f"{np.count_nonzero(counts > 1)} images came more than once, such as image_id "
            f"{ids[counts > 1][0].item()!r}. If a sampler repeats some to fill its batches, hide "
            "those by mask=; if they are other images, give each an id of its own"
        )


@built_in("box_ap")
@dataclass(frozen=True)
class BoxAP(_InstanceAP):
    """COCO's average precision and recall of boxes, as pycocotools gives them, with NaN for -1.

    `pred` has a dict of `boxes`, `labels` and `scores` for each image. `target` has one of `boxes`
    and `labels`, with `iscrowd`, `area` and `image_id` if known. Tied scores go by `image_id`.

    Args:
        box_format: "xyxy" for two corners, "xywh" as in COCO's files, or "cxcywh"; in pixels.

    >>> metric = BoxAP(num_classes=1)
    >>> pred = [{"boxes": [[0, 0, 40, 50]], "labels": [0], "scores": [0.9]}]
    >>> target = [{"boxes": [[0, 0, 40, 64]], "labels": [0]}]
    >>> result = metric.compute(metric.update(metric.init(), pred, target))
    >>> float(result["ap"]), float(result["ap75"]), float(result["ap_small"])
    (0.6, 1.0, nan)
    """

    box_format: str = "xyxy"

    def check_options(self) -> None:
        super().check_options()
        one_of("box_format", self.box_format, FORMATS)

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
        cure = f"they are read as box_format={self.box_format!r}, so check that"
        instances.require(~boxes.are_reversed(np), given, rule, cure)
        return boxes


@built_in("mask_ap")
@dataclass(frozen=True)
class MaskAP(_InstanceAP):
    """As `BoxAP`, with `masks` in place of `boxes`. It needs the extra `vision`.

    An image's masks are bools of shape (N, H, W), or a list of COCO's run-length codes.
    """

    def _geometry(self, found: Instances, true: Instances, is_crowd: Array) -> _Geometry:
        images = found.images
        detected_areas, true_areas, tables = ([np.empty(0)] for _ in range(3))
        pairs = found.lengths * true.lengths
        first_pair = np.cumsum(pairs) - pairs
        for row in images.rows:
            (detected, own_areas), (actual, its_areas) = _masks_of(found, row), _masks_of(true, row)
            if len(sizes := {tuple(code["size"]) for code in detected + actual}) > 1:
                raise images.error(row, f"masks have sizes {sorted(sizes)}: resize to the target's")
            detected_areas.append(own_areas)
            true_areas.append(its_areas)
            if detected and actual:
                crowds = is_crowd[true.starts[row] :][: len(actual)]
                tables.append(_masks.overlaps(detected, actual, crowds).ravel())
        table = np.concatenate(tables)

        def overlaps(detections: Array, objects: Array) -> Array:
            row = found.row[detections]
            line = first_pair[row] + (detections - found.starts[row]) * true.lengths[row]
            return table[line + objects - true.starts[row]]

        return _Geometry(np.concatenate(detected_areas), np.concatenate(true_areas), overlaps)


def _masks_of(instances: Instances, row: int) -> tuple[list[_masks.Code], Array]:
    """One image's codes, and their areas."""
    masks, labels = instances.entry(row, "masks"), instances.lengths[row]
    try:
        codes = _masks.codes_of(masks)
        if len(codes) != labels:
            raise InputError(f"there are {len(codes)} masks for {labels} labels: give one each")
        return codes, _masks.areas_of(codes)
    except InputError as error:
        raise instances.images.error(row, f"in {instances.side}, {error.args[0]}") from None
