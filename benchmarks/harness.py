"""Times a peer and xutils in turn, after checking that they agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

TURN_SECONDS = 0.05


@dataclass
class Contender:
    name: str
    run: Callable[[], Any]
    """Does the work once, and returns when it is done."""
    result: Callable[[], Any] | None = None
    """What a run computes; None for a yardstick that computes nothing comparable."""
    first_call: float = 0.0
    times: list[float] = field(default_factory=list)


@dataclass
class Race:
    workload: str
    peer: Contender
    others: list[Contender]
    rtol: float = 1e-4
    before_each: Callable[[], Any] | None = None
    """Runs untimed before each timed call, for example to empty a cache."""

    def run(self, rounds: int) -> None:
        everyone = [self.peer, *self.others]
        for contender in everyone:
            contender.first_call = _seconds(contender.run, calls=1)
        assert self.peer.result is not None
        expected = self.peer.result()
        for contender in self.others:
            if contender.result is not None:
                found = contender.result()
                np.testing.assert_allclose(found, expected, self.rtol, err_msg=self.workload)

        calls = [max(1, int(TURN_SECONDS / _seconds(c.run, calls=1))) for c in everyone]
        for _ in range(rounds):
            for contender, count in zip(everyone, calls, strict=True):
                if self.before_each is not None:
                    self.before_each()
                contender.times.append(_seconds(contender.run, 1 if self.before_each else count))

    def ratio(self, ours: Contender) -> float:
        return statistics.median(self.peer.times) / statistics.median(ours.times)

    def rows(self) -> list[str]:
        """A row under `HEADER` for each of the others."""
        return [self._row(ours) for ours in self.others]

    def _row(self, ours: Contender) -> str:
        by_round = np.divide(self.peer.times, ours.times)
        cells = [self.workload]
        for contender in (self.peer, ours):
            cells += [contender.name, figure(1e3 * statistics.median(contender.times))]
        cells += [figure(self.ratio(ours)), f"{by_round.min():.2f} to {by_round.max():.2f}"]
        return f"| {' | '.join(cells)} | {ours.first_call:.1f} |"


HEADER = [
    "| workload | peer | ms | xutils | ms | ratio | range | first call, s |",
    "|---|---|--:|---|--:|--:|---|--:|",
]


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _seconds(function: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls
