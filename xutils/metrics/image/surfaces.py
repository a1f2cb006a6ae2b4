"""Distances between the surfaces of segmentations, by MONAI's definitions."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY
from types import MappingProxyType
from typing import Any

import numpy as np

from xutils._engine import Ambiguity, Batch, SampleMean, built_in, cast_votes
from xutils._util import InputError, check_integer, require
from xutils.backend import Array, in_numpy
from xutils.metrics._common.averages import checked_classes
from xutils.metrics._common.bounds import FRACTION, NOT_NEGATIVE
from xutils.metrics._common.host_samples import check_is_list, unmasked_rows

_KEYS = ("hausdorff", "hd95", "assd", "surface_dice")
_VOXELS_PER_QUERY = 32  # a slow k-d tree query costs as much as a distance transform of 32 voxels
_MAX_CHANNELS = 4
_CHANNELS = "votes_channels"


@built_in("surface_distance")
class SurfaceDistance(SampleMean):
    """Mean distances between the surfaces of predicted and true segmentations.

    A mask's surface consists of its voxels that have a face on the background or on the border.
    Let `d1` be the distances from each predicted surface voxel to the true surface, `d2` the
    reverse, and `d` both together:

        hausdorff     max(d)
        hd95          max(percentile(d1, 95), percentile(d2, 95))
        assd          mean(d)
        surface_dice  mean(d <= tolerance)

    MedPy's HD95 differs, because it pools the two directions. The surface Dice counts voxels, and
    does not weight them by area.

    The inputs are bool masks (N, H, W) or (N, D, H, W), or lists of cases that differ in shape. A
    channel axis of length 1 is dropped. Pass the size of a voxel along each axis to `update` as
    `spacing=`, with shape (dims,) or (N, dims). The default size is 1. Volumes need `spacing` if
    their first or last axis could hold classes, because it is one-hot, has 2 to 4 entries, or has
    `num_classes` entries. Install the extra `vision` to use this metric.

    Every case counts in the mean. If both masks are empty, the distances are 0 and the Dice is 1.
    If only one mask is empty, the distances are `penalty` and the Dice is 0.

    Reference: The definitions are MONAI's.

    Args:
        tolerance: How far apart surfaces may lie for the surface Dice, in the units of `spacing`.
            One number, or one for each of `classes`.
        num_classes: If given, the inputs are label maps, and a case scores its mean over `classes`.
        classes: The classes to score. The default is all but 0, the background. For a separate
            result per class, create one metric for each, with `classes=(k,)`.
        penalty: The distance to an empty mask. BraTS uses the diagonal of its volumes, 373.13.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"sd": M.SurfaceDistance()})
    >>> evaluator.update([[[1, 1, 0, 0, 0]]], [[[1, 1, 1, 1, 0]]], spacing=[1, 0.75])
    >>> result = evaluator.compute()  # d1 is [0, 0], and d2 is [0, 0, 0.75, 1.5]
    >>> result["sd/hausdorff"], round(result["sd/surface_dice"], 3)
    (1.5, 0.833)
    """

    tolerance: float | tuple[float, ...] = 1.0
    _: KW_ONLY
    num_classes: int | None = None
    classes: tuple[int, ...] | None = None
    penalty: float = math.inf

    higher_is_better = MappingProxyType({key: key == "surface_dice" for key in _KEYS})
    measures_on_host = True
    result_bounds = dict.fromkeys(_KEYS, NOT_NEGATIVE) | {"surface_dice": FRACTION}

    def check_options(self) -> None:
        check_integer("num_classes", self.num_classes, least=2, optional=True)
        object.__setattr__(self, "classes", checked_classes(self.classes, self.num_classes))
        if isinstance(self.tolerance, tuple) and len(self.tolerance) != len(self._classes):
            raise InputError(
                f"tolerance must be one number, or one for each of the classes {self._classes}, "
                f"got {self.tolerance!r}"
            )
        lengths = [("tolerance", t) for t in self._tolerances] + [("penalty", self.penalty)]
        for name, length in lengths:
            if not (isinstance(length, numbers.Real) and float(length) >= 0):
                raise InputError(f"{name} must be a number of at least 0, got {length!r}")

    def result_keys(self) -> tuple[str, ...]:
        return _KEYS

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        message = (
            "each case has an axis that could be spatial or could list classes. For one-hot masks, "
            "pass their argmax; for overlapping masks, pass one class at a time. If the cases are "
            "volumes, pass spacing= with three numbers"
        )
        return {_CHANNELS: Ambiguity(message)}

    def per_sample(self, batch: Batch, pred: Any, target: Any, spacing: Any = None) -> Any:
        for name, cases in (("pred", pred), ("target", target)):
            if not getattr(cases, "ndim", 0):
                check_is_list(name, cases)
        weighting = batch.weighting
        for name, arrays in (("mask", weighting.masks), ("weights", [weighting.weights])):
            if any(math.prod(np.shape(array)[1:]) > 1 for array in arrays):
                raise InputError(
                    f"{name} must have one entry per case, not per voxel: to leave voxels out, "
                    f"clear them in both inputs. To ignore the {name}, write .on({name}=None)"
                )
        size, rows = unmasked_rows(batch, {"pred": pred, "target": target})
        spacings, table = _spacings(spacing, size), np.zeros((len(_KEYS), size))
        ambiguous = 0
        for row in rows:
            try:
                table[:, row] = self._score_case(pred[row], target[row], spacings[row])
            except InputError as error:
                raise InputError(f"case {row} of the batch: {error.args[0]}") from None
            ambiguous += spacing is None and self._may_have_channels(in_numpy(target[row]))
        cast_votes(batch, _CHANNELS, int(ambiguous), len(rows) - int(ambiguous))
        return dict(zip(_KEYS, table, strict=True))

    @property
    def _classes(self) -> tuple[int, ...]:
        return self.classes or tuple(range(1, self.num_classes or 2))

    @property
    def _tolerances(self) -> tuple[float, ...]:
        given = self.tolerance
        return given if isinstance(given, tuple) else (given,) * len(self._classes)

    def _may_have_channels(self, case: Array) -> bool:
        """Whether a 3D case's first or last axis could list classes: it is short or one-hot."""
        case = case[0] if case.ndim > 2 and len(case) == 1 else case
        if case.ndim != 3:
            return False
        for axis in (0, 2):
            size, line = case.shape[axis], np.moveaxis(case, axis, 0)[:, :4, :4]
            is_short = 1 < size <= _MAX_CHANNELS or size == self.num_classes
            if is_short or (size > 1 and np.all(line.sum(axis=0) == 1)):
                return True
        return False

    def _score_case(self, pred: Any, target: Any, spacing: Array) -> Array:
        pred, target = self._labels("pred", pred, spacing), self._labels("target", target, spacing)
        if pred.shape != target.shape:
            raise InputError(f"pred has shape {pred.shape} and target {target.shape}: resample one")
        spacing = np.ones(pred.ndim) if spacing is None else spacing
        if not np.all((spacing > 0) & (spacing < math.inf)):
            raise InputError(f"spacing must be positive and finite, got {spacing.tolist()}")
        by_class = [
            self._score_masks(pred == label, target == label, spacing, tolerance)
            for label, tolerance in zip(self._classes, self._tolerances, strict=True)
        ]
        return np.mean(by_class, axis=0)

    def _labels(self, name: str, case: Any, spacing: Array) -> Array:
        labels, top = in_numpy(case), (self.num_classes or 2) - 1
        has_channel = labels.ndim > (2 if spacing is None else len(spacing))
        labels = labels[0] if has_channel and len(labels) == 1 else labels
        got, one_hot = f"{name} has shape {labels.shape}", "for one-hot masks, pass their argmax"
        if labels.ndim not in (2, 3):
            advice = "give a single case a batch axis" if labels.ndim < 2 else one_hot
            raise InputError(f"{got}, but must have 2 or 3 axes: {advice}")
        if spacing is not None and len(spacing) != labels.ndim:
            hint = f"; {one_hot}" if len(spacing) < labels.ndim else ""
            raise InputError(f"{got}, and spacing needs a number per axis{hint}")
        if labels.dtype != bool and not _are_labels(labels, top):
            raise InputError(
                f"{name} must hold whole numbers from 0 to {top}: pass num_classes= for label "
                "maps, and threshold scores or take their argmax"
            )
        return labels

    def _score_masks(
        self, pred: Array, target: Array, spacing: Array, tolerance: float
    ) -> list[Any]:
        if not pred.any() and not target.any():
            return [0.0, 0.0, 0.0, 1.0]
        if not pred.any() or not target.any():
            return [self.penalty] * 3 + [0.0]
        box = _bounding_box(pred | target)
        first, second = _surface(pred[box]), _surface(target[box])
        each_way = _distances(first, second, spacing), _distances(second, first, spacing)
        both = np.concatenate(each_way)
        # Compare in float32, in which file headers store spacings, so that 3 * 0.1 is within 0.3.
        is_near = both.astype(np.float32) <= np.float32(tolerance)
        hd95 = max(np.percentile(d, 95) for d in each_way)
        return [both.max(), hd95, both.mean(), is_near.mean()]


