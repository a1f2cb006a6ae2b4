"""Ranking metrics: `pred` is scores and `target` relevance, both (queries, candidates).

A mask of that shape hides candidates. By default tied scores give the mean over all their orders,
so the order of the candidates never matters. A candidate is relevant if its relevance is above 0,
and a query with nothing relevant scores 0. A candidate with the score -inf was not retrieved.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple

from xutils._engine import Ambiguity, Batch, InputSpec, SampleMean, built_in
from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels, Parts, with_ndim
from xutils.metrics._common.cutoffs import by_cutoff, cutoff_keys, cutoffs
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.float_range import check_order, limits_of_order
from xutils.metrics._common.vectors import as_float_rows, refuse_single_entries


class Ranked(NamedTuple):
    """The top ranks of each query. A rank's tie group is the candidates with that rank's score."""

    ranks: Array
    """The ranks 1, 2, ..., as floats."""
    ahead: Array
    """For each rank, the number of candidates before its tie group."""
    through: Array
    """For each rank, the number of candidates before or in its tie group."""
    gain_ahead: Array
    """For each rank, the total gain of the candidates before its tie group."""
    tied_gain: Array
    """For each rank, the total gain of its tie group, or 0 past the last retrieved candidate."""
    gains: Array
    """The gain of every candidate, retrieved or not, in input order."""
    present: Array
    """True for each unmasked candidate, or None if no candidate is masked."""

    def expected_gain(self, xp: Any) -> Array:
        return safe_divide(xp, self.tied_gain, self.through - self.ahead)

    def first_hit(self, xp: Any) -> Array:
        """Return the probability that each rank holds the first relevant candidate."""
        # Given no hit so far, the tie group's relevant candidates are all in its remaining ranks.
        hit = xp.clip(safe_divide(xp, self.tied_gain, self.through - self.ranks + 1), max=1.0)
        return hit * xp.cumulative_prod(1 - hit, axis=-1, include_initial=True)[..., :-1]

    def discount(self, xp: Any) -> Array:
        return 1 / xp.log2(self.ranks + 1)

    def sum_to(self, xp: Any, k: int, terms: Array) -> Array:
        return xp.sum(xp.where(self.ranks <= k, terms, 0.0), axis=-1)

    def num_irrelevant(self, xp: Any) -> Array:
        each = 1 - self.gains
        return xp.sum(each if self.present is None else xp.where(self.present, each, 0.0), axis=-1)

    def per_relevant(self, xp: Any, total: Array) -> Array:
        return safe_divide(xp, total, xp.sum(self.gains, axis=-1))


@dataclass(frozen=True)
class QueryMean(SampleMean):
    """Base of the means over queries. A query's score is a normalized sum of a term per rank.

    Args:
        ties: "mean" averages over all orders of tied scores. "trec_eval" compares scores in
            float32, and ranks the later of two tied candidates first. Under `ByQuery`, the later
            candidate is the one whose `document` is greater as text.
        retrieved_above: Only candidates that score above this value are ranked. A score of
            `-math.inf` always marks a candidate that was not retrieved.
    """

    _: KW_ONLY
    ties: str = "mean"
    retrieved_above: float | None = None

    higher_is_better = True
    is_fraction = True
    _is_graded: ClassVar[bool] = False

    def check_options(self) -> None:
        check_choice("ties", self.ties, ("mean", "trec_eval"))
        score = self.retrieved_above
        is_number = isinstance(score, Real) and not isinstance(score, bool) and score < math.inf
        if score is not None and not is_number:
            raise InputError(f"retrieved_above must be a score, such as 0.5, got {score!r}")
        if (top_k := self._top_k()) is not None:
            cutoffs(top_k)

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_relevance": "queries have a negative or NaN relevance: mask those entries"}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_order("scores")

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        return () if self.ties == "trec_eval" else ("pred",)  # trec_eval rounds to float32

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Any:
        ops, xp = batch.ops, batch.xp
        scores, relevance = as_float_rows(ops, pred, target, least_ndim=2)
        refuse_single_entries(scores, "query")
        check_order(batch, pred, scores)
        present = batch.entry_mask(scores.shape)
        batch.reject("bad_relevance", xp.any(_unmasked(present, ~(relevance >= 0)), axis=-1))
        gains = relevance if self._is_graded else xp.astype(relevance > 0, scores.dtype)
        gains = gains if present is None else xp.where(present, gains, 0.0)

        top_k = self._top_k() or scores.shape[-1]
        depth = min(max(cutoffs(top_k)), scores.shape[-1])
        ranked = self._sort(ops, scores, gains, present, depth)
        has_nan = xp.any(_unmasked(present, xp.isnan(scores)), axis=-1)
        terms = self._rank_terms(xp, ranked)

        def at(k: int) -> Array:
            score = self._normalize(xp, ranked, k, ranked.sum_to(xp, k, terms))
            return xp.where(has_nan, xp.nan, score)

        return by_cutoff(top_k, at)

    def result_keys(self) -> tuple[str, ...] | None:
        return cutoff_keys(self._top_k())

    def _input_spec(self) -> InputSpec:
        return dataclasses.replace(super()._input_spec(), targets_may_differ=True)

    def _top_k(self) -> int | tuple[int, ...] | None:
        return None

    def _sort(
        self, ops: Kernels, scores: Array, gains: Array, present: Array, depth: int
    ) -> Ranked:
        xp, (*queries, candidates) = ops.xp, scores.shape
        ranks = with_ndim(xp.astype(ops.arange(depth, scores) + 1, scores.dtype), scores.ndim)
        if 0 in scores.shape:
            empty = gains[..., :depth]
            return Ranked(ranks, empty, empty, empty, empty, gains, present)
        threshold = -math.inf if self.retrieved_above is None else float(self.retrieved_above)
        retrieved = _unmasked(present, scores > threshold)
        found = xp.where(retrieved, gains, 0.0)
        count = _count_in_trec_order if self.ties == "trec_eval" else _count_with_ties
        scores, retrieved, found = (
            xp.reshape(table, (-1, candidates)) for table in (scores, retrieved, found)
        )
        ahead, through, gain_ahead, gain_through = (
            xp.reshape(table, (*queries, depth))
            for table in count(ops, scores, retrieved, found, depth)
        )
        tied_gain = xp.where(ranks <= through, gain_through - gain_ahead, 0.0)
        return Ranked(ranks, ahead, through, gain_ahead, tied_gain, gains, present)

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        """Return what each rank adds to a query's sum. The terms do not depend on the cutoff."""
        return ranked.expected_gain(xp)

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        """Return each query's score, given `total`, the sum of its first `k` terms."""
        return total


