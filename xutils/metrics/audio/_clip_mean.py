"""The base classes of the metrics that average a score over clips."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

from xutils._engine import READ_AS, Ambiguity, Batch, InputSpec, SampleMean, cast_votes, shared
from xutils.backend import Array, Kernels, Parts
from xutils.metrics.audio._clips import (
    bad_lengths,
    check_multichannel,
    check_time_axis,
    common_shape,
)
from xutils.metrics.audio._decibels import all_have_sound

LENGTH_FAULTS = {"bad_lengths": "clips have lengths that are not from 1 to the padded length"}


def _silence_error(message: str) -> Mapping[str, Ambiguity]:
    return {"votes_silence": Ambiguity(message, share=0.0, by_sample=True)}


SILENT_TARGETS = _silence_error(
    "some targets are silent, so their scores would be meaningless: hide those clips with mask=. "
    "For mixtures that have a silent source or channel, use SourceAggregatedSDR, which takes the "
    "sources in the order given"
)
SILENT_CLIPS = _silence_error(
    "some targets or estimates are silent. Hide silent targets with mask=. This metric would score "
    "a silent estimate above a poor one: use SISDR, which gives silence the worst score, or pass "
    "this metric's function to mean_of to apply its formula regardless"
)


@shared
def _clip_scores(
    ops: Kernels,
    score: Callable[..., Array],
    options: Any,
    pred: Array,
    target: Array,
    lengths: Array,
) -> Array:
    return score(pred, target, lengths=lengths, **dict(options))


def reject_bad_lengths(batch: Batch, lengths: Array, longest: int) -> None:
    if lengths is not None:
        batch.reject("bad_lengths", bad_lengths(batch.ops, lengths, 1, longest))


def count_silence(batch: Batch, scores: Array, *signals: Array) -> Array:
    """Count the clips that are silent in any of `signals`, and return `scores`.

    The metric's `_ambiguities` must be `SILENT_TARGETS` or `SILENT_CLIPS`, which `compute` raises.
    """
    if signals:
        has_sound = all_have_sound(batch.ops, signals)
        if has_sound.ndim > scores.ndim:  # the extra axes list the sources of each mixture
            has_sound = batch.xp.all(has_sound, axis=tuple(range(scores.ndim, has_sound.ndim)))
        cast_votes(batch, "votes_silence", ~has_sound, has_sound)
    return scores


@dataclass(frozen=True)
class ClipMean(SampleMean):
    """The abstract base of a mean over clips.

    A subclass sets `_score`, a function that returns `ClipScores`, and lists in
    `_score_options` the options that the function takes besides `time_axis`.

    Args:
        time_axis: The time axis: 0 for arrays from soundfile. All other axes list the clips.
            None means the last axis, and raises an error if that axis could hold channels: it has
            2 to 64 entries, and another axis is at least 16 times as long.
    """

    _: KW_ONLY
    time_axis: int | None = field(default=None, metadata={READ_AS: -1})

    _score: ClassVar[Any]
    _score_options: ClassVar[tuple[str, ...]] = ()
    _on_silence: ClassVar[Mapping[str, Ambiguity]] = SILENT_TARGETS

    higher_is_better = True

    def check_options(self) -> None:
        check_time_axis(self.time_axis)

    def faults(self) -> Mapping[str, str | None]:
        return dict(LENGTH_FAULTS)

    def per_sample(self, batch: Batch, pred: Array, target: Array, lengths: Array = None) -> Array:
        return count_silence(batch, *self._run_score(batch, pred, target, lengths))

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return self._on_silence

    def _input_spec(self) -> InputSpec:
        return replace(super()._input_spec(), padded_by="lengths")

    def _is_one_sample(self, ndim: int) -> bool:
        """Whether the first axis is time, so that the input has no batch axis."""
        return (-1 if self.time_axis is None else self.time_axis) in (0, -ndim)

    def _run_score(self, batch: Batch, pred: Array, target: Array, lengths: Array) -> Parts:
        options = tuple(
            [(name, getattr(self, name)) for name in ("time_axis", *self._score_options)]
        )
        values: Parts = _clip_scores(batch, self._score, options, pred, target, lengths)
        axis = -1 if self.time_axis is None else self.time_axis
        reject_bad_lengths(batch, lengths, common_shape(pred, target)[axis])
        return values


@dataclass(frozen=True)
class MixtureMean(ClipMean):
    """The abstract base of a mean over mixtures, each of which has several sources."""

    _: KW_ONLY
    multichannel: bool | None = field(default=None, metadata={READ_AS: False})

    def check_options(self) -> None:
        super().check_options()
        check_multichannel(self.multichannel)
