"""The best threshold for a goal, and what it achieves. A score at or above it is positive."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from xutils._engine import built_in
from xutils._util import Direction, InputError, check_positive, check_range, tree_map
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import FRACTION, MIN_TAIL_SAMPLES, ResultBounds
from xutils.metrics._common.class_names import by_name, check_as_keys
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification._curve_points import Curve
from xutils.metrics.classification._threshold_metric import ThresholdMetric


@dataclass(frozen=True)
class _OperatingPoint(ThresholdMetric):
    """The base of metrics that choose one point on each class's curve. Define `_point`.

    Args:
        num_classes: The number of classes or labels, each of which gets its own result against the
            rest. Without it, the problem is binary. A class without positives is NaN, and so is a
            class without negatives if the metric depends on the false positive rate.
        details: Whether to return a dict with the value and its `threshold`. A score at or above
            the threshold is positive.
    """

    _: KW_ONLY
    num_classes: int | None = None
    details: bool = False

    result_is_smooth = False
    _name: ClassVar[str]
    _needs_negatives: ClassVar[bool] = True
    _is_error: ClassVar[bool] = False

    def check_options(self) -> None:
        super().check_options()
        check_as_keys(self.names or ())

    @property
    def higher_is_better(self) -> Direction:
        return {self._name: not self._is_error} if self.details else not self._is_error

    @property
    def result_bounds(self) -> ResultBounds:
        return {self._name: FRACTION} if self.details else FRACTION

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp = ops.xp

        def class_result(curve: Curve) -> Any:
            is_defined = _is_defined(curve, self._needs_negatives)
            if self._is_strict:
                in_tail = self._tail_size(xp, curve)[0] / _mean_weight(xp, totals)
                is_defined = is_defined & (in_tail > MIN_TAIL_SAMPLES - 1e-3)
            value, index = self._point(ops, curve)
            if self.details:
                value = {
                    self._name: value,
                    "threshold": ops.take_last_axis(curve.thresholds, index),
                }
            return tree_map(lambda x: xp.where(is_defined, x, xp.nan), value)

        return _stack_classes(xp, self, [class_result(c) for c in self._curves(ops, totals)])

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        """Return the metric's value, and the index of its point on the curve."""
        raise NotImplementedError

    def _tail_size(self, xp: Any, curve: Curve) -> Array:
        """Return the expected weight of the rare errors that decide the result.

        The strict form, which `Bootstrap` uses, is NaN if there are too few such errors.
        """
        raise NotImplementedError


def _is_defined(curve: Curve, needs_negatives: bool) -> Array:
    has_positives = curve.tp[-1] > 0  # also false after a NaN score
    return has_positives & (curve.negatives[0] > 0) if needs_negatives else has_positives


def _stack_classes(xp: Any, metric: ThresholdMetric, results: list[Any]) -> Any:
    if metric.num_classes is None:
        return results[0]
    return by_name(tree_map(lambda *rows: xp.stack(rows), *results), metric.names)


def _mean_weight(xp: Any, totals: Mapping[str, Any]) -> Any:
    if "samples" not in totals:
        return 1.0
    weights = totals["samples"]["weight"]
    return xp.sum(weights) / xp.sum(xp.astype(weights != 0, weights.dtype))


@built_in("eer")
class EER(_OperatingPoint):
    """The equal error rate, at which false alarms and misses are equally frequent.

    `EER = FPR` at the point where `FPR = 1 - TPR`, on the linearly interpolated ROC curve

    The reported threshold is the highest at which the false alarm rate reaches the miss rate.

    Reference: the root of `FPR + TPR - 1` on scikit-learn's `roc_curve`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"eer": M.EER(details=True)})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> evaluator.compute()
    {'eer/eer': 0.5, 'eer/threshold': 0.7}
    """

    _name = "eer"
    _is_error = True

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        xp, alarms = ops.xp, curve.false_positive_rate()
        excess = alarms - curve.miss_rate()
        after = xp.argmax(xp.astype(_reaches(xp, excess + 1, 1), xp.int32))
        places = xp.stack([xp.clip(after - 1, min=0), after])
        (start, end), (below, above) = (xp.unstack(xp.take(x, places)) for x in (alarms, excess))
        return start + (end - start) * safe_divide(xp, -below, above - below), after