def _count_with_ties(
    ops: Kernels, scores: Array, retrieved: Array, gains: Array, depth: int
) -> Parts:
    """For each top rank: the candidates ahead of and through its tie group, then their gains."""
    xp = ops.xp
    scores = xp.where(retrieved, scores, -xp.inf)
    levels = xp.flip(xp.sort(scores, axis=-1), axis=-1)[:, :depth]
    counts = ops.weight_above(scores, xp.astype(retrieved, scores.dtype), levels)
    return *counts, *ops.weight_above(scores, gains, levels)


def _count_in_trec_order(
    ops: Kernels, scores: Array, retrieved: Array, gains: Array, depth: int
) -> Parts:
    """As `_count_with_ties`, where each candidate has a rank of its own, so nothing is searched."""
    xp = ops.xp
    order = xp.flip(xp.argsort(xp.astype(scores, xp.float32), axis=-1, stable=True), axis=-1)
    is_left_out = xp.astype(~xp.take_along_axis(retrieved, order, axis=-1), xp.int8)
    top = xp.argsort(is_left_out, axis=-1, stable=True)[:, :depth]
    top_gains = xp.take_along_axis(gains, xp.take_along_axis(order, top, axis=-1), axis=-1)
    sums = xp.cumulative_sum(top_gains, axis=-1, include_initial=True)
    found = xp.sum(xp.astype(retrieved, scores.dtype), axis=-1, keepdims=True)
    counts = xp.minimum(xp.astype(ops.arange(depth + 1, scores), scores.dtype)[None, :], found)
    return counts[:, :-1], counts[:, 1:], sums[:, :-1], sums[:, 1:]


