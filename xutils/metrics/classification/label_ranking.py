"""How well each sample's true labels rank among its scores. Tied labels get the worst rank."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

from xutils._engine import READ_AS, Ambiguity, Batch, InputSpec, SampleMean, built_in
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.labels import (
    LabelReader,
    bad_labels,
    layout_ambiguity,
    may_be_channels_first,
    to_float,
)


@dataclass(frozen=True)
class _LabelRanking(SampleMean):
    """The base of metrics of scores `(..., C)` and multi-hot labels. Define `_score_rows`.

    Args:
        ignore_index: A value of `target` whose entries are left out, such as the padding label.
        class_axis: The axis of `pred` that has a score for each label. The default is the last
            axis, and it is an error if the shapes would fit another axis as well.
    """

    _: KW_ONLY
    ignore_index: int | None = None
    class_axis: int | None = field(default=None, metadata={READ_AS: -1})

    ranked_inputs = ("pred",)

    def faults(self) -> Mapping[str, str | None]:
        return bad_labels("0 or 1")

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        labels, xp = LabelReader(batch, self.ignore_index, self.class_axis), batch.xp
        if pred.ndim < 2 or labels.classes_last(pred).shape[-1] < 2:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but must have a row for each sample, with a "
                "score for each of two or more labels"
            )
        labels.vote_on_layout(pred, may_be_channels_first(pred))
        labels.mask_classes_last(pred)
        scores = to_float(batch, labels.classes_last(pred))
        target = labels.classes_last(labels.shaped_like(pred, target))
        true = labels.binary_labels(target, is_multilabel=True)
        false, is_nan = ~true, xp.isnan(scores)
        if (known := batch.entry_mask(scores.shape)) is not None:
            true, false, is_nan = true & known, false & known, is_nan & known
        values = self._score_rows(batch.ops, scores, true, false)
        return xp.where(xp.any(is_nan, axis=-1), xp.nan, values)

    def _score_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        """Return each sample's value. A masked label is in neither `true` nor `false`."""
        raise NotImplementedError

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return layout_ambiguity(self.class_axis)

    def _input_spec(self) -> InputSpec:
        return replace(super()._input_spec(), ignored_label=self.ignore_index)


def _count(ops: Kernels, flags: Array, like: Array) -> Array:
    return ops.xp.sum(ops.xp.astype(flags, like.dtype), axis=-1)


@built_in("coverage_error")
class CoverageError(_LabelRanking):
    """How many of a sample's top scores it takes to cover all its true labels, on average.

    `coverage = count(score >= lowest score of a true label)`

    `pred` is scores `(..., C)`, and `target` is multi-hot. A sample without true labels scores 0.

    Reference: Tsoumakas, Katakis and Vlahavas, "Mining Multi-label Data", 2010. It equals
    scikit-learn's `coverage_error`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"coverage": M.CoverageError()})
    >>> evaluator.update([[0.9, 0.6, 0.3]], [[1, 0, 1]])
    >>> evaluator.compute()
    {'coverage': 3.0}
    """

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def _score_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        xp = ops.xp
        lowest = xp.min(xp.where(true, scores, xp.inf), axis=-1, keepdims=True)
        covering = _count(ops, true | (false & (scores >= lowest)), scores)
        return xp.where(xp.any(true, axis=-1), covering, 0.0)


@built_in("label_ranking_average_precision")
class LabelRankingAveragePrecision(_LabelRanking):
    """The mean precision at the ranks of a sample's true labels, averaged over the samples.

    `LRAP = mean(true labels scored >= s / all labels scored >= s)` over the true labels' scores `s`

    `pred` is scores `(..., C)`, and `target` is multi-hot. A sample without true labels scores 1.

    Reference: Tsoumakas, Katakis and Vlahavas, "Mining Multi-label Data", 2010. It equals
    scikit-learn's `label_ranking_average_precision_score`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"lrap": M.LabelRankingAveragePrecision()})
    >>> evaluator.update([[0.9, 0.6, 0.3]], [[1, 0, 1]])
    >>> round(evaluator.compute()["lrap"], 4)
    0.8333
    """

    higher_is_better = True
    is_fraction = True

    def _score_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        xp, positives = ops.xp, _count(ops, true, scores)
        right, wrong = (ops.count_at_or_above(scores, flags) for flags in (true, false))
        total = xp.sum(xp.where(true, safe_divide(xp, right, right + wrong), 0.0), axis=-1)
        return xp.where(positives == 0, 1.0, safe_divide(xp, total, positives))


@built_in("label_ranking_loss")
class LabelRankingLoss(_LabelRanking):
    """The fraction of a sample's (true, false) label pairs that are misordered, on average.

    `loss = count(false score >= true score) / (true labels * false labels)`

    `pred` is scores `(..., C)`, and `target` is multi-hot. A sample without such pairs scores 0.

    Reference: Tsoumakas, Katakis and Vlahavas, "Mining Multi-label Data", 2010. It equals
    scikit-learn's `label_ranking_loss`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ranking": M.LabelRankingLoss()})
    >>> evaluator.update([[0.9, 0.6, 0.3]], [[1, 0, 1]])
    >>> evaluator.compute()
    {'ranking': 0.5}
    """

    higher_is_better = False
    is_fraction = True

    def _score_rows(self, ops: Kernels, scores: Array, true: Array, false: Array) -> Array:
        xp = ops.xp
        wrong = xp.sum(xp.where(true, ops.count_at_or_above(scores, false), 0.0), axis=-1)
        return safe_divide(xp, wrong, _count(ops, true, scores) * _count(ops, false, scores))
