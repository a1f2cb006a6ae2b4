"""Scores of separated sources under their best assignment to the targets."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY

from xutils._engine import Ambiguity, built_in, metric_function
from xutils._util import InputError, args_from, check_choice
from xutils.backend import Array
from xutils.metrics.audio._clip_mean import SILENT_CLIPS, SILENT_TARGETS, MixtureMean
from xutils.metrics.audio._clips import MAX_SOURCES, has_channels, time_last
from xutils.metrics.audio._decibels import ClipScores
from xutils.metrics.audio.sdr import (
    sdr,
    sdr_and_signals,
    si_sdr,
    si_sdr_and_signals,
    source_aggregated_sdr,
)
from xutils.metrics.audio.snr import si_snr, si_snr_and_signals, snr, snr_and_signals

_SCORES = {"snr": snr, "si_sdr": si_sdr, "si_snr": si_snr, "sdr": sdr}
_WITH_SIGNALS: dict[str, Callable[..., ClipScores]] = {
    "snr": snr_and_signals,
    "si_sdr": si_sdr_and_signals,
    "si_snr": si_snr_and_signals,
    "sdr": sdr_and_signals,
}


@args_from(source_aggregated_sdr)
@metric_function
def permutation_invariant(
    pred: Array,
    target: Array,
    *,
    score: str | Callable[..., Array] = "si_sdr",
    higher_is_better: bool = True,
    lengths: Array = None,
    time_axis: int | None = None,
    multichannel: bool | None = None,
) -> Array:
    """The score of separated sources `(..., S, T)` under their best assignment to the targets.

    `max(mean(score(pred[i], target[order[i]])))`, with the mean over the sources `i` and the
    maximum over all permutations `order`.

    There may be at most 8 sources. With `multichannel=True`, all channels of a source share one
    assignment, which is chosen by their mean score.

    Reference: Yu et al., "Permutation Invariant Training of Deep Models for Speaker-Independent
    Multi-talker Speech Separation", 2017.

    Args:
        score: "snr", "si_sdr", "si_snr", "sdr", or a function with the same inputs and result.
        higher_is_better: False for a score that is a distance, so that the minimum is taken.

    Returns:
        Each mixture's mean over its sources.

    >>> from xutils import metrics as M
    >>> pred, target = [[1.0, 10.0], [10.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]]  # swapped
    >>> round(float(M.permutation_invariant(pred, target)), 3)
    20.0
    """
    options = score, higher_is_better, multichannel
    return _permutation_invariant(pred, target, lengths, time_axis, *options)[0]


def _permutation_invariant(
    pred: Array,
    target: Array,
    lengths: Array,
    time_axis: int | None,
    score: str | Callable[..., Array],
    higher_is_better: bool,
    multichannel: bool | None,
) -> ClipScores:
    score = _by_name(score)
    ops, pred, target = time_last(pred, target, time_axis)
    xp, with_channels = ops.xp, has_channels(pred, multichannel)
    if with_channels:
        pred, target = (xp.moveaxis(signal, -2, -3) for signal in (pred, target))
    sources = range(pred.shape[-2])
    if not 1 <= len(sources) <= MAX_SOURCES:
        raise InputError(
            f"pred has {len(sources)} sources, but may have at most {MAX_SOURCES}; for "
            "(..., time, sources), pass time_axis=-2"
        )
    every_pair = ops.broadcast_materialized(pred[..., :, None, :], target[..., None, :, :])
    signals: list[Array] = []
    if isinstance(score, str):
        scores, *signals = _WITH_SIGNALS[score](*every_pair, lengths, -1)
    else:
        scores = score(*every_pair, **({} if lengths is None else {"lengths": lengths}))
    scores = xp.mean(scores, axis=-3) if with_channels else scores  # channels share an assignment

    # best[used] is the best total of the first len(used) estimates on the targets in `used`.
    better = xp.maximum if higher_is_better else xp.minimum
    best: dict[tuple[int, ...], Array] = {(): 0.0}
    for estimate in sources:
        for used in itertools.combinations(sources, estimate + 1):
            for place, last in enumerate(used):
                total = best[used[:place] + used[place + 1 :]] + scores[..., estimate, last]
                best[used] = better(best[used], total) if place else total
    return best[tuple(sources)] / len(sources), *signals


def _by_name(score: str | Callable[..., Array]) -> str | Callable[..., Array]:
    """Validate `score`, and replace a built-in score function by its name."""
    if not callable(score):
        check_choice("score", score, tuple(_SCORES))
    names = [name for name, function in _SCORES.items() if function is score]
    return names[0] if names else score


@args_from(permutation_invariant)
@built_in("permutation_invariant")
class PermutationInvariant(MixtureMean):
    """The mean score of separated sources `(..., S, T)` under their best assignment to the targets.

    `max(mean(score(pred[i], target[order[i]])))`, with the mean over the sources `i` and the
    maximum over all permutations `order`.

    Each mixture is scored by `permutation_invariant`. With a built-in `score`, a silent target
    raises an error. With "snr", a silent estimate raises an error too. For padded mixtures, pass
    `lengths=` to `update`.

    Reference: Yu et al., "Permutation Invariant Training of Deep Models for Speaker-Independent
    Multi-talker Speech Separation", 2017.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = [[1.0, 10.0], [10.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]]  # swapped
    >>> evaluator = xu.Evaluator({"si_sdr": M.PermutationInvariant()})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["si_sdr"], 3)
    20.0
    """

    score: str | Callable[..., Array] = "si_sdr"
    _: KW_ONLY
    higher_is_better: bool = True

    _score = staticmethod(_permutation_invariant)
    _score_options = ("score", "higher_is_better", "multichannel")

    def check_options(self) -> None:
        super().check_options()
        _by_name(self.score)

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return SILENT_CLIPS if _by_name(self.score) == "snr" else SILENT_TARGETS
