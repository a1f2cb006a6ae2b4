"""How often `compare` is right about seeds, many systems, tasks and power, and how fast it is.

Run `python -m benchmarks.comparisons [table ...]`.
"""

import argparse
import itertools
import multiprocessing
import time
import tracemalloc
import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import ndtr

import xutils as xu
from benchmarks.simulation import COMPARED, Model, run_of
from xutils import metrics as M

ALPHA, UNITS = 0.05, 200


@dataclass(frozen=True)
class Noise:
    """The variance of each source in one run's mean luck, in multiples of 1 / `UNITS`."""

    seed: float = 0.0
    """A run's luck on all samples alike."""
    system: float = 0.0
    """A system's luck on each sample, which its runs share."""
    run: float = 0.0
    """A run's own luck on each sample."""

    def std_error(self, a: int, b: int) -> float:
        return float(np.sqrt(((self.seed + self.run) * (1 / a + 1 / b) + 2 * self.system) / UNITS))


NOISES = {
    "the seeds": Noise(seed=3, system=0.02, run=0.05),
    "both": Noise(seed=0.3, system=0.1, run=0.1),
    "the samples": Noise(seed=0.01, system=0.3, run=0.05),
    "each run's luck on each sample": Noise(system=0.005, run=0.4),
}


def _generator(*keys: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def report_of(metric: M.Metric, **inputs: Any) -> xu.Report:
    evaluator = xu.Evaluator({"m": metric})
    evaluator.update(**inputs)
    return evaluator.compute()


def systems(
    rng: np.random.Generator,
    model: Model,
    noise: Noise,
    seeds: list[int],
    gain: float = 0.0,
    units: int = UNITS,
) -> list[list[xu.Report]]:
    """Evaluate systems, each with so many `seeds`, on a new test set. The last one has a `gain`."""
    case, shared = rng.normal(size=(2, units, 1))
    metric, found = M.Bootstrap(model.metric), []
    for place, count in enumerate(seeds):
        own = 0.7 * shared + np.sqrt(noise.system) * rng.normal(size=(units, 1))
        own += gain if place == len(seeds) - 1 else 0.0
        offsets = np.sqrt(noise.seed / UNITS) * rng.normal(size=count)
        lucks = [own + x + np.sqrt(noise.run) * rng.normal(size=(units, 1)) for x in offsets]
        found.append([report_of(metric, **run_of(model.inputs(rng, case, x), 0)) for x in lucks])
    return found


def share_significant(name: str, noise: str, a: int, b: int, errors: float, runs: int) -> float:
    """How often two systems differ at p < 0.05, if b gains so many standard `errors` of a mean."""
    rng, gain = _generator(name, noise, a, b, errors), errors * NOISES[noise].std_error(a, b)
    pairs = (systems(rng, COMPARED[name], NOISES[noise], [a, b], gain) for _ in range(runs))
    return float(np.mean([xu.compare(*pair)["m/p_value"] < ALPHA for pair in pairs]))


def share_with_any_finding(
    name: str, count: int, seeds: int, all_pairs: bool, runs: int, units: int = UNITS
) -> float:
    """How often any of `count` equal systems is found to differ from another."""
    rng, found = _generator(name, count, seeds, all_pairs), []
    noise = NOISES["both"] if seeds > 1 else Noise(system=0.5)
    for _ in range(runs):
        each = systems(rng, COMPARED[name], noise, [seeds] * count, units=units)
        report = xu.compare(dict(enumerate(each)), baseline=None if all_pairs else 0)
        found.append(any(p < ALPHA for key, p in report.items() if key.endswith("/p_value")))
    return float(np.mean(found))


def over_tasks(
    average: str, sizes: list[int], runs: int, last: float = 0.85
) -> tuple[float, float]:
    """How often a mean over tasks holds the truth, and how often two equal means differ.

    The tasks' accuracies rise to `last`. Each system is better than the other on some tasks, by
    amounts that cancel in the mean.
    """
    rng, rates = _generator(average, sizes), np.linspace(0.35, last, len(sizes))
    weights = np.array(sizes if average == "weighted" else [1] * len(sizes), float)
    shifts = 0.04 * (-1.0) ** np.arange(len(sizes))
    shifts -= np.average(shifts, weights=weights)
    group, truth = np.repeat(np.arange(len(sizes)), sizes), np.average(rates, weights=weights)
    metric, found = M.Bootstrap(M.Grouped(M.Mean(), len(sizes), average=average)), []
    for _ in range(runs):
        shared, *own = rng.normal(size=(3, len(group)))
        a, b = (
            report_of(metric, values=ndtr(0.8 * shared + 0.6 * x) < rate[group], group=group)
            for x, rate in zip(own, (rates, rates + shifts), strict=True)
        )
        p_value = xu.compare(a, b, metrics="m/mean")["m/mean/p_value"]
        found.append((a["m/mean/low"] <= truth <= a["m/mean/high"], p_value < ALPHA))
    covered, significant = np.mean(found, axis=0)
    return float(covered), float(significant)


def _pair(rng: np.random.Generator, data: str, gain: float, units: int) -> list[Any]:
    if data == "three seeds":
        return systems(rng, COMPARED["mean"], Noise(0.03, 0.2, 0.1), [3, 3], gain, units)
    if data == "a mean":
        return systems(rng, COMPARED["mean"], Noise(system=0.5), [1, 1], gain, units)
    # One system alone is right on this share of the samples, or on more if the gain needs it.
    differing = max({"20% of answers differ": 0.2, "1% of answers differ": 0.01}[data], gain)
    draws, metric = rng.random(units), M.Bootstrap(M.Mean())
    only_b = draws < (differing + gain) / 2
    return [
        report_of(metric, values=x | (draws > 0.5)) for x in ((draws < differing) & ~only_b, only_b)
    ]


def powers(data: str, units: int, runs: int) -> tuple[float, float]:
    """How often a test finds the difference that a pilot calls detectable.

    The second figure is for 70% of that difference, on as many units as the pilot asks for.
    """
    rng = _generator(data, units)
    pilots = [xu.compare(*_pair(rng, data, 0.0, units)) for _ in range(21)]
    pilot = sorted(pilots, key=lambda x: x["m/detectable"])[10]  # the median
    smaller = 0.7 * pilot["m/detectable"]

    def share(gain: float, units: int) -> float:
        pairs = (_pair(rng, data, gain, units) for _ in range(runs))
        return float(np.mean([xu.compare(*pair)["m/p_value"] < ALPHA for pair in pairs]))

    return share(pilot["m/detectable"], units), share(smaller, pilot.units_needed("m", smaller))


def _seeds_row(name: str, noise: str, a: int, b: int, runs: int) -> list[Any]:
    false = share_significant(name, noise, a, b, 0, runs)
    found = share_significant(name, noise, a, b, 5, runs // 4) if name == "mean" else ""
    return [name, noise, f"{a} and {b}", false, found]


def _many_row(name: str, seeds: int, all_pairs: bool, runs: int) -> list[Any]:
    runs //= 8 if all_pairs else 2
    share = share_with_any_finding(name, 50, seeds, all_pairs, runs)
    return [name, str(seeds), "all pairs" if all_pairs else "a baseline", str(runs), share]


def _tasks_row(average: str, sizes: list[int], last: float, runs: int) -> list[Any]:
    named = f"{len(sizes)} of {sizes[0]}" if len(set(sizes)) == 1 else ", ".join(map(str, sizes))
    return [average, named, f"35% to {last:.0%}", *over_tasks(average, sizes, runs // 2, last)]


def _power_row(data: str, units: int, runs: int) -> list[Any]:
    return [data, str(units), *powers(data, units, runs // 2)]


TABLES = {
    "seeds": (
        ["metric", "most noise comes from", "seeds", "equal", "a gain of 5 standard errors"],
        _seeds_row,
        [
            *(("mean", noise, *n) for n in ((3, 3), (5, 5), (1, 3)) for noise in NOISES),
            *(("accuracy", noise, 3, 3) for noise in NOISES),
            ("macro F1", "both", 3, 3),
        ],
    ),
    "many": (
        ["metric", "seeds", "against", "runs", "any false finding"],
        _many_row,
        [("mean", 1, False), ("accuracy", 1, False), ("mean", 3, False), ("mean", 1, True)],
    ),
    "tasks": (
        ["average", "tasks", "accuracies", "the interval holds the truth", "equal means differ"],
        _tasks_row,
        [
            ("macro", [100] * 4, 0.85),
            ("macro", [20, 50, 200, 1000], 0.85),
            ("macro", [1000, 20], 0.95),
            ("macro", [10] * 20, 0.95),
            ("weighted", [20, 50, 200, 1000], 0.85),
        ],
    ),
    "power": (
        ["data", "units", "`detectable`", "`units_needed`"],
        _power_row,
        [
            *(("a mean", units) for units in (10, 500)),
            ("20% of answers differ", 500),
            ("1% of answers differ", 500),
            ("three seeds", 200),
        ],
    ),
}


def _line(table: str, runs: int, row: tuple[Any, ...]) -> str:
    cells = TABLES[table][1](*row, runs)
    return f"| {' | '.join(x if isinstance(x, str) else f'{x:.1%}' for x in cells)} |"


def speed(count: int = 50, size: int = 2000, sampled_pairs: int = 10) -> None:
    """Time all pairs, from each sample's score. SciPy's loop is timed on some pairs and scaled."""
    rng = np.random.default_rng(0)
    lucks = 0.8 * rng.normal(size=size) + 0.6 * rng.normal(size=(count, size))
    scores = 1.0 * (lucks > np.linspace(0, -0.5, count)[:, None])
    pairs = list(itertools.combinations(scores, 2))

    def ours() -> None:
        metric = M.Bootstrap(M.Mean())
        xu.compare({str(i): report_of(metric, values=x) for i, x in enumerate(scores)})

    def scipy(resamples: int) -> None:
        for a, b in pairs[:sampled_pairs]:
            options = {"permutation_type": "samples", "vectorized": True, "n_resamples": resamples}
            stats.permutation_test([b - a], np.mean, **options)

    def seconds(function: Any) -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    own = seconds(ours)
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    print(f"\n{len(pairs):,} pairs take {own:.1f} s and {peak / 1e6:.0f} MB.")
    tracemalloc.stop()
    for resamples in (999, 9999):
        theirs = seconds(partial(scipy, resamples)) * len(pairs) / sampled_pairs
        print(f"SciPy with {resamples:,} resamples takes {theirs:.0f} s: {theirs / own:.0f} times.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparisons", description=__doc__)
    names = [*TABLES, "speed"]
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--runs", type=int, default=2000)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(names):
        parser.error(f"unknown tables {sorted(unknown)}: choose from {', '.join(names)}")
    for name in options.tables or names:
        if name == "speed":
            speed()
            continue
        header, _, rows = TABLES[name]
        print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
        with multiprocessing.get_context("spawn").Pool() as pool:
            for line in pool.imap(partial(_line, name, options.runs), rows):
                print(line, flush=True)


if __name__ == "__main__":
    main()
