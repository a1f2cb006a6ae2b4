"""The best threshold for a purpose, and what it achieves. A score at or above it is positive."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from xutils._engine import built_in
from xutils._util import InputError, number_within, one_of, positive_number, tree_map
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import FRACTION, MIN_TAIL_SAMPLES, ResultBounds
from xutils.metrics._common.class_names import by_name, check_as_keys
from xutils.metrics._common.division import safe_divide
from xutils.metrics.classification._curve_points import Curve
from xutils.metrics.classification._threshold_metric import ThresholdMetric


@dataclass(frozen=True)
class _OfCurve(ThresholdMetric):
    """A number from the whole curve: of a binary problem, or of each class against the rest."""

    _: KW_ONLY
    num_classes: int | None = None

    _needs_negatives: ClassVar[bool] = True

    def check_options(self) -> None:
        super().check_options()
        check_as_keys(self.names or ())

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        xp = ops.xp

        def of_class(curve: Curve) -> Any:
            is_defined = curve.true[-1] > 0  # which it is not after a NaN score
            if self._needs_negatives:
                is_defined = is_defined & (curve.negatives[0] > 0)
            if self._is_strict:
                in_tail = self._in_tail(xp, curve)[0] / _mean_weight(xp, totals)
                is_defined = is_defined & (in_tail > MIN_TAIL_SAMPLES - 1e-3)
            return tree_map(lambda x: xp.where(is_defined, x, xp.nan), self._of_curve(ops, curve))

        each = [of_class(curve) for curve in self._curves(ops, totals)]
        if self.num_classes is None:
            return each[0]
        return by_name(tree_map(lambda *rows: xp.stack(rows), *each), self.names)

    def _of_curve(self, ops: Kernels, curve: Curve) -> Any:
        raise NotImplementedError

    def _in_tail(self, xp: Any, curve: Curve) -> Array:
        """For the strict form: the weight of the rare errors that decide the result."""
        raise NotImplementedError


def _mean_weight(xp: Any, totals: Mapping[str, Any]) -> Any:
    if "samples" not in totals:
        return 1.0
    weights = totals["samples"]["weight"]
    return xp.sum(weights) / xp.sum(xp.astype(weights != 0, weights.dtype))


@dataclass(frozen=True)
class _Point(_OfCurve):
    """A point on the curve.

    Args:
        details: Gives a dict that adds the `threshold`, at or above which a score is positive.
    """

    _: KW_ONLY
    details: bool = False

    _name: ClassVar[str]

    result_is_smooth = False

    def check_options(self) -> None:
        super().check_options()
        one_of("details", self.details, (False, True))

    @property
    def result_bounds(self) -> ResultBounds:
        return {self._name: FRACTION} if self.details else FRACTION

    def _of_curve(self, ops: Kernels, curve: Curve) -> Any:
        value, place = self._point(ops, curve)
        if not self.details:
            return value
        return {self._name: value, "threshold": ops.pick(curve.levels, place)}

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        """The value, and its place on the curve."""
        raise NotImplementedError


@built_in("eer")
@dataclass(frozen=True)
class EER(_Point):
    """The equal error rate: where the ROC curve, with straight lines, has as many of both errors.

    Its threshold is the highest at which the rate of false alarms reaches that of misses.

    >>> metric = EER(details=True)
    >>> state = metric.update(metric.init(), [0.9, 0.7, 0.6, 0.1], [1, 0, 1, 0])
    >>> {key: float(value) for key, value in metric.compute(state).items()}
    {'eer': 0.5, 'threshold': 0.7}
    """

    _name = "eer"

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        xp, alarms = ops.xp, curve.false_positive_rate()
        excess = alarms - curve.miss_rate()
        after = xp.argmax(xp.astype(_reaches(xp, excess + 1, 1), xp.int32))
        places = xp.stack([xp.clip(after - 1, min=0), after])
        (start, end), (below, above) = (xp.unstack(xp.take(x, places)) for x in (alarms, excess))
        return start + (end - start) * safe_divide(xp, -below, above - below), after


@built_in("min_dcf")
@dataclass(frozen=True)
class MinDCF(_Point):
    """The lowest detection cost of any threshold, over that of accepting all or none, as NIST's.

    Args:
        p_target: The prior probability of a positive.
        miss_cost: The cost of a missed positive.
        false_alarm_cost: The cost of an accepted negative.
    """

    p_target: float = 0.01
    _: KW_ONLY
    miss_cost: float = 1.0
    false_alarm_cost: float = 1.0

    _name = "min_dcf"
    _is_strict = False

    def check_options(self) -> None:
        super().check_options()
        for name in ("p_target", "miss_cost", "false_alarm_cost"):
            positive_number(name, getattr(self, name))
        if self.p_target >= 1:
            raise InputError(f"p_target must lie between 0 and 1, got {self.p_target!r}")

    @property
    def _costs(self) -> tuple[float, float]:
        return self.miss_cost * self.p_target, self.false_alarm_cost * (1 - self.p_target)

    def _in_tail(self, xp: Any, curve: Curve) -> Array:
        """At the best threshold, errors of the dearer kind make about a tenth of the worst cost."""
        miss, alarm = self._costs
        return xp.minimum(curve.positives / miss, curve.negatives / alarm) * min(miss, alarm) / 10

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        miss, alarm = self._costs
        costs = (miss * curve.miss_rate() + alarm * curve.false_positive_rate()) / min(miss, alarm)
        return ops.xp.min(costs), ops.xp.argmin(costs)


@dataclass(frozen=True)
class _Constrained(_Point):
    """The most of one rate where another reaches the option of its name."""

    _constraint: ClassVar[str]
    _is_strict = False

    def check_options(self) -> None:
        super().check_options()
        positive_number(self._constraint, getattr(self, self._constraint))
        number_within(self._constraint, getattr(self, self._constraint), 0, 1)

    def _in_tail(self, xp: Any, curve: Curve) -> Array:
        size = curve.negatives if self._constraint == "specificity" else curve.positives
        return size * (1 - getattr(self, self._constraint))

    def _point(self, ops: Kernels, curve: Curve) -> tuple[Array, Array]:
        xp = ops.xp
        own, other = (_rate(xp, curve, name) for name in (self._name, self._constraint))
        own = xp.where(_reaches(xp, other, getattr(self, self._constraint)), own, -1.0)
        best = xp.max(own)
        return best, xp.argmax(xp.where(_reaches(xp, own, best), other, -1.0))


def _rate(xp: Any, curve: Curve, name: str) -> Array:
    if name == "precision":
        return curve.precision(xp)
    return 1 - curve.false_positive_rate() if name == "specificity" else curve.recall()


def _reaches(xp: Any, rates: Array, least: Any) -> Array:
    """But for rounding, which must not make 1 - 7 / 100 fall short of 0.93."""
    return rates >= least - 2 * xp.finfo(rates.dtype).eps


@built_in("recall_at_precision")
@dataclass(frozen=True)
class RecallAtPrecision(_Constrained):
    """The highest recall of any threshold that is precise enough; 0, at infinity, if none is.

    Args:
        precision: The least that is allowed.
    """

    precision: float

    _name, _constraint, _needs_negatives = "recall", "precision", False


@built_in("precision_at_recall")
@dataclass(frozen=True)
class PrecisionAtRecall(_Constrained):
    """The highest precision of any threshold that finds enough of the positives.

    Args:
        recall: The least that is allowed.
    """

    recall: float

    _name, _constraint, _needs_negatives = "precision", "recall", False


@built_in("sensitivity_at_specificity")
@dataclass(frozen=True)
class SensitivityAtSpecificity(_Constrained):
    """The highest true positive rate of any threshold that rejects enough of the negatives.

    Args:
        specificity: The least that is allowed: one minus the false positive rate.
    """

    specificity: float

    _name, _constraint = "sensitivity", "specificity"


@built_in("specificity_at_sensitivity")
@dataclass(frozen=True)
class SpecificityAtSensitivity(_Constrained):
    """The highest true negative rate of any threshold that finds enough of the positives.

    Args:
        sensitivity: The least that is allowed.
    """

    sensitivity: float

    _name, _constraint = "specificity", "sensitivity"


@built_in("log_auc")
@dataclass(frozen=True)
class LogAUC(_OfCurve):
    """The mean height of the ROC curve over a logarithmic axis of false positive rates.

    Args:
        fpr_range: The (low, high) of those rates.
    """

    fpr_range: tuple[float, float] = (0.001, 0.1)

    result_bounds = FRACTION

    def check_options(self) -> None:
        super().check_options()
        ends = self.fpr_range
        if not (isinstance(ends, tuple) and len(ends) == 2 and 0 < ends[0] < ends[1] <= 1):
            raise InputError(f"fpr_range must be (low, high), above 0 and up to 1, got {ends!r}")

    def _of_curve(self, ops: Kernels, curve: Curve) -> Array:
        xp, x, y = ops.xp, curve.false_positive_rate(), curve.recall()
        within = xp.clip(x, *map(float, self.fpr_range))
        start, end = within[:-1], within[1:]
        height = y[:-1] + (y[1:] - y[:-1]) * safe_divide(
            xp, (start + end) / 2 - x[:-1], x[1:] - x[:-1]
        )
        widths = xp.log1p((end - start) / start)
        return xp.sum(widths * height) / xp.sum(widths)