def _unmasked(present: Array, flags: Array) -> Array:
    return flags if present is None else present & flags


@dataclass(frozen=True)
class _OptionalCutoff(QueryMean):
    """Base of the ranking metrics that score the whole ranking by default.

    Args:
        top_k: The number of top ranks that count, or None for all. A tuple gives a dict of results.
    """

    top_k: int | tuple[int, ...] | None = None

    def _top_k(self) -> int | tuple[int, ...] | None:
        return self.top_k


@dataclass(frozen=True)
class _RequiredCutoff(QueryMean):
    """Base of the ranking metrics that need a cutoff.

    Args:
        top_k: The number of top ranks that count. A tuple gives a dict of results.
    """

    top_k: int | tuple[int, ...] = 1

    def check_options(self) -> None:
        super().check_options()
        cutoffs(self.top_k)  # also rejects None

    def _top_k(self) -> int | tuple[int, ...] | None:
        return self.top_k


@built_in("precision_at_k")
class PrecisionAtK(_RequiredCutoff):
    """The fraction of the top k ranks that hold a relevant candidate.

    `relevant in the top k / k`, averaged over queries. The divisor is `k` even if a query has
    fewer candidates.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: trec_eval's `P`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"precision": M.PrecisionAtK(top_k=3)})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> round(evaluator.compute()["precision"], 4)
    0.3333
    """

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return total / k


@built_in("recall_at_k")
class RecallAtK(_RequiredCutoff):
    """The fraction of the relevant candidates that are in the top k ranks.

    `relevant in the top k / all relevant`, averaged over queries. A query with nothing relevant
    scores 0.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: trec_eval's `recall`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"recall": M.RecallAtK(top_k=3)})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> evaluator.compute()
    {'recall': 0.5}
    """

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return ranked.per_relevant(xp, total)


@built_in("hit_rate")
class HitRate(_RequiredCutoff):
    """The fraction of queries with a relevant candidate in the top k ranks.

    `any(relevant in the top k)`, averaged over queries.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: trec_eval's `success`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"hit": M.HitRate(top_k=(1, 2))})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> evaluator.compute()
    {'hit/top1': 0.0, 'hit/top2': 1.0}
    """

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        return ranked.first_hit(xp)


@built_in("mrr")
class MRR(_OptionalCutoff):
    """The mean reciprocal rank.

    `1 / rank of the first relevant candidate`, averaged over queries. A query scores 0 if no
    relevant candidate is within `top_k`.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: trec_eval's `recip_rank`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mrr": M.MRR()})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> evaluator.compute()
    {'mrr': 0.5}
    """

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        return ranked.first_hit(xp) / ranked.ranks


@built_in("ndcg")
class NDCG(_OptionalCutoff):
    """The normalized discounted cumulative gain.

    `DCG / DCG of the ideal order`, averaged over queries, where
    `DCG = sum(relevance / log2(rank + 1))` over the ranks up to `top_k`. The gain is the relevance
    itself, not `2**relevance - 1`. A query with nothing relevant scores 0.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: Järvelin and Kekäläinen, "Cumulated gain-based evaluation of IR techniques", 2002.
    The discount is the same as in trec_eval's `ndcg`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ndcg": M.NDCG()})
    >>> evaluator.update([[0.9, 0.5]], [[1, 2]])
    >>> round(evaluator.compute()["ndcg"], 4)
    0.8597
    """

    _is_graded = True

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        return ranked.expected_gain(xp) * ranked.discount(xp)

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        ideal = xp.flip(xp.sort(ranked.gains, axis=-1), axis=-1)[..., : ranked.ranks.shape[-1]]
        return safe_divide(xp, total, ranked.sum_to(xp, k, ideal * ranked.discount(xp)))


