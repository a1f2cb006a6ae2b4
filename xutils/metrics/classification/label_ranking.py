"""How well each sample's true labels rank among its scores. As in scikit-learn, a tie loses."""

from dataclasses import dataclass

from xutils._engine import Batch, SampleMean, built_in
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.labels import LabelMetric, may_be_channels_first, widened


@dataclass(frozen=True)
class _LabelRanking(LabelMetric, SampleMean):
    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        labels, xp = self._labels(batch), batch.xp
        if pred.ndim < 2 or labels.classes_last(pred).shape[-1] < 2:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but must have a row for each sample, with a "
                "score for each of two or more labels"
            )
        labels.vote_on_layout(pred, may_be_channels_first(pred))
        labels.mask_classes_last(pred)
        scores = widened(batch, labels.classes_last(pred))
        true = labels.flags(labels.classes_last(labels.beside(pred, target)), is_multilabel=True)
        false, is_nan = ~true, xp.isnan(scores)
        if (known := batch.entry_mask(scores.shape)) is not None:
            true, false, is_nan = true & known, false & known, is_nan & known
        values = self._of_rows(batch.ops, scores, true, false)
        return xp.where(xp.any(is_nan, axis=-1), xp.nan, values)

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        return ("pred",)

    def _of_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        """A label that is masked is neither `true` nor `false`."""
        raise NotImplementedError


def _count(ops: Kernels, flags: Array, like: Array) -> Array:
    return ops.xp.sum(ops.xp.astype(flags, like.dtype), axis=-1)


@built_in("coverage_error")
@dataclass(frozen=True)
class CoverageError(_LabelRanking):
    """How many of the highest scores `(..., C)` it takes to cover a sample's multi-hot labels."""

    result_bounds = NOT_NEGATIVE

    def _of_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        xp = ops.xp
        lowest = xp.min(xp.where(true, scores, xp.inf), axis=-1, keepdims=True)
        covering = _count(ops, true | (false & (scores >= lowest)), scores)
        return xp.where(xp.any(true, axis=-1), covering, 0.0)


@built_in("label_ranking_average_precision")
@dataclass(frozen=True)
class LabelRankingAveragePrecision(_LabelRanking):
    """The mean precision at each of a sample's true labels; 1 if it has none."""

    is_fraction = True

    def _of_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        xp, positives = ops.xp, _count(ops, true, scores)
        right, wrong = (ops.count_reaching(scores, flags) for flags in (true, false))
        total = xp.sum(xp.where(true, safe_divide(xp, right, right + wrong), 0.0), axis=-1)
        return xp.where(positives == 0, 1.0, safe_divide(xp, total, positives))


@built_in("label_ranking_loss")
@dataclass(frozen=True)
class LabelRankingLoss(_LabelRanking):
    """The share of pairs of a true and a false label that are out of order; 0 of no pairs."""

    is_fraction = True

    def _of_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        xp = ops.xp
        wrong = xp.sum(xp.where(true, ops.count_reaching(scores, false), 0.0), axis=-1)
        return safe_divide(xp, wrong, _count(ops, true, scores) * _count(ops, false, scores))
