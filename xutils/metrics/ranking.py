"""Ranking metrics: `pred` is scores and `target` relevance, both (queries, candidates).

A mask of that shape hides candidates. Tied scores give the mean over all their orders, so the
order of the candidates never matters. A query with nothing relevant scores 0.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from xutils._engine import Batch, SampleMean, built_in
from xutils.backend import Array, Kernels, with_ndim
from xutils.metrics._cutoffs import by_cutoff, cutoff_keys, cutoffs
from xutils.metrics._vectors import doubt_of_single_entries, rows_of_floats
from xutils.metrics.confusion import ratio


class Ranked(NamedTuple):
    """Queries by their first places."""

    gain: Array
    """The expected gain at each place."""
    first: Array
    """The chance that the place holds the first relevant candidate."""
    places: Array
    """1, 2, ..."""
    gains: Array
    """Of all candidates, unordered."""

    def sum_to(self, xp: Any, k: int, by_place: Array) -> Array:
        return xp.sum(xp.where(self.places <= k, by_place, 0.0), axis=-1)


@dataclass(frozen=True)
class _Ranking(SampleMean):
    """A mean over queries.

    Args:
        top_k: How many places count, or None for all. Several numbers give a dict.
    """

    top_k: int | tuple[int, ...] | None = None

    is_fraction = True
    _is_graded: ClassVar[bool] = False

    def check_options(self) -> None:
        if self.top_k is not None:
            cutoffs(self.top_k)

    def faults(self) -> Mapping[str, str | None]:
        return {"bad_relevance": "queries have a negative or NaN relevance: hide padding by mask="}

    def per_sample(self, batch: Batch, pred: Array, target: Array) -> Any:
        ops, xp = batch.ops, batch.xp
        scores, relevance = rows_of_floats(ops, pred, target, least_ndim=2)
        if doubt := doubt_of_single_entries(scores, "query"):
            batch.doubts.append(("", doubt))
        present = batch.entry_mask(scores.shape)
        present = xp.ones_like(scores, dtype=xp.bool) if present is None else present
        batch.reject("bad_relevance", xp.any(present & ~(relevance >= 0), axis=-1))
        gains = relevance if self._is_graded else xp.astype(relevance > 0, scores.dtype)

        top_k = self.top_k or scores.shape[-1]
        depth = min(max(cutoffs(top_k)), scores.shape[-1])
        ranked = _rank(ops, scores, xp.where(present, gains, 0.0), present, depth)
        unknown = xp.any(present & xp.isnan(scores), axis=-1)
        return by_cutoff(top_k, lambda k: xp.where(unknown, xp.nan, self._at(xp, ranked, k)))

    def result_keys(self) -> tuple[str, ...] | None:
        return cutoff_keys(self.top_k)

    def _at(self, xp: Any, ranked: Ranked, k: int) -> Array:
        raise NotImplementedError


def _rank(ops: Kernels, scores: Array, gains: Array, present: Array, depth: int) -> Ranked:
    xp, (*queries, candidates) = ops.xp, scores.shape
    before = xp.astype(ops.arange(depth, scores), scores.dtype)[None, :]
    places = with_ndim(before + 1, scores.ndim)
    if 0 in scores.shape:
        return Ranked(gains[..., :depth], gains[..., :depth], places, gains)
    scores, by_row, present = (
        xp.reshape(xp.astype(table, scores.dtype), (-1, candidates))
        for table in (xp.where(present, scores, -xp.inf), gains, present)
    )
    levels = xp.flip(xp.sort(scores, axis=-1), axis=-1)[:, :depth]
    ahead, through = ops.weight_above(scores, present, levels)
    gain_ahead, gain_through = ops.weight_above(scores, by_row, levels)
    tied_gain = xp.where(before < through, gain_through - gain_ahead, 0.0)
    # With nothing relevant so far, the tie's relevant ones are among those still to be placed.
    chance = xp.clip(ratio(xp, tied_gain, through - before), max=1.0)
    none_so_far = xp.cumulative_prod(1 - chance, axis=-1, include_initial=True)[:, :-1]
    gain, first = ratio(xp, tied_gain, through - ahead), none_so_far * chance
    shape = (*queries, depth)
    return Ranked(xp.reshape(gain, shape), xp.reshape(first, shape), places, gains)


@dataclass(frozen=True)
class _AtCutoff(_Ranking):
    """A mean over queries that needs a cut-off.

    Args:
        top_k: How many places count. Several numbers give a dict.
    """

    top_k: int | tuple[int, ...] = 1

    def check_options(self) -> None:
        cutoffs(self.top_k)


@built_in("precision_at_k")
@dataclass(frozen=True)
class PrecisionAtK(_AtCutoff):
    """The relevant candidates among the `top_k`, divided by `top_k`."""

    def _at(self, xp: Any, ranked: Ranked, k: int) -> Array:
        return ranked.sum_to(xp, k, ranked.gain) / k


@built_in("recall_at_k")
@dataclass(frozen=True)
class RecallAtK(_AtCutoff):
    """The relevant candidates among the `top_k`, divided by all relevant ones."""

    def _at(self, xp: Any, ranked: Ranked, k: int) -> Array:
        return ratio(xp, ranked.sum_to(xp, k, ranked.gain), xp.sum(ranked.gains, axis=-1))


@built_in("hit_rate")
@dataclass(frozen=True)
class HitRate(_AtCutoff):
    """The fraction of queries with a relevant candidate among the `top_k`."""

    def _at(self, xp: Any, ranked: Ranked, k: int) -> Array:
        return ranked.sum_to(xp, k, ranked.first)


@built_in("mrr")
@dataclass(frozen=True)
class MRR(_Ranking):
    """The mean of 1 / the place of the first relevant candidate, 0 if it is past `top_k`."""

    def _at(self, xp: Any, ranked: Ranked, k: int) -> Array:
        return ranked.sum_to(xp, k, ranked.first / ranked.places)


@built_in("ndcg")
@dataclass(frozen=True)
class NDCG(_Ranking):
    """Normalised discounted cumulative gain of the `top_k`. The gain is the relevance itself."""

    _is_graded = True

    def _at(self, xp: Any, ranked: Ranked, k: int) -> Array:
        discount = 1 / xp.log2(ranked.places + 1)
        ideal = xp.flip(xp.sort(ranked.gains, axis=-1), axis=-1)[..., : discount.shape[-1]]
        reached, best = (ranked.sum_to(xp, k, gain * discount) for gain in (ranked.gain, ideal))
        return ratio(xp, reached, best)
