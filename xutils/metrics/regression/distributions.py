"""Scores of predicted distributions: CRPS, and the KL and Jensen-Shannon divergences."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from xutils._engine import Ambiguity, Batch, SampleMean, built_in, difference, shapes_match
from xutils._util import InputError
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.entropies import relative_entropy
from xutils.metrics._common.float_range import check_weighted, limits_of_weights
from xutils.metrics._common.labels import SUM_TOLERANCE
from xutils.metrics._common.vectors import as_float_rows


class _Distribution(NamedTuple):
    probs: Array
    given_logs: Array = None

    def logs(self, ops: Kernels) -> Array:
        return ops.xp.log(self.probs) if self.given_logs is None else self.given_logs


@built_in("crps")
class CRPS(SampleMean):
    """The continuous ranked probability score of an ensemble forecast.

    `mean_i |x_i - target| - mean_ij |x_i - x_j| / 2` for the ensemble's members `x`, averaged over
    samples. `pred` has the shape `(..., members)` and `target` the shape `(...)`. This is the CRPS
    of the members' empirical distribution, so with one member it is the absolute error.

    Reference: Gneiting and Raftery, "Strictly proper scoring rules, prediction, and estimation",
    2007.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"crps": M.CRPS()})
    >>> evaluator.update([[1.0, 3.0]], [2.0])
    >>> evaluator.compute()
    {'crps': 0.5}
    """

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        ops, xp = batch.ops, batch.xp
        if pred.ndim == 0 or pred.shape[-1] == 0 or not shapes_match(pred.shape[:-1], target.shape):
            raise InputError(
                f"pred has shape {tuple(pred.shape)} and target {tuple(target.shape)}, but pred "
                "must have target's shape plus a last axis of ensemble members: move them there"
            )
        errors = difference(ops, pred, xp.reshape(target, (*pred.shape[:-1], 1)))
        errors, members = xp.sort(errors, axis=-1, stable=False), pred.shape[-1]
        levels = (xp.astype(ops.last_axis_index(errors), errors.dtype) + 0.5) / members
        # CRPS equals twice the members' mean pinball loss, which is O(n log n) and does not cancel.
        scores = 2 * xp.mean(errors * xp.where(errors > 0, 1 - levels, -levels), axis=-1)
        check_weighted(batch, scores)
        return scores

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_weights()


@dataclass(frozen=True)
class _Divergence(SampleMean):
    """Base of the divergences between distributions along the last axis.

    Args:
        from_logits: Whether `pred` holds logits or log-probabilities instead of probabilities.
        log_target: Whether `target` holds logits or log-probabilities instead of probabilities.
    """

    _: KW_ONLY
    from_logits: bool = False
    log_target: bool = False

    higher_is_better = False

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
        predicted = _distribution(batch, "bad_pred", pred, self.from_logits)
        true = _distribution(batch, "bad_target", target, self.log_target)
        return self._divergence(batch.ops, predicted, true)

    def _divergence(self, ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
        raise NotImplementedError


def _distribution(batch: Batch, fault: str, rows: Array, from_logits: bool) -> _Distribution:
    xp, rows = batch.xp, batch.ops.by_column(rows)
    if from_logits:
        return _Distribution(*batch.ops.softmax(rows))
    total = xp.sum(rows, axis=-1)
    is_negative = batch.ops.any_outside(rows, 0, xp.inf)
    batch.reject(fault, is_negative | (xp.abs(total - 1) > SUM_TOLERANCE))
    # Renormalize: the rounding error of bfloat16 rows may exceed a small divergence.
    return _Distribution(rows / total[..., None])


@built_in("kl_divergence")
class KLDivergence(_Divergence):
    """The Kullback-Leibler divergence KL(target || pred), in nats.

    `sum(target * log(target / pred))` along the last axis, averaged over rows. The direction is
    the same as in torch's `KLDivLoss`. The result is infinite if `pred` is 0 where `target` is not.

    Reference: Kullback and Leibler, "On information and sufficiency", 1951.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kl": M.KLDivergence()})
    >>> evaluator.update([[0.5, 0.5]], [[1.0, 0.0]])
    >>> round(evaluator.compute()["kl"], 4)
    0.6931
    """

    result_bounds = NOT_NEGATIVE

    def _divergence(self, ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
        xp, probs = ops.xp, target.probs

        def fast() -> Parts:  # saves a logarithm, but the ratio may overflow
            divergence = relative_entropy(ops, probs, xp.log(probs / pred.probs))
            return divergence, divergence < math.inf

        def exact() -> Array:
            divergence = relative_entropy(ops, probs, target.logs(ops) - pred.logs(ops))
            return xp.where(xp.isnan(pred.probs[..., 0]), math.nan, divergence)

        if self.from_logits or self.log_target:
            return exact()
        return ops.with_fast_path(fast, exact, probs)


@built_in("js_divergence")
class JSDivergence(_Divergence):
    """The Jensen-Shannon divergence in nats, from 0 to log(2).

    `(KL(pred || m) + KL(target || m)) / 2` with `m = (pred + target) / 2`, along the last axis and
    averaged over rows. A row's value is the square of SciPy's `jensenshannon` distance.

    Reference: Lin, "Divergence measures based on the Shannon entropy", 1991.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"js": M.JSDivergence()})
    >>> evaluator.update([[0.0, 1.0]], [[1.0, 0.0]])
    >>> round(evaluator.compute()["js"], 4)
    0.6931
    """

    result_bounds = (0.0, math.log(2))

    def _divergence(self, ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
        xp, sides = ops.xp, (pred.probs, target.probs)
        total = sides[0] + sides[1]  # not halved: half of the smallest float would round to 0
        first, second = (relative_entropy(ops, p, xp.log((p + p) / total)) for p in sides)
        return (first + second) / 2
