"""Ranking metrics: `pred` is scores and `target` relevance, both (queries, candidates).

A mask of that shape hides candidates. By default tied scores give the mean over all their orders,
so the order of the candidates never matters. A query with nothing relevant scores 0. A candidate
with the score -inf was not retrieved.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple

from xutils._engine import Ambiguity, Batch, InputSpec, SampleMean, built_in
from xutils._util import InputError, one_of
from xutils.backend import Array, Kernels, with_ndim
from xutils.metrics._common.cutoffs import by_cutoff, cutoff_keys, cutoffs
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.float_range import check_order, limits_of_order
from xutils.metrics._common.vectors import as_float_rows, refuse_single_entries


class Ranked(NamedTuple):
    """Queries by their first places. A place's tie is all the candidates that may come there."""

    places: Array
    """1, 2, ..."""
    ahead: Array
    """How many candidates come before the tie."""
    through: Array
    """How many come before it or in it."""
    gain_ahead: Array
    tied_gain: Array
    """0 at a place past the last candidate."""
    gains: Array
    """Of all candidates, unordered, retrieved or not."""
    present: Array
    """None if no candidate is masked."""

    def gain(self, xp: Any) -> Array:
        """The expected gain at each place."""
        return safe_divide(xp, self.tied_gain, self.through - self.ahead)

    def first(self, xp: Any) -> Array:
        """The chance that the place holds the first relevant candidate."""
        # With nothing relevant so far, the tie's relevant ones are among those still to be placed.
        chance = xp.clip(safe_divide(xp, self.tied_gain, self.through - self.places + 1), max=1.0)
        return chance * xp.cumulative_prod(1 - chance, axis=-1, include_initial=True)[..., :-1]

    def discount(self, xp: Any) -> Array:
        return 1 / xp.log2(self.places + 1)

    def sum_to(self, xp: Any, k: int, by_place: Array) -> Array:
        return xp.sum(xp.where(self.places <= k, by_place, 0.0), axis=-1)

    def irrelevant(self, xp: Any) -> Array:
        each = 1 - self.gains
        return xp.sum(each if self.present is None else xp.where(self.present, each, 0.0), axis=-1)

    def per_relevant(self, xp: Any, total: Array) -> Array:
        return safe_divide(xp, total, xp.sum(self.gains, axis=-1))


@dataclass(frozen=True)
class QueryMean(SampleMean):
    """A mean over queries.

    Args:
        ties: "mean" gives the mean over all orders of tied scores. With "trec_eval", scores are
            compared in float32, and the later candidate of a tie comes first: under `ByQuery`, the
            one whose `document` is greater as text.
        retrieved_above: Only candidates that score above this are ranked. One at `-math.inf`
            never is: that score marks a document which was not retrieved.
    """

    _: KW_ONLY
    ties: str = "mean"
    retrieved_above: float | None = None

    is_fraction = True
    _is_graded: ClassVar[bool] = False

    batch_ndim = 2

    def check_options(self) -> None:
        one_of("ties", self.ties, ("mean", "trec_eval"))
        least = self.retrieved_above
        is_number = isinstance(least, Real) and not isinstance(least, bool) and least < math.inf
        if least is not None and not is_number:
            raise InputError(f"retrieved_above must be a score, such as 0.5, got {least!r}")

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_relevance": "queries have a negative or NaN relevance: hide padding by mask="}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_order("scores")

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        return () if self.ties == "trec_eval" else ("pred",)  # which compares in float32 anyway

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Any:
        ops, xp = batch.ops, batch.xp
        scores, relevance = as_float_rows(ops, pred, target, least_ndim=2)
        refuse_single_entries(scores, "query")
        check_order(batch, pred, scores)
        present = batch.entry_mask(scores.shape)
        batch.reject("bad_relevance", xp.any(_among(present, ~(relevance >= 0)), axis=-1))
        gains = relevance if self._is_graded else xp.astype(relevance > 0, scores.dtype)
        gains = gains if present is None else xp.where(present, gains, 0.0)

        top_k = self._top_k() or scores.shape[-1]
        depth = min(max(cutoffs(top_k)), scores.shape[-1])
        ranked = self._rank(ops, scores, gains, present, depth)
        unknown = xp.any(_among(present, xp.isnan(scores)), axis=-1)
        by_place = self._by_place(xp, ranked)

        def at(k: int) -> Array:
            score = self._of_total(xp, ranked, k, ranked.sum_to(xp, k, by_place))
            return xp.where(unknown, xp.nan, score)

        return by_cutoff(top_k, at)

    def result_keys(self) -> tuple[str, ...] | None:
        return cutoff_keys(self._top_k())

    def _input_spec(self) -> InputSpec:
        return dataclasses.replace(super()._input_spec(), targets_may_differ=True)

    def _top_k(self) -> int | tuple[int, ...] | None:
        return None

    def _rank(
        self, ops: Kernels, scores: Array, gains: Array, present: Array, depth: int
    ) -> Ranked:
        xp, (*queries, candidates) = ops.xp, scores.shape
        places = with_ndim(xp.astype(ops.arange(depth, scores) + 1, scores.dtype), scores.ndim)
        if 0 in scores.shape:
            nothing = gains[..., :depth]
            return Ranked(places, nothing, nothing, nothing, nothing, gains, present)
        least = -math.inf if self.retrieved_above is None else float(self.retrieved_above)
        retrieved = _among(present, scores > least)
        found = xp.where(retrieved, gains, 0.0)
        if self.ties == "trec_eval":
            order = xp.argsort(xp.astype(scores, xp.float32), axis=-1, stable=True)
            scores = xp.astype(xp.argsort(order, axis=-1), scores.dtype)
        scores, found, retrieved = (
            xp.reshape(xp.astype(table, scores.dtype), (-1, candidates))
            for table in (xp.where(retrieved, scores, -xp.inf), found, retrieved)
        )
        levels = xp.flip(xp.sort(scores, axis=-1), axis=-1)[:, :depth]
        ahead, through, gain_ahead, gain_through = (
            xp.reshape(table, (*queries, depth))
            for weights in (retrieved, found)
            for table in ops.weight_above(scores, weights, levels)
        )
        tied_gain = xp.where(places <= through, gain_through - gain_ahead, 0.0)
        return Ranked(places, ahead, through, gain_ahead, tied_gain, gains, present)

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        """What each place adds, whatever the cut-off."""
        return ranked.gain(xp)

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        """The score, from what the first `k` places add up to."""
        return total


