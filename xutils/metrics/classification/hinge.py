"""The loss of a support vector machine."""

from dataclasses import field

from xutils._engine import Batch, SampleMean, built_in
from xutils.backend import Array
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.labels import to_float
from xutils.metrics.classification._base import ClassificationMetric


@built_in("hinge_loss")
class HingeLoss(ClassificationMetric, SampleMean):
    """The mean amount by which the margin falls short of 1.

    `loss = mean(max(0, 1 - margin))`

    For scores `(..., C)`, the margin is the true class's score minus the best other score. For one
    score per sample, the margin is that score, negated where the label is 0.

    Reference: Crammer and Singer, "On the Algorithmic Implementation of Multiclass Kernel-based
    Vector Machines", 2001. It equals scikit-learn's `hinge_loss`.

    Args:
        squared: Whether to square each sample's loss.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"hinge": M.HingeLoss()})
    >>> evaluator.update([2.0, 0.5], [1, 0])
    >>> evaluator.compute()
    {'hinge': 0.75}
    """

    squared: bool = field(default=False, kw_only=True)

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        ops, xp, labels = batch.ops, batch.xp, self._label_reader(batch)
        if labels.has_one_score(pred):
            score, truth = labels.score_and_label(pred, target)
            margin = xp.where(truth, score, -score)
        else:
            scores, true = labels.scores_and_indices(pred, target)
            scores = to_float(batch, scores)
            others = xp.where(true[..., None] == ops.last_axis_index(scores), -xp.inf, scores)
            margin = ops.take_last_axis(scores, true) - ops.max_or_nan(others, axis=-1)
        loss = xp.clip(1 - margin, min=0.0)
        return loss * loss if self.squared else loss
