"""COCO's greedy matching of detections to objects, for all images, classes and settings at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xutils.backend import Array

MISS, HIT, IGNORED = 0, 1, 2
SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}

_PAIRS_AT_ONCE = 2**18

Overlaps = Callable[[Array, Array], Array]
"""A function from the detection indices and object indices of pairs to the pairs' IoU."""


class Detections(NamedTuple):
    """`group` identifies an image and a class. Only instances of the same group can match."""

    group: Array
    score: Array
    area: Array


class Objects(NamedTuple):
    group: Array
    is_crowd: Array
    area: Array

    @property
    def is_counted(self) -> Array:
        """For each object and each of `SIZES`, whether missing the object lowers the recall."""
        return _in_size_range(self.area) & ~self.is_crowd[:, None]


def top_detections(detections: Detections, limit: int) -> tuple[Array, Array]:
    """The indices of each group's `limit` best detections, best first, and their ranks from 0."""
    order = np.lexsort((-detections.score, detections.group))
    ranks = index_in_group(detections.group[order])
    return order[ranks < limit], ranks[ranks < limit]


def outcomes(
    detections: Detections, best: Array, objects: Objects, overlaps: Overlaps, thresholds: Array
) -> Array:
    """MISS, HIT or IGNORED for each detection in `best`, of shape (best, sizes, thresholds).

    In order of score, each detection takes the unmatched object that it overlaps most; a tie goes
    to the later object. Objects that count come first. A detection that takes a crowd, or an object
    of another size, is ignored. A crowd can be matched any number of times.
    """
    thresholds = np.minimum(thresholds, 1 - 1e-10)
    unmatched = np.where(_in_size_range(detections.area[best]), MISS, IGNORED).astype(np.int8)
    result = np.repeat(unmatched[:, :, None], len(thresholds), axis=2)
    det, obj, iou = _candidates(detections.group, best, objects, overlaps, thresholds.min())

    # All groups are matched in parallel. In each turn, the next detection of every group chooses.
    dets, inverse = np.unique(det, return_inverse=True)
    turn = index_in_group(detections.group[best[dets]])[inverse]
    order = np.lexsort((obj, iou, det, turn))
    is_free = np.ones((len(objects.area), *result.shape[1:]), bool)
    is_counted = objects.is_counted
    for pairs in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1) if len(order) else ():
        objs, count = obj[pairs], np.int32(len(pairs))
        active, starts, owner = np.unique(det[pairs], return_index=True, return_inverse=True)
        priority = np.arange(1, count + 1, dtype=np.int32)[:, None] + count * is_counted[objs]
        is_open = is_free[objs] & (iou[pairs, None] >= thresholds)[:, None, :]
        bids = priority[:, :, None] * is_open
        taken = np.maximum.reduceat(bids, starts)
        is_taken = is_open & (bids == taken[owner])
        is_free[objs] &= ~is_taken | objects.is_crowd[objs, None, None]
        result[active] = np.where(taken > count, HIT, np.where(taken, IGNORED, result[active]))
    return result


def index_in_group(ascending: Array) -> Array:
    """For each entry of a sorted array, the number of equal entries before it."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def _candidates(
    groups: Array, best: Array, objects: Objects, overlaps: Overlaps, min_iou: float
) -> tuple[Array, Array, Array]:
    """The pairs with an IoU of at least `min_iou`: index into `best`, object index, and IoU."""
    by_group = np.argsort(objects.group, kind="stable")
    first, end = (
        np.searchsorted(objects.group[by_group], groups[best], side=side)
        for side in ("left", "right")
    )
    cuts = np.flatnonzero(np.diff(np.cumsum(end - first) // _PAIRS_AT_ONCE)) + 1
    found = []
    for block in np.split(np.arange(len(best)), cuts):
        det = np.repeat(block, (end - first)[block])
        obj = by_group[first[det] + index_in_group(det)]
        iou = overlaps(best[det], obj)
        found.append([column[iou >= min_iou] for column in (det, obj, iou)])
    det, obj, iou = map(np.concatenate, zip(*found, strict=True))
    return det, obj, iou


def _in_size_range(areas: Array) -> Array:
    low, high = np.array(list(SIZES.values())).T
    return (areas[:, None] >= low) & (areas[:, None] <= high)
