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
    """What the first run computed; None for a yardstick that computes nothing comparable."""
    goal: float | None = None
    """The least ratio of the peer's time to this one's that we aim for."""
    first_call: float = 0.0
    times: list[float] = field(default_factory=list)


@dataclass
class Race:
    workload: str
    peer: Contender
    others: list[Contender]
    rtol: float = 1e-4


def run(race: Race, rounds: int) -> list[str]:
    """A table row for each of the others."""
    everyone = [race.peer, *race.others]
    for contender in everyone:
        contender.first_call = _seconds(contender.run, calls=1)
    assert race.peer.result is not None
    expected = race.peer.result()
    for contender in race.others:
        if contender.result is not None:
            np.testing.assert_allclose(
                contender.result(), expected, race.rtol, err_msg=race.workload
            )

    calls = [max(1, int(TURN_SECONDS / _seconds(c.run, calls=2))) for c in everyone]
    for _ in range(rounds):
        for contender, count in zip(everyone, calls, strict=True):
            contender.times.append(_seconds(contender.run, count))
    return [_row(race, contender) for contender in race.others]


HEADER = [
    "| workload | peer | ms | xutils | ms | ratio | range | goal | first call, s |",
    "|---|---|--:|---|--:|--:|---|--:|--:|",
]


def _row(race: Race, ours: Contender) -> str:
    peer_time, our_time = statistics.median(race.peer.times), statistics.median(ours.times)
    ratio, by_round = peer_time / our_time, np.divide(race.peer.times, ours.times)
    goal = "" if ours.goal is None else f"{ours.goal:g}" + ("" if ratio >= ours.goal else " missed")
    cells = [
        race.workload,
        race.peer.name,
        _figure(1e3 * peer_time),
        ours.name,
        _figure(1e3 * our_time),
    ]
    cells += [
        f"{ratio:.2f}",
        f"{by_round.min():.2f} to {by_round.max():.2f}",
        goal,
        f"{ours.first_call:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _seconds(function: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls
