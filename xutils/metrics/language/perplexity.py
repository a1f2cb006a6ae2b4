"""How well a language model predicts a text: per token, and per byte."""

import math
from collections.abc import Mapping
from typing import Any

from xutils._engine import Ambiguity, Batch, Table, as_float, built_in, cast_votes, shapes_match
from xutils._util import InputError
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import AT_LEAST_ONE, NOT_NEGATIVE
from xutils.metrics.classification import LikelihoodMetric, LogLossMetric
from xutils.metrics.language._inputs import with_shape

_FIRST_TOKENS = "votes_first_tokens"
_ID_BITS = 24  # enough for any vocabulary


@built_in("perplexity")
class Perplexity(LogLossMetric):
    """The exponential of the mean cross-entropy of all unmasked tokens.

    `perplexity = exp(mean(-log p[target]))`, with `p = softmax(pred)`

    For a causal language model's logits and its own input as labels, pass `shift=True`. In
    `evaluate`, a batch that has an `attention_mask` then needs a `mask` or `ignore_index`, so that
    its padding is not scored. Left padding is valid only if the labels of the padding and of each
    text's first token are set to `ignore_index`.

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
    _is_exponential = True
    _is_of_tokens = True

    def from_mean(self, xp: Any, mean: Array) -> Array:
        return xp.exp(mean)


@built_in("bits_per_byte")
class BitsPerByte(LikelihoodMetric):
    """The bits that a language model needs for a byte of text, which compare across tokenizers.

    `bits per byte = sum(-log2 p[target]) / sum(num_bytes)`

    The inputs are the same as for `Perplexity`. In addition, pass `num_bytes=` to `update`: for
    each row, the UTF-8 length of the text that its scored tokens spell. Leave out the bytes of a
    prompt or of an overlap between windows that is not scored. Alternatively, give `num_bytes` per
    token, in the shape of the labels, and only the bytes of scored tokens count.

    With `shift=True` no first token is scored, so start each row with the tokenizer's start token.
    If `num_bytes` is given per row, rows that start with different tokens raise an error.

    Reference: Gao et al., "The Pile: An 800GB Dataset of Diverse Text for Language Modeling", 2020.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"bpb": M.BitsPerByte()})
    >>> evaluator.update([[[0.0] * 4] * 3], [[2, 0, 1]], num_bytes=[12])
    >>> round(evaluator.compute()["bpb"], 4)
    0.5
    """

    result_bounds = NOT_NEGATIVE
    _is_of_tokens = True

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"nats": kinds.Sum(), "bytes": kinds.Sum()}

    def faults(self) -> Mapping[str, str | None]:
        message = "values of num_bytes are negative, infinite or NaN: pass len(text.encode())"
        return {**super().faults(), "bad_bytes": message}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        message = (
            "the rows start with different tokens, which shift=True does not score although "
            "num_bytes may include them: start each row with the tokenizer's start token, or give "
            "num_bytes for each token, or mask the first tokens and subtract their bytes"
        )
        differing = Ambiguity(message, shape=(_ID_BITS,), only_if_mixed=True)
        return {**super()._ambiguities(), **({_FIRST_TOKENS: differing} if self.shift else {})}

    def measure(
        self, batch: Batch, pred: Table, num_bytes: Array, target: Array = None
    ) -> Mapping[str, Array]:
        xp, masks = batch.xp, [*batch.weighting.masks]
        nats, sizes = self._log_losses(batch, pred, target), as_float(batch.ops, num_bytes)
        shape = tuple(nats.shape)
        is_by_token = len(shape) < 2 or shapes_match(sizes.shape, shape)
        meaning = "the shape of the labels, or a number for each row"
        sizes = with_shape(batch, "num_bytes", sizes, shape if is_by_token else shape[:-1], meaning)
        if not is_by_token:
            if self.shift and 0 not in shape:
                self._vote_on_first_tokens(batch, xp.reshape(target, shape), masks)
            nats = _sum_by_row(batch, nats)
        batch.reject("bad_bytes", ~((sizes >= 0) & (sizes < math.inf)))
        # Models with different tokenizers have different targets, but the same bytes.
        kept, _ = batch.weighting.over(tuple(sizes.shape))
        counted = sizes if kept is None else xp.where(kept, sizes, 0.0)
        batch.fingerprint = xp.sum(counted, axis=tuple(range(1, counted.ndim)))
        return {"nats": nats, "bytes": sizes}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        return totals["nats"] / totals["bytes"] / math.log(2)

    def _vote_on_first_tokens(self, batch: Batch, labels: Array, masks: list[Array]) -> None:
        """Count each bit of the unmasked first tokens. They differ if a bit takes both values."""
        ops, xp, weighting, shape = batch.ops, batch.xp, batch.weighting, tuple(labels.shape)
        first = xp.astype(labels[..., :1], ops.index_dtype(labels))
        votes = weighting.any_within(shape[:-1], labels)[..., None]
        if masks:
            votes = votes & weighting.all_of(masks, shape)[..., :1]
        if (ignored := self._label_reader(batch).ignore_index) is not None:
            votes = votes & (first != ignored)
        places = xp.reshape(ops.arange(_ID_BITS, first), (*[1] * (first.ndim - 1), _ID_BITS))
        is_set = (first >> places) & 1 == 1
        counts = [ops.count_true(votes & own, first.ndim - 1) for own in (is_set, ~is_set)]
        cast_votes(batch, _FIRST_TOKENS, *counts)


def _sum_by_row(batch: Batch, nats: Array) -> Array:
    """Sum the unmasked tokens of each row, and mask the rows that have none."""
    weighting, shape = batch.weighting, tuple(nats.shape)
    for name, own in (("weights", weighting.weights), ("group", weighting.group)):
        if own is not None and weighting.aligned(name, own, shape).shape[-1] > 1:
            raise InputError(f"{name} has an entry for each token, so num_bytes needs one too")
    kept = batch.entry_mask(shape)
    return batch.xp.sum(nats if kept is None else batch.xp.where(kept, nats, 0.0), axis=-1)
