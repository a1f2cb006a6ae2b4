"""The perplexity of a language model."""

from typing import Any

from xutils._engine import built_in
from xutils.backend import Array
from xutils.metrics._common.bounds import AT_LEAST_ONE
from xutils.metrics.classification import LogLossMetric


@built_in("perplexity")
class Perplexity(LogLossMetric):
    """The exponential of the mean cross-entropy of all unmasked tokens.

    `perplexity = exp(mean(-log p[target]))`, with `p = softmax(pred)`

    Logits and labels must already be aligned: this metric does not shift them.

    Reference: Jelinek et al., "Perplexity: a measure of the difficulty of speech recognition
    tasks", 1977.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"perplexity": M.Perplexity()})
    >>> evaluator.update([[0.0, 0.0, 0.0, 0.0]], [2])
    >>> round(evaluator.compute()["perplexity"], 4)
    4.0
    """

    result_bounds = AT_LEAST_ONE

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return xp.exp(mean)
