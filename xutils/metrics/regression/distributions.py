"""Scores of predicted distributions: CRPS, and the KL and Jensen-Shannon divergences."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from xutils._engine import (
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    as_floats,
    built_in,
    difference,
    paired,
    same_shape,
    shapes_match,
)
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.entropies import relative_entropy
from xutils.metrics._common.float_range import check_weighted, limits_of_weights
from xutils.metrics._common.labels import SUM_TOLERANCE
from xutils.metrics._common.next_tokens import shift_ambiguities, with_next_labels, with_shift

_VOCABULARY = 2**12  # rows of this many entries are too long for a bootstrap to hash
_NOT_SMALL = 2.0**-7  # above this, the plain sum's rounding error of 1e-7 is negligible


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


_Formula = Callable[[Kernels, _Distribution, _Distribution], Array]


@dataclass(frozen=True)
class _Divergence(SampleMean):
    """Base of the divergences between distributions along the last axis.

    Args:
        from_logits: Whether `pred` holds logits or log-probabilities instead of probabilities.
        log_target: Whether `target` holds logits or log-probabilities instead of probabilities.
        ignore_index: A row is left out if its entry in the keyword argument `labels` equals this
            value.
        shift: Whether each position predicts the next token, as in a causal language model. Then
            `labels`, masks, weights and groups describe that next token, so the positions that
            count are those that `Perplexity(shift=True)` scores.
    """

    _: KW_ONLY
    from_logits: bool = False
    log_target: bool = False
    ignore_index: int | None = None
    shift: bool = False

    higher_is_better = False

    def check_options(self) -> None:
        if self.ignore_index is not None:
            check_integer("ignore_index", self.ignore_index, least=-(2**31))

    def faults(self) -> Mapping[str, str | None]:
        message = (
            "rows of {} are not probabilities that sum to 1 along the last axis: divide them by "
            "their sum, or for logits and log-probabilities pass {}=True"
        )
        return {
            "bad_pred": message.format("pred", "from_logits"),
            "bad_target": message.format("target", "log_target"),
        }

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return shift_ambiguities(self.shift)

    def _required_inputs(self) -> dict[str, bool]:
        """Without `ignore_index` nothing reads `labels`, so passing them is an error."""
        required = super()._required_inputs()
        return {k: v for k, v in required.items() if k != "labels" or self.ignore_index is not None}

    def _input_spec(self) -> InputSpec:
        return with_shift(super()._input_spec(), self.shift, self.ignore_index)

    def per_sample(self, batch: Batch, pred: Array, target: Array, labels: Array = None) -> Array:
        ops, xp = batch.ops, batch.xp
        pred, target = _checked_rows(ops, pred, target)
        shape = tuple(pred.shape[:-1])
        if self.ignore_index is not None:
            if labels is None or not shapes_match(labels.shape, shape):
                raise InputError(
                    f"ignore_index needs the extra labels, of shape {shape}, since target holds "
                    'distributions: pass labels=, or name its source with .on(labels="key")'
                )
            labels = ops.floating(xp.reshape(labels, shape))
            batch.skip(is_ignored := labels == self.ignore_index)
            batch.fingerprint = xp.where(is_ignored, 0.0, labels)
        elif pred.ndim > 1 and pred.shape[-1] >= _VOCABULARY:
            batch.fingerprint = target[..., 0]

        def of_positions(_: Array = None) -> Array:
            options = self._formula(), self.from_logits, self.log_target
            values, *are_bad = ops.map_score_pairs(_of_rows, pred, target, *options)
            for fault, is_bad in zip(("bad_pred", "bad_target"), are_bad, strict=True):
                if is_bad is not None:
                    batch.reject(fault, is_bad)
            return values

        if not self.shift:
            return of_positions()
        if labels is None:  # no label is a token, so none looks like padding
            labels = xp.full(shape, -1.0, dtype=xp.float32, device=ops.device(pred))
        return with_next_labels(batch, shape, labels, self.ignore_index, of_positions)

    def _formula(self) -> _Formula:
        raise NotImplementedError


def _checked_rows(ops: Kernels, pred: Array, target: Array) -> Parts:
    """Give both sides one shape. They keep their dtypes: a float32 copy may take gigabytes."""
    if min(pred.ndim, target.ndim) > 1:  # (N, 1) with (N,) could be one row or N rows
        pred, target = paired(ops, pred, target)
    same_shape(pred, target)
    if pred.ndim == 0 or pred.shape[-1] < 2:
        raise InputError(
            f"pred has shape {tuple(pred.shape)}, but a distribution along its last axis needs "
            "two or more entries: give a single probability p as (1 - p, p)"
        )
    return pred, target


def _of_rows(
    ops: Kernels, pred: Array, target: Array, formula: _Formula, from_logits: bool, log_target: bool
) -> Parts:
    """Return each row's divergence, and for each side, flags of the invalid rows or None."""
    pred, target = as_floats(ops, pred, target, 1)
    predicted, is_bad_pred = _distribution(ops, pred, from_logits)
    true, is_bad_target = _distribution(ops, target, log_target)
    return formula(ops, predicted, true), is_bad_pred, is_bad_target


