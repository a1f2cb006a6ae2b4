"""The loss of a support vector machine."""

from dataclasses import KW_ONLY, dataclass

from xutils._engine import Batch, SampleMean, built_in
from xutils._util import one_of
from xutils.backend import Array
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.labels import widened
from xutils.metrics.classification._named import Named


@built_in("hinge_loss")
@dataclass(frozen=True)
class HingeLoss(Named, SampleMean):
    """How far the margin falls short of 1, as in scikit-learn.

    Of scores `(..., C)` the margin is the label's lead over the best other class. Of one score a
    sample it is that score, negated where the label is 0.

    Args:
        squared: Whether to square each sample's loss.
    """

    _: KW_ONLY
    squared: bool = False

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        one_of("squared", self.squared, (False, True))

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        ops, xp, labels = batch.ops, batch.xp, self._labels(batch)
        if labels.has_one_score(pred):
            score, truth = labels.score_and_flag(pred, target)
            margin = xp.where(truth, score, -score)
        else:
            scores, true = labels.scores_and_indices(pred, target)
            scores = widened(batch, scores)
            others = xp.where(true[..., None] == ops.last_axis_index(scores), -xp.inf, scores)
            margin = ops.pick(scores, true) - ops.largest(others, axis=-1)
        loss = xp.clip(1 - margin, min=0.0)
        return loss * loss if self.squared else loss
