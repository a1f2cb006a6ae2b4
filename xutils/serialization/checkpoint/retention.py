"""The steps that pruning must spare. Each step records them, so a resumed run spares them too."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xutils._util import with_plain_names
from xutils.serialization.checkpoint.folder import StepFolder
from xutils.serialization.format import CheckpointError, DamagedError, MissingError

Metrics = Mapping[int, Mapping[str, float]]
"""The metrics of each step."""


class Ranking(NamedTuple):
    metric: str
    mode: str

    def __str__(self) -> str:
        return f"{self.mode} {self.metric}"

    def best_of(self, metrics: Metrics) -> int | None:
        """Return the best step, or the earliest on a tie. NaN is never best."""
        sign = 1 if self.mode == "min" else -1
        named = {step: with_plain_names(own) for step, own in metrics.items()}
        scores = {step: sign * own.get(self.metric, math.nan) for step, own in named.items()}
        ranked = [(score, step) for step, score in scores.items() if not math.isnan(score)]
        return min(ranked)[1] if ranked else None


@dataclass(frozen=True)
class Retention:
    ranking: Ranking | None = None
    pinned: Mapping[str, int] = field(default_factory=dict)
    """The steps that were, or may have been, best by a former ranking, keyed by the reason."""

    def as_record(self) -> dict[str, Any]:
        return {"best": self.ranking and list(self.ranking), "pinned": dict(self.pinned)}

    @classmethod
    def from_record(cls, record: Any) -> "Retention":
        ranking = Ranking(*record["best"]) if record["best"] else None
        return cls(ranking, {reason: int(step) for reason, step in record["pinned"].items()})

    def protected_steps(self, folder: StepFolder, steps: list[int]) -> list[int | None]:
        """List the pinned steps, the best of `steps`, and the unreadable ones that may be best."""
        if not self.ranking:
            return [*self.pinned.values()]
        metrics, errors = read_metrics(folder, steps)
        return [*self.pinned.values(), self.ranking.best_of(metrics), *unreadable_steps(errors)]


def recorded_retention(folder: StepFolder, up_to: float = math.inf) -> tuple[Retention, bool]:
    """Return the latest retention record, and whether it is certain to be the latest.

    It is uncertain if a newer step is unreadable or has no record. Steps above `up_to` may be from
    an abandoned run, so they are read last.
    """
    is_certain, asked = True, set[int]()
    # Another job may save a step and delete a listed one meanwhile, so list until stable.
    while steps := set(folder.started()) - asked:
        asked |= steps
        for step in sorted(steps, key=lambda step: (step > up_to, -step)):
            try:
                if retention := folder.retention(step, Retention.from_record):
                    return retention, is_certain
            except (DamagedError, MissingError):
                continue
            except CheckpointError:
                pass  # the step is unreadable for now, but may be intact
            is_certain = False
    return Retention(), is_certain


def retention_for(folder: StepFolder, step: int, given: Ranking | None) -> Retention:
    """Build a new step's record: the `given` or the folder's ranking, and former best steps."""
    steps = folder.started()
    found = [recorded_retention(folder, step)]
    if steps and steps[-1] > step:  # the run has gone back, and will prune the later steps too
        found.append(recorded_retention(folder))
    rankings = [each.ranking for each, _ in found if each.ranking]
    ranking = given or next(iter(rankings), None)
    former = {each for each in rankings if each != ranking}
    pinned = {why: s for each, _ in found[::-1] for why, s in each.pinned.items() if s in steps}
    is_certain = all(certain for _, certain in found)
    if former or not is_certain:
        metrics, errors = read_metrics(folder, folder.steps())
        if not is_certain:
            former |= _possible_rankings(metrics, ranking)
        bests = {str(each): each.best_of(metrics) for each in sorted(former)}
        pinned |= {reason: best for reason, best in bests.items() if best is not None}
        pinned |= {f"unread {each}": each for each in unreadable_steps(errors)}
    pinned.pop(str(ranking), None)
    return Retention(ranking, pinned)


def read_metrics(
    folder: StepFolder, steps: Iterable[int]
) -> tuple[Metrics, dict[int, CheckpointError]]:
    """Return the metrics of the readable steps, and the error of each unreadable step."""
    metrics, errors = {}, {}
    for step in steps:
        try:
            metrics[step] = folder.metrics(step)
        except CheckpointError as error:
            errors[step] = error
    return metrics, errors


def unreadable_steps(errors: Mapping[int, CheckpointError]) -> list[int]:
    """List the steps that failed to read but may be intact, and so may include the best."""
    return [step for step, error in errors.items() if not isinstance(error, DamagedError)]


def _possible_rankings(metrics: Metrics, present: Ranking | None) -> set[Ranking]:
    """Guess the rankings behind steps that record none: any of their metrics, in either mode."""
    possible = {
        Ranking(name, mode) for own in metrics.values() for name in own for mode in ("min", "max")
    }
    if present is None or not metrics:
        return possible
    # The current metric may have had the opposite mode only if the oldest step is its worst.
    oldest = min(metrics)
    is_suspect = present.best_of(metrics) != oldest
    return {
        each
        for each in possible
        if each.metric != present.metric or (is_suspect and each.best_of(metrics) == oldest)
    }