def _distribution(ops: Kernels, rows: Array, from_logits: bool) -> tuple[_Distribution, Array]:
    xp, rows = ops.xp, ops.by_column(rows)
    if from_logits:
        return _Distribution(*ops.softmax(rows)), None
    total = xp.sum(rows, axis=-1)
    is_bad = ops.any_outside(rows, 0, xp.inf) | (xp.abs(total - 1) > SUM_TOLERANCE)
    # Renormalize: the rounding error of bfloat16 rows may exceed a small divergence.
    return _Distribution(rows / total[..., None]), is_bad


@built_in("kl_divergence")
class KLDivergence(_Divergence):
    """The Kullback-Leibler divergence KL(target || pred), in nats.

    `sum(target * log(target / pred))` along the last axis, averaged over rows. The direction is
    the same as in torch's `KLDivLoss`. The result is infinite if `pred` is 0 where `target` is not.

    A row of probabilities must sum to 1 within 0.02, and is then divided by its sum.

    Reference: Kullback and Leibler, "On information and sufficiency", 1951.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kl": M.KLDivergence()})
    >>> evaluator.update([[0.5, 0.5]], [[1.0, 0.0]])
    >>> round(evaluator.compute()["kl"], 4)
    0.6931
    """

    result_bounds = NOT_NEGATIVE

    def _formula(self) -> _Formula:
        return _kullback_leibler


def _kullback_leibler(ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
    xp, p, q = ops.xp, target.probs, pred.probs

    def fast() -> Parts:  # saves a logarithm, but the ratio may overflow
        divergence = relative_entropy(ops, p, xp.log(p / q))
        return divergence, (divergence > _NOT_SMALL) & (divergence < math.inf)

    def exact() -> Array:
        # Each term is p * log(p / q) + (q - p). The q - p sum to 0, but they cancel the first order
        # of each term, and with it the rounding errors that would drown a small divergence.
        log_ratio = xp.where(p == 0, -100.0, target.logs(ops) - pred.logs(ops))
        q_minus_p = xp.where(log_ratio > 0, p, -q) * xp.expm1(-xp.abs(log_ratio))
        return xp.clip(xp.sum(p * log_ratio + q_minus_p, axis=-1), min=0.0)

    if pred.given_logs is not None or target.given_logs is not None:
        return exact()
    return ops.with_fast_path(fast, exact, p)


@built_in("js_divergence")
class JSDivergence(_Divergence):
    """The Jensen-Shannon divergence in nats, from 0 to log(2).

    `(KL(pred || m) + KL(target || m)) / 2` with `m = (pred + target) / 2`, along the last axis and
    averaged over rows. A row's value is the square of SciPy's `jensenshannon` distance.

    A row of probabilities must sum to 1 within 0.02, and is then divided by its sum.

    Reference: Lin, "Divergence measures based on the Shannon entropy", 1991.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"js": M.JSDivergence()})
    >>> evaluator.update([[0.0, 1.0]], [[1.0, 0.0]])
    >>> round(evaluator.compute()["js"], 4)
    0.6931
    """

    result_bounds = (0.0, math.log(2))

    def _formula(self) -> _Formula:
        return _jensen_shannon


def _jensen_shannon(ops: Kernels, pred: _Distribution, target: _Distribution) -> Array:
    xp, p, q = ops.xp, target.probs, pred.probs
    limits = xp.finfo(p.dtype)
    total = xp.clip(p + q, min=float(limits.smallest_normal))

    def from_mixture(own: Array, other: Array) -> Array:
        # own / m is 1 + gap, and log1p keeps the digits of a small gap. The limit keeps it finite.
        gap = xp.clip((own - other) / total, min=float(limits.eps) / 2 - 1)
        return xp.sum(own * xp.log1p(gap), axis=-1)

    # Keep the two sums apart: JAX 0.10 miscompiles one sum of log1p(gap) and log1p(-gap) on a CPU.
    return xp.clip((from_mixture(p, q) + from_mixture(q, p)) / 2, min=0.0)
