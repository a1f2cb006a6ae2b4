"""COCO's greedy matching of detections to objects, for all images, classes and settings at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xutils.backend import Array

MISS, HIT, IGNORED = 0, 1, 2
SIZES = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}

_PAIRS_AT_ONCE = 2**18

Overlaps = Callable[[Array, Array], Array]
"""The IoU of pairs, from the indices of their detections and of their objects."""


class Detections(NamedTuple):
    """`contest` numbers an image and a class: only instances of the same one can match."""

    contest: Array
    score: Array
    area: Array


class Objects(NamedTuple):
    contest: Array
    is_crowd: Array
    area: Array

    @property
    def are_sought(self) -> Array:
        """For each of `SIZES`, whether the object is one to be found."""
        return _are_of_size(self.area) & ~self.is_crowd[:, None]


def best_of(detections: Detections, most: int) -> tuple[Array, Array]:
    """The indices of each contest's best detections in order, and their ranks from 0."""
    order = np.lexsort((-detections.score, detections.contest))
    ranks = places_among_equals(detections.contest[order])
    return order[ranks < most], ranks[ranks < most]


def outcomes(
    detections: Detections, best: Array, objects: Objects, overlaps: Overlaps, thresholds: Array
) -> Array:
    """Of shape (best, sizes, thresholds).

    A detection takes the free object that it overlaps most, and the later of equals; but any that
    is sought before one that is not, on which it is ignored. A crowd stays free.
    """
    thresholds = np.minimum(thresholds, 1 - 1e-10)
    unmatched = np.where(_are_of_size(detections.area[best]), MISS, IGNORED).astype(np.int8)
    result = np.repeat(unmatched[:, :, None], len(thresholds), axis=2)
    seeker, goal, iou = _candidates(detections.contest, best, objects, overlaps, thresholds.min())

    # The contests go on side by side. In each turn, the next detection of each one chooses.
    seekers, own = np.unique(seeker, return_inverse=True)
    turn = places_among_equals(detections.contest[best[seekers]])[own]
    order = np.lexsort((goal, iou, seeker, turn))
    is_free = np.ones((len(objects.area), *result.shape[1:]), bool)
    are_sought = objects.are_sought
    for pairs in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1) if len(order) else ():
        goals, count = goal[pairs], np.int32(len(pairs))
        choosers, starts, chooser = np.unique(seeker[pairs], return_index=True, return_inverse=True)
        appeal = np.arange(1, count + 1, dtype=np.int32)[:, None] + count * are_sought[goals]
        is_open = is_free[goals] & (iou[pairs, None] >= thresholds)[:, None, :]
        offers = appeal[:, :, None] * is_open
        taken = np.maximum.reduceat(offers, starts)
        is_taken = is_open & (offers == taken[chooser])
        is_free[goals] &= ~is_taken | objects.is_crowd[goals, None, None]
        result[choosers] = np.where(taken > count, HIT, np.where(taken, IGNORED, result[choosers]))
    return result


def places_among_equals(ascending: Array) -> Array:
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def _candidates(
    contests: Array, best: Array, objects: Objects, overlaps: Overlaps, least: float
) -> tuple[Array, Array, Array]:
    """The pairs that overlap enough to match: a place in `best`, an object, and their IoU."""
    by_contest = np.argsort(objects.contest, kind="stable")
    first, end = (
        np.searchsorted(objects.contest[by_contest], contests[best], side=side)
        for side in ("left", "right")
    )
    cuts = np.flatnonzero(np.diff(np.cumsum(end - first) // _PAIRS_AT_ONCE)) + 1
    found = []
    for places in np.split(np.arange(len(best)), cuts):
        seeker = np.repeat(places, (end - first)[places])
        goal = by_contest[first[seeker] + places_among_equals(seeker)]
        iou = overlaps(best[seeker], goal)
        found.append([column[iou >= least] for column in (seeker, goal, iou)])
    seeker, goal, iou = map(np.concatenate, zip(*found, strict=True))
    return seeker, goal, iou


def _are_of_size(areas: Array) -> Array:
    least, most = np.array(list(SIZES.values())).T
    return (areas[:, None] >= least) & (areas[:, None] <= most)
