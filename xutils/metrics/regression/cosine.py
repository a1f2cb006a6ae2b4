"""Cosine similarity."""

from xutils._engine import Batch, SampleMean, as_arrays, built_in, metric_function
from xutils.backend import Array, Kernels, Parts
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics._common.vectors import (
    as_float_rows,
    refuse_single_entries,
    scale_invariant_score,
)


@metric_function
def cosine_similarity(pred: Array, target: Array) -> Array:
    """The cosine of the angle between each pair of vectors.

    `sum(pred * target) / (norm(pred) * norm(target))`, along the last axis.

    The function is differentiable.

    Reference: the diagonal of scikit-learn's `metrics.pairwise.cosine_similarity`.

    Args:
        pred: Vectors along the last axis.
        target: Vectors of the same shape.

    Returns:
        A value for each pair, which is 0 if either vector is zero.

    >>> from xutils import metrics as M
    >>> M.cosine_similarity([[3.0, 4.0], [0.0, 2.0]], [[1.0, 0.0], [1.0, 0.0]]).round(4).tolist()
    [0.6, 0.0]
    """
    ops, (pred, target) = as_arrays(pred=pred, target=target)
    return _cosines(ops, pred, target)


@built_in("cosine_similarity")
class CosineSimilarity(SampleMean):
    """The mean cosine similarity of pairs of vectors.

    `mean(sum(pred * target) / (norm(pred) * norm(target)))`, with the vectors along the last axis.
    A pair scores 0 if either vector is zero.

    Reference: the diagonal of scikit-learn's `metrics.pairwise.cosine_similarity`, averaged.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"cosine": M.CosineSimilarity()})
    >>> evaluator.update([[3.0, 4.0], [0.0, 2.0]], [[1.0, 0.0], [1.0, 0.0]])
    >>> round(evaluator.compute()["cosine"], 4)
    0.3
    """

    higher_is_better = True
    result_bounds = CORRELATION

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Array:
        return _cosines(batch.ops, pred, target)

    def _is_one_sample(self, ndim: int) -> bool:
        return ndim == 1


def _cosines(ops: Kernels, pred: Array, target: Array) -> Array:
    pred, target = as_float_rows(ops, pred, target)
    refuse_single_entries(pred, "vector")
    return scale_invariant_score(ops, _cosine_and_squared_norms, pred, target, each_by_itself=True)


def _cosine_and_squared_norms(ops: Kernels, pred: Array, target: Array) -> Parts:
    xp, squares = ops.xp, [ops.squared_distance(pred), ops.squared_distance(target)]
    first, second = (xp.sqrt(xp.where(square == 0, 1.0, square)) for square in squares)
    return xp.sum(pred * target, axis=-1) / (first * second), *squares
