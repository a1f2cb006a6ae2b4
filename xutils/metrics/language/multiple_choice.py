"""The accuracy of choosing the answer that a language model finds most likely."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xutils._engine import (
    Ambiguity,
    Batch,
    InputSpec,
    SampleMean,
    Table,
    as_float,
    built_in,
    cast_votes,
    in_one_dtype,
    values_and_mask,
)
from xutils.backend import Array, Kernels
from xutils.metrics._common.labels import LabelReader
from xutils.metrics.language._inputs import table_and_mask, with_shape

_LENGTHS, _SIGNS, _ZEROS = "votes_lengths", "votes_signs", "votes_zeros"


@built_in("multiple_choice")
class MultipleChoice(SampleMean):
    """The fraction of questions whose true choice has the highest log-likelihood.

    `accuracy = mean(argmax(pred) == target)`, `normalized = mean(argmax(pred / lengths) == target)`

    `pred` has each choice's summed log-likelihood: a list for each question, or a table
    `(questions, choices)` with a `mask` of that shape. A table padded with 0 but given no mask
    raises an error. `target` is the index of the true choice.

    The result has `normalized` only if you pass `lengths=` to `update`, laid out like `pred`.
    `Interval`, `PerSample` and a compiled `compute` cannot tell that `lengths` is absent, and list
    an empty `normalized`. Use `.on(lengths=None)` to drop that key.

    On a tie the lower index wins. A question counts as wrong if it has a NaN, or if its true choice
    is at -inf. A question without choices, or with a target beyond its choices, raises an error. To
    leave a question out, give it a weight of 0, or use a mask with one entry per question.

    Reference: lm-evaluation-harness's `acc`, and with lengths in characters, its `acc_norm`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"quiz": M.MultipleChoice()})
    >>> evaluator.update([[-4.0, -6.0], [-9.0, -2.0, -7.0]], [1, 1], lengths=[[2, 6], [3, 3, 3]])
    >>> evaluator.compute()
    {'quiz/accuracy': 0.5, 'quiz/normalized': 1.0}
    """

    higher_is_better = True
    is_fraction = True

    def result_keys(self) -> tuple[str, ...]:
        is_dropped = dict(self._sources).get("lengths", "lengths") is None
        return ("accuracy",) if is_dropped else ("accuracy", "normalized")

    def faults(self) -> Mapping[str, str | None]:
        return {
            "no_choices": "questions have no choice: give each its log-likelihoods, or to leave a "
            "question out, give it a weight of 0",
            "bad_labels": "questions have a target that is not the index of one of their choices: "
            "count the choices from 0",
            "bad_lengths": "questions lack a positive length for each choice: check lengths",
        }

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        mixed = "some questions came with lengths= and some without: pass it in every batch"
        positive = (
            "no value of pred is negative, so they are not log-likelihoods: negate losses, and "
            "take the logarithm of probabilities"
        )
        padded = (
            "some rows of pred end in 0, which as padding would beat every choice: pass a mask of "
            "the real choices, or a list for each question"
        )
        return {
            _LENGTHS: Ambiguity(mixed, only_if_mixed=True),
            _SIGNS: Ambiguity(positive),
            _ZEROS: Ambiguity(padded),
        }

    def _input_spec(self) -> InputSpec:
        spec = super()._input_spec()
        return replace(spec, forms={"pred": "array or rows", "lengths": "array or rows"})

    def per_sample(
        self, batch: Batch, pred: Table, target: Array, lengths: Table = None
    ) -> dict[str, Array]:
        ops, xp = batch.ops, batch.xp
        has_entry_mask = any([math.prod(x.shape[1:]) != 1 for x in batch.weighting.masks])  # noqa: C419
        scores, is_choice = table_and_mask(batch, "pred", pred, "questions, choices")
        scores, (questions, width) = as_float(ops, scores), scores.shape
        target = with_shape(batch, "target", target, (questions,), "an index for each question")
        true = LabelReader(batch, None, -1).indices(target, width)
        batch.reject("no_choices", ~xp.any(is_choice, axis=-1))
        batch.reject("bad_labels", ~xp.any(is_choice & _is_at(ops, true, scores), axis=-1))
        _vote_on_signs(batch, scores, is_choice)
        if not has_entry_mask and values_and_mask(pred)[1] is None:
            _vote_on_zeros(batch, scores)
        cast_votes(batch, _LENGTHS, *((questions, 0) if lengths is None else (0, questions)))

        each = {"accuracy": scores}
        if lengths is not None:
            sizes = _checked_lengths(batch, lengths, is_choice)
            scores, sizes = in_one_dtype(ops, scores, sizes)
            # A compiler must not compare a rounded quotient with an unrounded one.
            each["normalized"] = ops.materialize(scores / sizes)
        return {
            key: ops.label_rank(xp.where(is_choice, own, -math.inf), true) == 0
            for key, own in each.items()
        }

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        result, without_lengths = super().result(ops, totals), totals[_LENGTHS][0]
        # A compiled `compute` cannot see whether lengths were passed.
        if ops.is_traced(without_lengths) or without_lengths == 0:
            return result
        return {"accuracy": result["accuracy"]}


def _is_at(ops: Kernels, index: Array, table: Array) -> Array:
    return ops.last_axis_index(table) == index[:, None]


def _vote_on_signs(batch: Batch, scores: Array, is_choice: Array) -> None:
    kept, _ = batch.weighting.over(tuple(scores.shape))
    kept = is_choice if kept is None else kept & is_choice
    cast_votes(
        batch, _SIGNS, *[batch.ops.count_true(kept & own, 2) for own in (scores > 0, scores < 0)]
    )


def _vote_on_zeros(batch: Batch, scores: Array) -> None:
    """A model that is certain gives 0 to a choice at any place, but padding only ends a row."""
    xp, kept = batch.xp, batch.weighting.over(tuple(scores.shape))[0]
    is_zero = scores == 0 if kept is None else kept & (scores == 0)
    is_last = is_zero[:, -1] & xp.any(scores != 0, axis=-1)
    is_inner = xp.any(is_zero[:, :-1] & (scores[:, 1:] != 0), axis=-1)
    cast_votes(batch, _ZEROS, *[batch.ops.count_true(own, 1) for own in (is_last, is_inner)])


def _checked_lengths(batch: Batch, lengths: Table, is_choice: Array) -> Array:
    """Return the lengths as floats, with 1 where there is no valid one."""
    xp, (sizes, is_given) = batch.xp, values_and_mask(lengths)
    sizes = with_shape(batch, "lengths", sizes, is_choice.shape, "a length for each choice")
    sizes = batch.ops.floating(sizes)
    is_valid = (sizes > 0) & (sizes < math.inf)
    is_bad = is_choice & ~is_valid
    if is_given is not None:
        is_bad = is_bad | (is_given != is_choice)
    batch.reject("bad_lengths", xp.any(is_bad, axis=-1))
    return xp.where(is_valid, sizes, 1.0)