@built_in("map")
class MAP(_OptionalCutoff):
    """The mean average precision.

    `sum(precision at the rank of each relevant candidate) / all relevant`, averaged over queries.
    A relevant candidate that is past `top_k` or was not retrieved adds 0 to the sum, but counts
    in the divisor. A query with nothing relevant scores 0.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: trec_eval's `map` and `map_cut`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"map": M.MAP()})
    >>> evaluator.update([[0.9, 0.4, float("-inf")]], [[0, 1, 1]])
    >>> evaluator.compute()
    {'map': 0.25}
    """

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        # Given a hit at this rank, the tie group's other hits are spread over its other ranks.
        share = safe_divide(xp, ranked.tied_gain - 1, ranked.through - ranked.ahead - 1)
        found = ranked.gain_ahead + 1 + share * (ranked.ranks - ranked.ahead - 1)
        return ranked.expected_gain(xp) * found / ranked.ranks

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return ranked.per_relevant(xp, total)


@built_in("r_precision")
class RPrecision(QueryMean):
    """The precision at rank R, where R is the query's number of relevant candidates.

    `relevant in the top R / R`, averaged over queries. A query with nothing relevant scores 0.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: trec_eval's `Rprec`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"r_precision": M.RPrecision()})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> evaluator.compute()
    {'r_precision': 0.5}
    """

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        relevant = xp.sum(ranked.gains, axis=-1, keepdims=True)
        return xp.where(ranked.ranks <= relevant, ranked.expected_gain(xp), 0.0)

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return ranked.per_relevant(xp, total)


@built_in("fall_out")
class FallOut(_RequiredCutoff):
    """The fraction of the irrelevant candidates that are in the top k ranks. Lower is better.

    `irrelevant in the top k / all irrelevant`, averaged over queries. A query with no irrelevant
    candidate scores 0.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: torchmetrics' `RetrievalFallOut`, which by default scores such a query 1.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"fall_out": M.FallOut(top_k=2)})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> evaluator.compute()
    {'fall_out': 0.5}
    """

    higher_is_better = False

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        return xp.where(ranked.ranks <= ranked.through, 1 - ranked.expected_gain(xp), 0.0)

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return safe_divide(xp, total, ranked.num_irrelevant(xp))


@built_in("query_auroc")
class QueryAUROC(QueryMean):
    """The area under each query's ROC curve, averaged over queries.

    `pairs in which the relevant candidate ranks higher / (relevant * irrelevant)`, over the pairs
    of a relevant and an irrelevant candidate. By default a tie counts half. A query without such a
    pair scores 0.

    `pred` holds scores and `target` holds relevance, both of shape `(queries, candidates)`.

    Reference: scikit-learn's `roc_auc_score`, for each query.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"auroc": M.QueryAUROC()})
    >>> evaluator.update([[0.9, 0.8, 0.3, 0.1]], [[0, 1, 0, 1]])
    >>> evaluator.compute()
    {'auroc': 0.25}
    """

    def _rank_terms(self, xp: Any, ranked: Ranked) -> Array:
        tied = ranked.through - ranked.ahead - ranked.tied_gain
        before = ranked.ahead - ranked.gain_ahead + tied / 2
        return ranked.expected_gain(xp) * (ranked.num_irrelevant(xp)[..., None] - before)

    def _normalize(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return safe_divide(xp, ranked.per_relevant(xp, total), ranked.num_irrelevant(xp))
