"""Which steps `keep` must spare. Each step records that, so a resumed run need not be told."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
        """On a tie, the earliest. NaN is never best."""
        sign = 1 if self.mode == "min" else -1
        scores = {step: sign * own.get(self.metric, math.nan) for step, own in metrics.items()}
        ranked = [(score, step) for step, score in scores.items() if not math.isnan(score)]
        return min(ranked)[1] if ranked else None


@dataclass(frozen=True)
class Retention:
    ranking: Ranking | None = None
    pinned: Mapping[str, int] = field(default_factory=dict)
    """The steps that were best by a former ranking, or may have been, each under its reason."""

    def as_record(self) -> dict[str, Any]:
        return {"best": self.ranking and list(self.ranking), "pinned": dict(self.pinned)}

    @classmethod
    def from_record(cls, record: Any) -> "Retention":
        ranking = Ranking(*record["best"]) if record["best"] else None
        return cls(ranking, {reason: int(step) for reason, step in record["pinned"].items()})


def remembered(folder: StepFolder, up_to: float = math.inf) -> tuple[Retention, bool]:
    """What the last step recorded, and whether every step that came after that one is known.

    Steps above `up_to` may be from an abandoned run, so they are asked last.
    """
    is_certain, asked = True, set[int]()
    # While we look, another job may save a step and delete the one that we have listed.
    while steps := set(folder.started()) - asked:
        asked |= steps
        for step in sorted(steps, key=lambda step: (step > up_to, -step)):
            try:
                if retention := folder.retention(step, Retention.from_record):
                    return retention, is_certain
            except (DamagedError, MissingError):
                continue
            except CheckpointError:
                pass  # it cannot be read just now
            is_certain = False
    return Retention(), is_certain


def retention_for(folder: StepFolder, step: int, given: Ranking | None) -> Retention:
    """What a new `step` records: the `given` ranking or the folder's, and the former best steps."""
    steps = folder.started()
    found = [remembered(folder, step)]
    if steps and steps[-1] > step:  # the run has gone back, and will prune these once it is past
        found.append(remembered(folder))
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
        pinned |= {f"unread {each}": each for each in unread(errors)}
    pinned.pop(str(ranking), None)
    return Retention(ranking, pinned)


def read_metrics(
    folder: StepFolder, steps: Iterable[int]
) -> tuple[Metrics, dict[int, CheckpointError]]:
    """The metrics of the steps that can be read, and why the others cannot."""
    metrics, errors = {}, {}
    for step in steps:
        try:
            metrics[step] = folder.metrics(step)
        except CheckpointError as error:
            errors[step] = error
    return metrics, errors


def unread(errors: Mapping[int, CheckpointError]) -> list[int]:
    """The steps that may be intact. One of them may be the best."""
    return [step for step, error in errors.items() if not isinstance(error, DamagedError)]


def _possible_rankings(metrics: Metrics, present: Ranking | None) -> set[Ranking]:
    """Steps that record no ranking may have been kept by any of their metrics, in either mode."""
    possible = {
        Ranking(name, mode) for own in metrics.values() for name in own for mode in ("min", "max")
    }
    if present is None or not metrics:
        return possible
    # The present metric's worst step was kept for being recent, unless it is the oldest.
    oldest = min(metrics)
    is_suspect = present.best_of(metrics) != oldest
    return {
        each
        for each in possible
        if each.metric != present.metric or (is_suspect and each.best_of(metrics) == oldest)
    }