@built_in("min_dcf")
class MinDCF(_OperatingPoint):
    """The minimum normalized detection cost over all thresholds.

        cost = miss_cost * p_target * FNR + false_alarm_cost * (1 - p_target) * FPR
        minDCF = min(cost) / min(miss_cost * p_target, false_alarm_cost * (1 - p_target))

    The divisor is the cost of accepting or rejecting every sample, whichever is cheaper.

    Reference: the detection cost function of the NIST Speaker Recognition Evaluations.

    Args:
        p_target: The prior probability of a positive.
        miss_cost: The cost of a missed positive.
        false_alarm_cost: The cost of an accepted negative.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"dcf": M.MinDCF(p_target=0.5)})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> evaluator.compute()
    {'dcf': 0.5}
    """

    p_target: float = 0.01
    _: KW_ONLY
    miss_cost: float = 1.0
    false_alarm_cost: float = 1.0

    _name = "min_dcf"
    _is_error = True
    _is_strict = False

    def check_options(self) -> None:
        super().check_options()
        for name in ("p_target", "miss_cost", "false_alarm_cost"):
            check_positive(name, getattr(self, name))
        if self.p_target >= 1:
            raise InputError(f"p_target must lie between 0 and 1, got {self.p_target!r}")

    @property
    def _costs(self) -> tuple[float, float]:
        return self.miss_cost * self.p_target, self.false_alarm_cost * (1 - self.p_target)

    def _tail_size(self, xp: Any, curve: Curve) -> Array:
        """Assume that the costlier kind of error makes a normalized cost of about 0.1."""
        miss, alarm = self._costs
        return xp.minimum(curve.positives / miss, curve.negatives / alarm) * min(miss, alarm) / 10

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        miss, alarm = self._costs
        costs = (miss * curve.miss_rate() + alarm * curve.false_positive_rate()) / min(miss, alarm)
        return ops.xp.min(costs), ops.xp.argmin(costs)


class _ConstrainedRate(_OperatingPoint):
    """The base of metrics that maximize the rate `_name` while another rate meets a minimum.

    `_constraint` names both that other rate and the option that holds its minimum.
    """

    _constraint: ClassVar[str]
    _is_strict = False

    def check_options(self) -> None:
        super().check_options()
        check_positive(self._constraint, getattr(self, self._constraint))
        check_range(self._constraint, getattr(self, self._constraint), 0, 1)

    def _tail_size(self, xp: Any, curve: Curve) -> Array:
        size = curve.negatives if self._constraint == "specificity" else curve.positives
        return size * (1 - getattr(self, self._constraint))

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        xp = ops.xp
        rate, constrained = (_rate(xp, curve, name) for name in (self._name, self._constraint))
        rate = xp.where(_reaches(xp, constrained, getattr(self, self._constraint)), rate, -1.0)
        best = xp.max(rate)
        return best, xp.argmax(xp.where(_reaches(xp, rate, best), constrained, -1.0))


def _rate(xp: Any, curve: Curve, name: str) -> Array:
    if name == "precision":
        return curve.precision(xp)
    return 1 - curve.false_positive_rate() if name == "specificity" else curve.recall()


def _reaches(xp: Any, rates: Array, least: Any) -> Array:
    """Test `rates >= least` up to rounding, so that 1 - 7 / 100 does not fall short of 0.93."""
    return rates >= least - 2 * xp.finfo(rates.dtype).eps


@built_in("recall_at_precision")
class RecallAtPrecision(_ConstrainedRate):
    """The highest recall at any threshold whose precision is high enough.

    `max(TP / (TP + FN))` over the thresholds at which `TP / (TP + FP) >= precision`

    If no threshold is precise enough, the result is 0, at an infinite threshold.

    Among thresholds with the same recall, the most precise is reported.

    Reference: torchmetrics' `BinaryRecallAtFixedPrecision`.

    Args:
        precision: The minimum precision.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"recall": M.RecallAtPrecision(0.9)})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> evaluator.compute()
    {'recall': 0.5}
    """

    precision: float

    _name, _constraint, _needs_negatives = "recall", "precision", False