def _among(present: Array, flags: Array) -> Array:
    return flags if present is None else present & flags


@dataclass(frozen=True)
class _Ranking(QueryMean):
    """A mean over queries that may have a cut-off.

    Args:
        top_k: How many places count, or None for all. Several numbers give a dict.
    """

    top_k: int | tuple[int, ...] | None = None

    def check_options(self) -> None:
        super().check_options()
        if self.top_k is not None:
            cutoffs(self.top_k)

    def _top_k(self) -> int | tuple[int, ...] | None:
        return self.top_k


@dataclass(frozen=True)
class _AtCutoff(_Ranking):
    """A mean over queries that needs a cut-off.

    Args:
        top_k: How many places count. Several numbers give a dict.
    """

    top_k: int | tuple[int, ...] = 1

    def check_options(self) -> None:
        super().check_options()
        cutoffs(self.top_k)


@built_in("precision_at_k")
@dataclass(frozen=True)
class PrecisionAtK(_AtCutoff):
    """The relevant candidates among the `top_k`, divided by `top_k`."""

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return total / k


@built_in("recall_at_k")
@dataclass(frozen=True)
class RecallAtK(_AtCutoff):
    """The relevant candidates among the `top_k`, divided by all relevant ones."""

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return ranked.per_relevant(xp, total)


@built_in("hit_rate")
@dataclass(frozen=True)
class HitRate(_AtCutoff):
    """The fraction of queries with a relevant candidate among the `top_k`."""

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        return ranked.first(xp)


@built_in("mrr")
@dataclass(frozen=True)
class MRR(_Ranking):
    """The mean of 1 / the place of the first relevant candidate, 0 if it is past `top_k`."""

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        return ranked.first(xp) / ranked.places


@built_in("ndcg")
@dataclass(frozen=True)
class NDCG(_Ranking):
    """Normalised discounted cumulative gain of the `top_k`. The gain is the relevance itself."""

    _is_graded = True

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        return ranked.gain(xp) * ranked.discount(xp)

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        ideal = xp.flip(xp.sort(ranked.gains, axis=-1), axis=-1)[..., : ranked.places.shape[-1]]
        return safe_divide(xp, total, ranked.sum_to(xp, k, ideal * ranked.discount(xp)))


@built_in("map")
@dataclass(frozen=True)
class MAP(_Ranking):
    """The precision at each relevant candidate among the `top_k`, summed, over all relevant ones.

    >>> metric = MAP()
    >>> state = metric.update(metric.init(), [[0.9, 0.4, -math.inf]], [[0, 1, 1]])
    >>> float(metric.compute(state))
    0.25
    """

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        # Given a relevant one here, the tie's other relevant ones spread over its other places.
        share = safe_divide(xp, ranked.tied_gain - 1, ranked.through - ranked.ahead - 1)
        found = ranked.gain_ahead + 1 + share * (ranked.places - ranked.ahead - 1)
        return ranked.gain(xp) * found / ranked.places

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return ranked.per_relevant(xp, total)


@built_in("r_precision")
@dataclass(frozen=True)
class RPrecision(QueryMean):
    """The precision among as many first places as the query has relevant candidates."""

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        relevant = xp.sum(ranked.gains, axis=-1, keepdims=True)
        return xp.where(ranked.places <= relevant, ranked.gain(xp), 0.0)

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return ranked.per_relevant(xp, total)


@built_in("fall_out")
@dataclass(frozen=True)
class FallOut(_AtCutoff):
    """The irrelevant candidates among the `top_k`, divided by all irrelevant ones, or 0 of none."""

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        return xp.where(ranked.places <= ranked.through, 1 - ranked.gain(xp), 0.0)

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return safe_divide(xp, total, ranked.irrelevant(xp))


@built_in("query_auroc")
@dataclass(frozen=True)
class QueryAUROC(QueryMean):
    """The chance that a relevant candidate comes before an irrelevant one; 0 without both."""

    def _by_place(self, xp: Any, ranked: Ranked) -> Array:
        tied = ranked.through - ranked.ahead - ranked.tied_gain
        before = ranked.ahead - ranked.gain_ahead + tied / 2
        return ranked.gain(xp) * (ranked.irrelevant(xp)[..., None] - before)

    def _of_total(self, xp: Any, ranked: Ranked, k: int, total: Array) -> Array:
        return safe_divide(xp, ranked.per_relevant(xp, total), ranked.irrelevant(xp))