def _are_labels(array: Array, top: int) -> bool:
    is_whole = array.dtype.kind in "iu" or np.array_equal(array, np.round(array))
    return bool(is_whole and array.min(initial=0) >= 0 and array.max(initial=0) <= top)


def _spacings(spacing: Any, cases: int) -> list[Array]:
    if spacing is None:
        return [None] * cases
    is_listed = isinstance(spacing, (list, tuple)) and len(spacing) == cases
    if is_listed and all(getattr(x, "shape", ()) == (cases,) for x in spacing):
        raise InputError(  # torch's DataLoader collates tuples into an array for each axis
            "spacing lists arrays that could be one per case or one per axis: stack them into "
            "one array of shape (cases, axes)"
        )
    table = in_numpy(spacing).astype(np.float64)
    if table.ndim not in (1, 2) or table.shape[:-1] not in ((), (cases,)):
        raise InputError(
            f"spacing has shape {table.shape}, but needs a number for each axis: as (axes,), or "
            f"for each case as ({cases}, axes)"
        )
    return list(np.broadcast_to(table, (cases, table.shape[-1])))


def _bounding_box(mask: Array) -> tuple[slice, ...]:
    axes = set(range(mask.ndim))
    filled = [np.flatnonzero(mask.any(axis=tuple(axes - {axis}))) for axis in range(mask.ndim)]
    return tuple(slice(indices[0], indices[-1] + 1) for indices in filled)