@built_in("precision_at_recall")
class PrecisionAtRecall(_ConstrainedRate):
    """The highest precision at any threshold whose recall is high enough.

    `max(TP / (TP + FP))` over the thresholds at which `TP / (TP + FN) >= recall`

    Among thresholds with the same precision, the one with the highest recall is reported.

    Reference: torchmetrics' `BinaryPrecisionAtFixedRecall`.

    Args:
        recall: The minimum recall.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"precision": M.PrecisionAtRecall(0.9)})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> round(evaluator.compute()["precision"], 4)
    0.6667
    """

    recall: float

    _name, _constraint, _needs_negatives = "precision", "recall", False


@built_in("sensitivity_at_specificity")
class SensitivityAtSpecificity(_ConstrainedRate):
    """The highest true positive rate at any threshold whose specificity is high enough.

    `max(TP / (TP + FN))` over the thresholds at which `TN / (TN + FP) >= specificity`

    Among thresholds with the same sensitivity, the most specific is reported. If no threshold is
    specific enough, the result is 0, at an infinite threshold.

    Reference: torchmetrics' `BinarySensitivityAtSpecificity`.

    Args:
        specificity: The minimum specificity, which is one minus the false positive rate.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"sensitivity": M.SensitivityAtSpecificity(0.9)})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> evaluator.compute()
    {'sensitivity': 0.5}
    """

    specificity: float

    _name, _constraint = "sensitivity", "specificity"


@built_in("specificity_at_sensitivity")
class SpecificityAtSensitivity(_ConstrainedRate):
    """The highest true negative rate at any threshold whose sensitivity is high enough.

    `max(TN / (TN + FP))` over the thresholds at which `TP / (TP + FN) >= sensitivity`

    Among thresholds with the same specificity, the most sensitive is reported.

    Reference: torchmetrics' `BinarySpecificityAtSensitivity`, which reports the highest such
    threshold.

    Args:
        sensitivity: The minimum sensitivity, or true positive rate.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"specificity": M.SpecificityAtSensitivity(0.9)})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> evaluator.compute()
    {'specificity': 0.5}
    """

    sensitivity: float

    _name, _constraint = "specificity", "sensitivity"


@built_in("log_auc")
class LogAUC(ThresholdMetric):
    """The area under the ROC curve, over a logarithmic axis of false positive rates.

    `LogAUC = integral(TPR d log(FPR)) / log(high / low)`, from `FPR = low` to `FPR = high`

    The logarithm stresses the low false positive rates that matter in screening.

    Reference: Mysinger and Shoichet, "Rapid Context-Dependent Ligand Desolvation in Molecular
    Docking", 2010.

    Args:
        fpr_range: The (low, high) range of false positive rates.
        num_classes: The number of classes or labels, each of which gets its own result against the
            rest. Without it, the problem is binary.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"log_auc": M.LogAUC()})
    >>> evaluator.update([0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> round(evaluator.compute()["log_auc"], 4)
    0.5
    """

    fpr_range: tuple[float, float] = (0.001, 0.1)
    num_classes: int | None = field(default=None, kw_only=True)

    higher_is_better = True
    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        check_as_keys(self.names or ())
        ends = self.fpr_range
        if not (isinstance(ends, tuple) and len(ends) == 2 and 0 < ends[0] < ends[1] <= 1):
            raise InputError(f"fpr_range must be (low, high), above 0 and up to 1, got {ends!r}")

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        areas = [self._area(ops.xp, curve) for curve in self._curves(ops, totals)]
        return _stack_classes(ops.xp, self, areas)

    def _area(self, xp: Any, curve: Curve) -> Array:
        x, y = curve.false_positive_rate(), curve.recall()
        within = xp.clip(x, *map(float, self.fpr_range))
        start, end = within[:-1], within[1:]
        midpoint = safe_divide(xp, (start + end) / 2 - x[:-1], x[1:] - x[:-1])
        heights, widths = y[:-1] + (y[1:] - y[:-1]) * midpoint, xp.log1p((end - start) / start)
        area = xp.sum(widths * heights) / xp.sum(widths)
        return xp.where(_is_defined(curve, needs_negatives=True), area, xp.nan)
