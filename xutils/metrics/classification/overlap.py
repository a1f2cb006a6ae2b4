"""The overlap of predicted and true label maps, for segmentation. A case is one image or volume."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import Batch, SampleMean, Weighted, built_in
from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.class_names import by_name
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.labels import LabelReader
from xutils.metrics.classification._base import checked_class_subset
from xutils.metrics.classification._confusion_metric import AveragedScore, ConfusionMetric
from xutils.metrics.classification._stat_scores import ConfusionCounter, StatScores, f_score


@dataclass(frozen=True)
class _Overlap(AveragedScore, SampleMean):
    """A score of all pixels together, or with `per_case` the mean of the cases' scores.

    Args:
        per_case: Whether to score each case separately and average the scores, which `PerSample`
            and `Interval` require. A case is an entry of the first axis, so give a single image a
            batch axis. A case's score is the `average` over its classes. A case with no class to
            score is left out of the mean, and is NaN in `PerSample`. `average=None` gives each
            class's mean over the cases. Masks and weights with an entry per pixel apply within
            their case.
        absent: With `per_case`, how to score a class that a case's target lacks. Under "nnunet" the
            class scores 0 if it is predicted, and is otherwise left out. Under "brats" it scores 0
            if it is predicted, and otherwise 1. Under "monai" it is always left out.
    """

    _: KW_ONLY
    per_case: bool = False
    absent: str = "nnunet"

    result_bounds = SampleMean.result_bounds  # type: ignore[assignment]
    is_fraction = True
    _inputs_named_by = "measure"  # a user's subclass overrides `measure`, not `per_sample`

    def check_options(self) -> None:
        super().check_options()
        check_choice("absent", self.absent, ("nnunet", "brats", "monai"))
        if self.absent != "nnunet" and not self.per_case:
            raise InputError("absent applies only to per-case scores: pass per_case=True too")

    @property
    def per_sample_hint(self) -> str | None:
        if not self.per_case:
            return "pass per_case=True; for an interval of the pooled score, use Bootstrap"
        cure = "for class k alone, pass classes=(k,) in place of average=None"
        return cure if self._lists_classes else None

    def fields(self) -> Mapping[str, kinds.Kind]:
        if not self.per_case:
            return super().fields()
        listed = self._counter().size if self.classes is None else len(self.classes)
        return {"mean": kinds.Mean((listed,) if self._lists_classes else ())}

    def measure(self, batch: Batch, pred: Array, target: Array) -> Mapping[str, Any]:
        if not self.per_case:
            return super().measure(batch, pred, target)
        return {"mean": self.per_sample(batch, pred, target)}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        if not self.per_case:
            return super().result(ops, totals)
        return by_name(self.from_mean(ops.xp, totals["mean"]), self._result_names)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Weighted:
        counts, weights = _count_per_case(self._counter(), self._label_reader(batch), pred, target)
        xp, stats = batch.xp, self._stats_to_score(batch.ops, counts)
        scores, defined = self._score(xp, stats), self._defined(stats)
        if self.absent == "monai":
            defined = stats.tp + stats.fn > 0
        elif self.absent == "brats":
            scores = xp.where(defined, scores, 1.0)
            defined = stats.tp + stats.fp + stats.fn + stats.tn > 0  # all but an ignored class
        scores = self._averaged(xp, stats, scores, defined)
        return Weighted(scores, weights, ~xp.isnan(scores))


def _count_per_case(
    counter: ConfusionCounter, labels: LabelReader, pred: Array, target: Array
) -> tuple[dict[str, Array], Array]:
    """Return the count fields with a leading axis of cases, and the weight of each case."""
    batch, ops, xp = labels.batch, labels.ops, labels.xp
    cells = counter.measure(labels, pred, target)
    like = cells["true" if counter.threshold is None else "matrix"]
    if like.ndim < 2 + (counter.threshold is not None and counter.num_classes is not None):
        raise InputError(
            f"scores each case along the first axis, but a target of shape {tuple(target.shape)} "
            "has one pixel per case: keep the images apart, and give a single image a batch axis"
        )
    cases, (_, weights) = like.shape[0], batch.weighting.over(like.shape)
    # One weight per case applies to the case's score. Finer weights apply to its pixels.
    weighs_cases = weights is not None and math.prod(weights.shape[1:]) == 1
    by_case = Batch(ops, batch.weighting.masks, None if weighs_cases else weights)
    by_case.weighting.group = ops.arange(cases, like)
    counts = {}
    for name, kind in counter.fields().items():
        grouped = kinds.Counts(kind.shape, groups=cases)
        counts[name] = grouped.read(ops, grouped.delta(by_case, cells[name]))

    tp, fp, fn, tn = counter.stat_scores(ops, counts)
    has_pixels = xp.any(tp + fp + fn + tn > 0, axis=-1)
    if not weighs_cases:
        return counts, xp.astype(has_pixels, tp.dtype)
    weights = xp.astype(xp.reshape(weights, weights.shape[:1]), tp.dtype)
    return counts, xp.where(has_pixels, weights, 0.0)


@built_in("iou")
class IoU(_Overlap):
    """The intersection over union, or Jaccard index, of label maps of any rank.

    `IoU = TP / (TP + FP + FN)`

    The pixels of all cases are counted together, unless `per_case` is true. A class that is
    neither present nor predicted is NaN, and is left out of the average.

    The first axis of a map is always read as the batch, so add one to a single one-hot mask.

    Reference: Jaccard, "The Distribution of the Flora in the Alpine Zone", 1912.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"iou": M.IoU(threshold=0.5)})
    >>> evaluator.update([[1, 1], [1, 0]], [[1, 1], [0, 1]])
    >>> evaluator.compute()
    {'iou': 0.5}
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return safe_divide(xp, stats.tp, stats.tp + stats.fp + stats.fn)


