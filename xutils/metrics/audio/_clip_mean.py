"""The base of the metrics that are a mean over clips."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from xutils._engine import READ_AS, Ambiguity, Batch, SampleMean, shared
from xutils.backend import Array, Kernels, Parts
from xutils.metrics.audio._clips import (
    bad_lengths,
    check_multichannel,
    check_time_axis,
    common_shape,
)
from xutils.metrics.audio._signal_ratios import any_is_silent

Scored = Parts
"""Each clip's score, and then the signals whose silence would make that score misleading."""

SILENT_TARGETS = (
    "some targets are silent, and no estimate has a meaningful score for those: hide them with "
    "mask=. For mixtures that have a silent source or channel, use SourceAggregatedSDR, which "
    "takes the sources in the order given"
)
SILENT_CLIPS = (
    "some targets or estimates are silent. Hide silent targets with mask=. A silent estimate would "
    "score better here than a poor one: use SISDR, which counts it as the worst, or for this "
    "formula's own value, give its function to mean_of"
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


@dataclass(frozen=True)
class MeanWithLengths(SampleMean):
    def faults(self) -> Mapping[str, str | None]:
        return {"bad_lengths": "clips have lengths that are not from 1 to the padded length"}

    def _check_lengths(self, batch: Batch, lengths: Array, longest: int) -> None:
        if lengths is not None:
            batch.reject("bad_lengths", bad_lengths(batch.ops, lengths, 1, longest))


def silence(message: str) -> Mapping[str, Ambiguity]:
    """The `_ambiguities` of a metric that calls `refusing_silence`."""
    return {"votes_silence": Ambiguity(message, share=0.0, by_sample=True)}


def refusing_silence(batch: Batch, scores: Array, *signals: Array) -> Array:
    """The scores. The clips that are silent in one of `signals` are counted for an error."""
    if signals:
        is_silent = any_is_silent(batch.ops, signals)
        if is_silent.ndim > scores.ndim:  # it has the sources of each mixture
            is_silent = batch.xp.any(is_silent, axis=tuple(range(scores.ndim, is_silent.ndim)))
        batch.vote("votes_silence", is_silent, ~is_silent)
    return scores


@dataclass(frozen=True)
class ClipMean(MeanWithLengths):
    """A mean over clips.

    Args:
        time_axis: The axis of time: 0 for what soundfile reads. All others list the clips.
            None is the last axis, and an error if that is short enough to hold channels.
    """

    _: KW_ONLY
    time_axis: int | None = field(default=None, metadata={READ_AS: -1})

    _score_options: ClassVar[tuple[str, ...]] = ()

    def check_options(self) -> None:
        check_time_axis(self.time_axis)

    def _is_one_sample(self, ndim: int) -> bool:
        """Whether the first axis is time."""
        return (-1 if self.time_axis is None else self.time_axis) in (0, -ndim)

    def _scores(
        self, batch: Batch, score: Callable[..., Array], pred: Array, target: Array, lengths: Array
    ) -> Array:
        options = tuple(
            [(name, getattr(self, name)) for name in ("time_axis", *self._score_options)]
        )
        values = _clip_scores(batch, score, options, pred, target, lengths)
        axis = -1 if self.time_axis is None else self.time_axis
        self._check_lengths(batch, lengths, common_shape(pred, target)[axis])
        return values


@dataclass(frozen=True)
class MixtureMean(ClipMean):
    """A mean over mixtures of sources. The functions describe `multichannel`."""

    _: KW_ONLY
    multichannel: bool | None = field(default=None, metadata={READ_AS: False})

    def check_options(self) -> None:
        super().check_options()
        check_multichannel(self.multichannel)
