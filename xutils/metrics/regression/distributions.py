"""Scores of predicted distributions, which lie along the last axis."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from xutils._engine import Ambiguity, Batch, SampleMean, built_in, difference, shapes_match
from xutils._util import InputError, one_of
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.entropies import relative_entropy
from xutils.metrics._common.float_range import check_weighted, limits_of_weights
from xutils.metrics._common.labels import SUM_TOLERANCE
from xutils.metrics._common.vectors import as_float_rows


class _Distribution(NamedTuple):
    chances: Array
    given_logs: Array = None

    def logs(self, ops: Kernels) -> Array:
        return ops.xp.log(self.chances) if self.given_logs is None else self.given_logs


@built_in("crps")
@dataclass(frozen=True)
class CRPS(SampleMean):
    """The continuous ranked probability score of an ensemble `(..., members)` for `target` `(...)`.

    It is that of the members' own distribution, so for one member the absolute error.
    """

    batch_ndim = 2
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        ops, xp = batch.ops, batch.xp
        if pred.ndim == 0 or pred.shape[-1] == 0 or not shapes_match(pred.shape[:-1], target.shape):
            raise InputError(
                f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, but pred "
                "must have one more, last axis of the ensemble's members: move that there"
            )
        errors = difference(ops, pred, xp.reshape(target, (*pred.shape[:-1], 1)))
        errors, members = xp.sort(errors, axis=-1, stable=False), pred.shape[-1]
        levels = (xp.astype(ops.last_axis_index(errors), errors.dtype) + 0.5) / members
        # Twice the mean pinball loss of the members as quantiles: n log n, and nothing cancels.
        scores = 2 * xp.mean(errors * xp.where(errors > 0, 1 - levels, -levels), axis=-1)
        check_weighted(batch, scores)
        return scores

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()


@dataclass(frozen=True)
class _Divergence(SampleMean):
    """A divergence of rows of probabilities.

    Args:
        from_logits: Whether `pred` is logits or log-probabilities in place of probabilities.
        log_target: The same for `target`.
    """

    _: KW_ONLY
    from_logits: bool = False
    log_target: bool = False

    batch_ndim = 2

    def check_options(self) -> None:
        for name in ("from_logits", "log_target"):
            one_of(name, getattr(self, name), (False, True))

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "rows of {} are not probabilities that sum to 1 along the last axis: divide them by "
            "their sum, or for logits and log-probabilities pass {}=True"
        )
        return {
            "bad_pred": message.format("pred", "from_logits"),
            "bad_target": message.format("target", "log_target"),
        }

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        pred, target = as_float_rows(batch.ops, pred, target)
        if pred.shape[-1] < 2:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but a distribution along its last axis needs "
                "two or more entries: give a single probability p as (1 - p, p)"
            )
        return self._between(
            batch.ops,
            _distribution(batch, "bad_pred", pred, self.from_logits),
            _distribution(batch, "bad_target", target, self.log_target),
        )

    def _between(self, ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
        raise NotImplementedError


def _distribution(batch: Batch, fault: str, rows: Array, are_logits: bool) -> _Distribution:
    xp, rows = batch.xp, batch.ops.by_column(rows)
    if are_logits:
        return _Distribution(*batch.ops.softmax(rows))
    total = xp.sum(rows, axis=-1)
    batch.reject(
        fault, batch.ops.any_outside(rows, 0, xp.inf) | (xp.abs(total - 1) > SUM_TOLERANCE)
    )
    # Rounding to bfloat16 may outweigh a small divergence.
    return _Distribution(rows / total[..., None])


@built_in("kl_divergence")
@dataclass(frozen=True)
class KLDivergence(_Divergence):
    """KL(target || pred) in nats, the direction of torch's `KLDivLoss`, as a mean over rows.

    It is infinite if `pred` rules out what `target` does not.
    """

    result_bounds = NOT_NEGATIVE

    def _between(self, ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
        xp, chances = ops.xp, target.chances

        def fast() -> Parts:  # one logarithm, of a ratio that may overflow
            divergence = relative_entropy(ops, chances, xp.log(chances / pred.chances))
            return divergence, divergence < math.inf

        def exact() -> Array:
            divergence = relative_entropy(ops, chances, target.logs(ops) - pred.logs(ops))
            return xp.where(xp.isnan(pred.chances[..., 0]), math.nan, divergence)

        if self.from_logits or self.log_target:
            return exact()
        return ops.with_fast_path(fast, exact, chances)


@built_in("js_divergence")
@dataclass(frozen=True)
class JSDivergence(_Divergence):
    """The Jensen-Shannon divergence in nats, from 0 to log 2: the square of SciPy's distance."""

    result_bounds = (0.0, math.log(2))

    def _between(self, ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
        xp, sides = ops.xp, (pred.chances, target.chances)
        both = sides[0] + sides[1]  # not halved, as half the least float would be 0
        first, second = (relative_entropy(ops, own, xp.log((own + own) / both)) for own in sides)
        return (first + second) / 2
