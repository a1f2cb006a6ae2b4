"""Box formats and IoU. The functions can be compiled and differentiated."""

import math
from typing import Any, NamedTuple

from xutils._engine import as_arrays, as_float, in_one_dtype, metric_function, same_shape
from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels
from xutils.metrics._common.division import safe_divide

FORMATS = ("xyxy", "xywh", "cxcywh")
_FORMS = ("plain", "generalized", "distance", "complete")


class Boxes(NamedTuple):
    """Corners and sizes, each with x and y along its last axis.

    All three are stored, so that the numbers given in any format are never rounded by a conversion.
    """

    low: Array
    high: Array
    size: Array

    @staticmethod
    def of(numbers: Array, box_format: str) -> "Boxes":
        first, second = numbers[..., :2], numbers[..., 2:]
        if box_format == "xyxy":
            return Boxes(first, second, second - first)
        if box_format == "xywh":
            return Boxes(first, first + second, second)
        return Boxes(first - second / 2, first + second / 2, second)

    @property
    def centre(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def area(self) -> Array:
        return _product(self.size)

    def are_reversed(self, xp: Any) -> Array:
        return xp.any(self.size < 0, axis=-1)

    def intersection(self, xp: Any, other: "Boxes") -> Array:
        sides = xp.minimum(self.high, other.high) - xp.maximum(self.low, other.low)
        return _product(xp.where(sides <= 0, 0.0, sides))


@metric_function
def convert_boxes(boxes: Array, from_format: str, to_format: str) -> Array:
    """Convert boxes to another format.

    The formats are related by `(w, h) = (x2 - x1, y2 - y1)` and `(cx, cy) = (x1 + w/2, y1 + h/2)`.

    Args:
        boxes: Boxes of shape (..., 4).
        from_format: "xyxy" for two corners, "xywh" for the top left corner and the size, or
            "cxcywh" for the centre and the size.
        to_format: The format of the result, with the same choices.

    Returns:
        Floats of the same shape.

    >>> from xutils import metrics as M
    >>> M.convert_boxes([10.0, 20.0, 30.0, 60.0], "xyxy", "cxcywh").tolist()
    [20.0, 40.0, 20.0, 40.0]
    """
    check_choice("from_format", from_format, FORMATS)
    check_choice("to_format", to_format, FORMATS)
    ops, (boxes,) = as_arrays(boxes=boxes)
    parsed = Boxes.of(_coordinates(ops, "boxes", boxes), from_format)
    position = parsed.centre if to_format == "cxcywh" else parsed.low
    return ops.xp.concat([position, parsed.high if to_format == "xyxy" else parsed.size], axis=-1)


@metric_function
def box_iou(
    pred: Array,
    target: Array,
    *,
    form: str = "plain",
    box_format: str = "xyxy",
    paired: bool = False,
) -> Array:
    """The intersection over union of boxes. For a loss, take `1 - box_iou(..., paired=True)`.

    With `hull` the smallest box that contains both boxes, the forms are:

        plain        IoU = intersection / union
        generalized  GIoU = IoU - (area(hull) - union) / area(hull)
        distance     DIoU = IoU - (distance between the centres / diagonal(hull))^2
        complete     CIoU = DIoU - v^2 / (1 - IoU + v)

    where `v = (2 / pi * (atan(w1 / h1) - atan(w2 / h2)))^2` compares the aspect ratios. No
    gradient flows through CIoU's trade-off weight, `v / (1 - IoU + v)`. A box without area has an
    IoU of 0.

    Reference: Rezatofighi et al., "Generalized Intersection over Union: A Metric and A Loss for
    Bounding Box Regression", 2019. Zheng et al., "Distance-IoU Loss: Faster and Better Learning for
    Bounding Box Regression", 2020.

    Args:
        pred: Boxes of shape (..., N, 4).
        target: Boxes of shape (..., M, 4).
        form: "plain", "generalized", "distance" or "complete". The last three have a gradient even
            where the boxes do not overlap.
        box_format: "xyxy", "xywh" or "cxcywh", as in `convert_boxes`.
        paired: Whether to compare only boxes at the same index. The shapes must then be equal.

    Returns:
        An array of shape (..., N, M), or (..., N) if paired. NaN for a box with reversed corners.

    >>> from xutils import metrics as M
    >>> M.box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [4, 4, 6, 6]]).tolist()
    [[0.5, 0.0]]
    """
    check_choice("form", form, _FORMS)
    check_choice("box_format", box_format, FORMATS)
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    xp = ops.xp
    pred, target = in_one_dtype(
        ops, _coordinates(ops, "pred", pred), _coordinates(ops, "target", target)
    )
    if paired:
        same_shape(pred, target)
    elif min(pred.ndim, target.ndim) < 2 or pred.shape[:-2] != target.shape[:-2]:
        raise InputError(
            f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, but they must "
            "be (..., N, 4) and (..., M, 4); to compare boxes one to one, pass paired=True"
        )
    else:
        pred, target = pred[..., :, None, :], target[..., None, :, :]

    first, second = Boxes.of(pred, box_format), Boxes.of(target, box_format)
    shared = first.intersection(xp, second)
    union = first.area + second.area - shared
    iou = safe_divide(xp, shared, union)
    if form != "plain":
        iou = iou - _penalty(ops, form, first, second, union, iou)
    return xp.where(first.are_reversed(xp) | second.are_reversed(xp), xp.nan, iou)


def _penalty(
    ops: Kernels, form: str, first: Boxes, second: Boxes, union: Array, iou: Array
) -> Array:
    xp = ops.xp
    hull = xp.maximum(first.high, second.high) - xp.minimum(first.low, second.low)
    if form == "generalized":
        return safe_divide(xp, _product(hull) - union, _product(hull))
    offset = first.centre - second.centre
    distance = safe_divide(xp, xp.sum(offset * offset, axis=-1), xp.sum(hull * hull, axis=-1))
    if form == "distance":
        return distance
    mismatch = ((_aspect(xp, first) - _aspect(xp, second)) * (2 / math.pi)) ** 2
    # No gradient flows through the trade-off weight, as in the paper's code and in torchvision.
    return distance + ops.detach(safe_divide(xp, mismatch, 1 - iou + mismatch)) * mismatch


def _aspect(xp: Any, boxes: Boxes) -> Array:
    """The angle of the diagonal. A box of size zero counts as a square, with zero gradient."""
    size = xp.where(xp.all(boxes.size == 0, axis=-1, keepdims=True), 1.0, boxes.size)
    return xp.atan2(size[..., 0], size[..., 1])


def _product(sides: Array) -> Array:
    return sides[..., 0] * sides[..., 1]


def _coordinates(ops: Kernels, name: str, boxes: Array) -> Array:
    if boxes.ndim == 0 or boxes.shape[-1] != 4:
        raise InputError(
            f"{name} has shape {tuple(boxes.shape)}, but its last axis must hold a box's 4 numbers"
        )
    return as_float(ops, boxes)