@built_in("dice")
class Dice(_Overlap):
    """The Dice coefficient, or F1 score, of label maps of any rank.

    `Dice = 2 TP / (2 TP + FP + FN)`

    The pixels of all cases are counted together, unless `per_case` is true. A class that is
    neither present nor predicted is NaN, and is left out of the average.

    The first axis of a map is always read as the batch, so add one to a single one-hot mask.

    Reference: Dice, "Measures of the Amount of Ecologic Association Between Species", 1945.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"dice": M.Dice(threshold=0.5, per_case=True)})
    >>> evaluator.update([[1, 1, 1], [0, 0, 1]], [[1, 1, 1], [1, 0, 0]])
    >>> evaluator.compute()
    {'dice': 0.5}
    """

    def _score(self, xp: Any, stats: StatScores) -> Array:
        return f_score(xp, stats, beta=1)


@built_in("generalized_dice")
class GeneralizedDice(SampleMean, ConfusionMetric):
    """The mean over cases of a Dice score that gives small classes more weight.

    `2 sum(w TP) / sum(w (2 TP + FP + FN))` over the classes, with `w = 1 / (TP + FN)^2`

    A class that a case's target lacks gets the weight of the smallest class that it has. A case
    with nothing to find and nothing predicted scores 1.

    Reference: Sudre et al., "Generalised Dice overlap as a deep learning loss function for highly
    unbalanced segmentations", 2017. It equals MONAI's `compute_generalized_dice` with
    `sum_over_classes=True`.

    Args:
        classes: The classes to sum over; by default all. Pixels of other classes still count.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"dice": M.GeneralizedDice(2)})
    >>> evaluator.update([[0, 1, 1]], [[0, 0, 1]])
    >>> round(evaluator.compute()["dice"], 4)
    0.6667
    """

    classes: tuple[int | str, ...] | None = field(default=None, kw_only=True)

    higher_is_better = True
    is_fraction = True

    def check_options(self) -> None:
        super().check_options()
        classes = checked_class_subset(self.classes, self.num_classes, self.names)
        object.__setattr__(self, "classes", classes)

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Weighted:
        counts, weights = _count_per_case(self._counter(), self._label_reader(batch), pred, target)
        xp, stats = batch.xp, self._stat_scores(batch.ops, counts, self.classes)
        volume = stats.tp + stats.fn
        smallest = xp.min(xp.where(volume > 0, volume, xp.inf), axis=-1, keepdims=True)
        factors = xp.where(volume > 0, safe_divide(xp, smallest, volume), 1.0) ** 2
        pooled = StatScores(*[xp.sum(factors * count, axis=-1) for count in stats])
        scores = xp.where(pooled.tp + pooled.fp + pooled.fn > 0, f_score(xp, pooled, beta=1), 1.0)
        return Weighted(scores, weights, ~xp.isnan(scores))