def _surface(mask: Array) -> Array:
    """The voxels that have a face on the background, or on the border."""
    is_inside = mask.copy()
    for axis in range(mask.ndim):  # many times quicker than SciPy's erosion
        inside, filled = np.moveaxis(is_inside, axis, 0), np.moveaxis(mask, axis, 0)
        inside[1:-1] &= filled[:-2] & filled[2:]
        inside[[0, -1]] = False
    return mask & ~is_inside


def _distances(source: Array, goal: Array, spacing: Array) -> Array:
    """The distance from each voxel of `source` to the nearest voxel of `goal`, in any order."""
    points = np.argwhere(source & ~goal)
    if len(points) * _VOXELS_PER_QUERY < goal.size:
        goals, spatial = np.argwhere(goal), require("scipy.spatial", "vision")
        tree = spatial.KDTree(goals * spacing, balanced_tree=False, compact_nodes=False)
        nearest = goals[tree.query(points * spacing)[1]]
    else:
        transform = require("scipy.ndimage", "vision").distance_transform_edt
        by_axis = transform(~goal, spacing, return_distances=False, return_indices=True)
        nearest = by_axis[:, *points.T].T
    distances = np.linalg.norm((nearest - points) * spacing, axis=-1)
    return np.concatenate([distances, np.zeros(np.count_nonzero(source) - len(points))])
