"""The similarity of two texts by the embeddings of their tokens."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY

from xutils._engine import Batch, SampleMean, built_in, in_one_dtype
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import CORRELATION
from xutils.metrics.language._inputs import with_shape


@built_in("bert_score")
class BERTScore(SampleMean):
    """The mean `precision`, `recall` and `f1` of matching each token to its most similar one.

    `precision = mean_i max_j cos(pred_i, target_j)`, `recall = mean_j max_i cos(pred_i, target_j)`,
    and `f1` is their harmonic mean for each pair of texts.

    `pred` and `target` are your network's token embeddings, `(texts, tokens, features)`. Pass the
    tokenizer's attention masks to `update` as `pred_mask=` and `target_mask=`. The optional
    `pred_weights=` and `target_weights=` weight the tokens in the means, for example by their
    inverse document frequency. A pair scores 0 if either text is empty, or has no weight.

    Reference: Zhang et al., "BERTScore: Evaluating Text Generation with BERT", 2020. It equals the
    `bert-score` package on the same embeddings.

    Args:
        special_tokens: Whether each text's first and last unmasked tokens are markers such as [CLS]
            and [SEP]. As in `bert-score`, other tokens may match them, but they have no weight
            unless you pass weights.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"bert": M.BERTScore(special_tokens=False)})
    >>> pred, target = [[[1.0, 0.0]]], [[[2.0, 0.0], [0.0, 3.0]]]
    >>> evaluator.update(pred, target, pred_mask=[[1]], target_mask=[[1, 1]])
    >>> {key: round(value, 4) for key, value in evaluator.compute().items()}
    {'bert/precision': 1.0, 'bert/recall': 0.5, 'bert/f1': 0.6667}
    """

    _: KW_ONLY
    special_tokens: bool = True

    higher_is_better = True
    result_bounds = CORRELATION

    def result_keys(self) -> tuple[str, ...]:
        return "precision", "recall", "f1"

    def faults(self) -> Mapping[str, str | None]:
        return {
            "bad_masks": "texts have a pred_mask or target_mask that is neither 0 nor 1: pass the "
            "tokenizer's attention mask",
            "bad_token_weights": "texts have pred_weights or target_weights that are negative, "
            "infinite or NaN: pass finite weights of at least 0",
        }

    def per_sample(
        self,
        batch: Batch,
        pred: Array,
        target: Array,
        pred_mask: Array,
        target_mask: Array,
        pred_weights: Array = None,
        target_weights: Array = None,
    ) -> dict[str, Array]:
        ops, xp = batch.ops, batch.xp
        pred, target = _embeddings(batch, pred, target)
        if (pred_weights is None) != (target_weights is None):
            raise InputError(
                "got the token weights of one side: pass pred_weights and target_weights"
            )
        in_pred, pred_weights = self._tokens(batch, "pred", pred, pred_mask, pred_weights)
        in_target, target_weights = self._tokens(
            batch, "target", target, target_mask, target_weights
        )
        # The embeddings of one reference differ in their last digits from batch to batch.
        batch.fingerprint = xp.sum(xp.astype(in_target, xp.float32), axis=-1)

        is_pair = in_pred[:, :, None] & in_target[:, None, :]
        cosines = xp.where(is_pair, _cosines(ops, pred, target), -1.0)
        precision, has_pred = _weighted_mean(ops, ops.max_or_nan(cosines, 2), pred_weights)
        recall, has_target = _weighted_mean(ops, ops.max_or_nan(cosines, 1), target_weights)
        precision, recall = [xp.where(has_pred & has_target, x, 0.0) for x in (precision, recall)]
        # Numbers of opposite signs have no harmonic mean.
        product = xp.clip(precision * recall, min=0.0)
        f1 = 2 * product / xp.where(product == 0, 1.0, precision + recall)
        return {"precision": precision, "recall": recall, "f1": f1}

    def _tokens(
        self, batch: Batch, side: str, embeddings: Array, mask: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Return flags of one side's real tokens, and the weights, which are 0 for padding."""
        ops, xp, shape = batch.ops, batch.xp, embeddings.shape[:2]
        mask = ops.floating(with_shape(batch, f"{side}_mask", mask, shape, "a flag for each token"))
        is_token = mask == 1
        batch.reject("bad_masks", xp.any(~is_token & (mask != 0), axis=-1))
        if weights is not None:
            weights = with_shape(batch, f"{side}_weights", weights, shape, "one for each token")
            weights = xp.where(is_token, xp.astype(weights, embeddings.dtype), 0.0)
            is_valid = (weights >= 0) & (weights < math.inf)
            batch.reject("bad_token_weights", ~xp.all(is_valid, axis=-1))
            return is_token, weights
        weights = xp.astype(is_token, embeddings.dtype)
        if self.special_tokens:
            place = xp.cumulative_sum(weights, axis=-1)
            weights = xp.where((place == 1) | (place == place[:, -1:]), 0.0, weights)
        return is_token, weights


def _embeddings(batch: Batch, pred: Array, target: Array) -> tuple[Array, Array]:
    """Check the shapes, and convert both sides to floats of one dtype."""
    ops, own = batch.ops, tuple(target.shape)
    if target.ndim > 3 and pred.ndim == 3:  # it may have further axes of length 1
        tokens = math.prod(own[1:]) // max(pred.shape[2], 1)
        shape = (pred.shape[0], tokens, pred.shape[2])
        target = with_shape(batch, "target", target, shape, "three axes")
    if pred.ndim != 3 or target.ndim != 3 or 0 in (*pred.shape[1:], target.shape[1]):
        cure = "each must be (texts, tokens, features) with at least one token, padding included"
    elif pred.shape[0] != target.shape[0] or pred.shape[2] != target.shape[2]:
        cure = "they must have equally many texts and features"
    else:
        return in_one_dtype(ops, ops.floating(pred), ops.floating(target))
    raise InputError(f"pred has shape {tuple(pred.shape)} and target {own}, but {cure}")


def _cosines(ops: Kernels, pred: Array, target: Array) -> Array:
    """The cosine of each pair of tokens. Scaling the products spares a copy of the embeddings."""
    xp = ops.xp
    norms = [ops.row_norms(side) for side in (pred, target)]
    rows, columns = [1 / xp.where(norm == 0, 1.0, norm) for norm in norms]
    products = ops.weighted_sums(pred, xp.matrix_transpose(target))
    products *= rows[:, :, None]
    products *= columns[:, None, :]
    return products


def _weighted_mean(ops: Kernels, cosines: Array, weights: Array) -> tuple[Array, Array]:
    """Return each text's mean, and whether the text has any weight."""
    xp = ops.xp
    total = xp.sum(weights, axis=-1)
    mean = xp.sum(cosines * weights, axis=-1) / xp.where(total == 0, 1.0, total)
    return xp.clip(mean, -1.0, 1.0), total != 0
