"""How often intervals hold a known truth: `python -m benchmarks.coverage [table ...]`."""

import argparse
import multiprocessing
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from benchmarks.simulation import (
    AUROC,
    COMPARED,
    DESIGNS,
    LEVEL,
    MEAN,
    MODELS,
    RARE_F1,
    RATIO,
    RESAMPLES,
    SKEWED,
    WER,
    WITH_UNIT,
    Design,
    Model,
    accuracy,
    auroc,
    comparisons,
    coverage,
    intervals,
    macro_f1,
    mutual_information,
    pearson,
    quantile,
    width_ratios,
)
from xutils import metrics as M

Row = Callable[[int], list[str]]
"""The cells of a table's row, from the number of runs."""


def _covered(name: str, data: str, model: Model, design: Design, runs: int) -> list[str]:
    has_interval = isinstance(model.metric, M.SampleMean) and design.ids is None
    methods = ["Bootstrap", *["Interval"] * has_interval, *["plain"] * bool(model.plain)]
    found = intervals(model, design, runs, *methods)
    shares = {method: f"{coverage(model, own):.1%}" for method, own in found.items()}
    width = f"{np.nanmedian(width_ratios(found)):.2f}" if model.plain else ""
    return [name, data, *[shares.get(x, "") for x in ("Bootstrap", "Interval", "plain")], width]


def _coverage_table(cells: list[tuple[str, str, Model, Design]]) -> tuple[list[str], list[Row]]:
    header = ["metric", "data", "`Bootstrap`", "`Interval`", "plain", "width over plain's"]
    return header, [partial(_covered, *cell) for cell in cells]


def _samples(name: str, model: Model, *sizes: int) -> list[tuple[str, str, Model, Design]]:
    return [(name, f"{n:,} samples", model, Design(n)) for n in sizes]


def _units(name: str, model: Model, *sizes: int) -> list[tuple[str, str, Model, Design]]:
    return [(name, f"{n} units", model, replace(WITH_UNIT, units=n)) for n in sizes]


def main_table() -> tuple[list[str], list[Row]]:
    """500 independent samples, or 100 units of 1 to 9 correlated ones."""
    return _coverage_table(
        [(name, data, m, d) for name, m in MODELS.items() for data, d in DESIGNS.items()]
    )


def hard_table() -> tuple[list[str], list[Row]]:
    """Few units, rare errors, rare classes, skew and bias."""
    return _coverage_table(
        _samples("accuracy of 99%", accuracy(0.99), 100)
        + _samples("accuracy of 99.9%", accuracy(0.999), 1000)
        + _units("accuracy of 99%", accuracy(0.99), 20)
        + _samples("macro F1, rare classes", RARE_F1, 100, 500)
        + _samples("macro F1, 100 classes", macro_f1(1 / np.arange(1, 101)), 500)
        + _samples("AUROC of 0.96", auroc(np.sqrt(2) * ndtri(0.96)), 30)
        + _samples("mean", MEAN, 2, 5, 10, 30)
        + _samples("ratio", RATIO, 5, 10, 30)
        + _units("mean", MEAN, 5, 10, 30)
        + _units("ratio", RATIO, 5, 10, 20, 30)
        + _samples("WER", WER, 5, 10, 30)
        + _samples("macro F1, 5% in one class", macro_f1(np.array([19.0, 1.0]), 0.9), 200)
        + _samples("lognormal mean", SKEWED, 30, 200)
        + _samples("Pearson of 0.9", pearson(0.9), 10, 30)
        + _samples("NMI of 10 classes", mutual_information(), 200)
        + _samples("median", quantile(0.5), 10)
        + _samples("95th percentile", quantile(0.95), 60)
        + _samples("AUROC, 2.5% positives", auroc(positives=0.025), 400)
    )


def buckets_table() -> tuple[list[str], list[Row]]:
    """What could upset the buckets: collisions, the samples' order, and merging."""
    designs = {f"{n:,} units, strings": Design(n, 5, "strings") for n in (10, 100, 2000)}
    designs |= {f"{n:,} sorted": Design(n, period=n) for n in (100, 200, 5000)}
    designs |= {f"4,096 of period {n:,}": Design(4096, period=n) for n in (2, 1024)}
    for n, shards in ((40, 4), (400, 8)):
        designs[f"{n:,} sorted, from {shards} shards"] = Design(n, period=n, shards=shards)
    cells = [("mean", data, MEAN, design) for data, design in designs.items()]
    return _coverage_table(cells)


def _rejected(name: str, data: str, design: Design, runs: int) -> list[str]:
    found = comparisons(COMPARED[name], design, runs)
    is_significant, has_ends = found["p_value"] < 1 - LEVEL, ~np.isnan(found["low"])
    excludes_zero = (found["low"] > 0) | (found["high"] < 0)
    shares = [f"{np.mean(found['p_value'] < alpha):.1%}" for alpha in (0.05, 0.001)]
    return [name, data, *shares, str(np.sum((is_significant != excludes_zero) & has_ends))]


def _null_table(cells: list[tuple[str, str, Design]]) -> tuple[list[str], list[Row]]:
    header = ["metric", "data", "p < 0.05", "p < 0.001", "intervals that contradict p"]
    return header, [partial(_rejected, *cell) for cell in cells]


def few_table() -> tuple[list[str], list[Row]]:
    """How often `compare` calls two equally good systems different, on few units."""
    sizes = (2, 3, 5, 6, 10, 30)
    cells = [(name, f"{n} samples", Design(n)) for name in COMPARED for n in sizes]
    cells = [cell for cell in cells if cell[0] != "median" or cell[2].units == 10]
    for name in ("mean", "accuracy", "macro F1", "AUROC"):
        cells += [(name, f"{n} units", replace(WITH_UNIT, units=n)) for n in sizes]
    return _null_table(cells)


def null_table() -> tuple[list[str], list[Row]]:
    """The same for the sets of the main table."""
    names = ("mean", "accuracy", "macro F1", "AUROC")
    cells = [(name, data, DESIGNS[data]) for name in names for data in [*DESIGNS][:2]]
    return _null_table([*cells, ("mean", *[*DESIGNS.items()][2])])


def _found(name: str, model: Model, size: int, luck: float, gain: float, runs: int) -> list[str]:
    found = comparisons(model, Design(size), runs, luck, separately=True)
    is_covered = (found["low"] <= gain) & (gain <= found["high"])
    shares = [f"{np.mean(x):.1%}" for x in (found["p_value"] < 0.05, found["apart"], is_covered)]
    return [name, str(size), f"{gain:.3f}", *shares]


def power_table() -> tuple[list[str], list[Row]]:
    """How often a true gain is found in independent samples, and held by its interval."""

    def of_accuracy(rate: float, size: int, luck: float) -> tuple[Any, ...]:
        return (
            f"accuracy of {rate:.0%}",
            accuracy(rate),
            size,
            luck,
            ndtr(ndtri(rate) + luck) - rate,
        )

    cells = [("mean", MEAN, 500, 0.06, 0.06), ("mean", MEAN, 5, 0.5, 0.5)]
    cells += [of_accuracy(0.8, 500, 0.16), of_accuracy(0.8, 30, 0.16), of_accuracy(0.99, 200, 0.16)]
    cells += [("AUROC", AUROC, 500, 0.06, auroc(1.2 + 2 * 0.06).truth - AUROC.truth)]
    header = ["metric", "samples", "gain", "p < 0.05", "separate intervals apart", "covered"]
    return header, [partial(_found, *cell) for cell in cells]


TABLES = {
    "main": main_table,
    "hard": hard_table,
    "buckets": buckets_table,
    "few": few_table,
    "null": null_table,
    "power": power_table,
}


def _line(table: str, runs: int, row: int) -> str:
    return f"| {' | '.join(TABLES[table]()[1][row](runs))} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; all by default")
    parser.add_argument("--runs", type=int, default=2000)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"unknown tables {sorted(unknown)}: choose from {', '.join(TABLES)}")
    error = np.sqrt(LEVEL * (1 - LEVEL) / options.runs)
    print(f"{options.runs:,} runs a row, of {RESAMPLES:,} resamples each, at a level of {LEVEL}.")
    print(f"A share near 95% or 5% has a standard error of {100 * error:.1f} points.")
    print('"plain" is a percentile bootstrap of the same data and units, without buckets.')
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in options.tables or TABLES:
            header, rows = TABLES[name]()
            print(f"\n{TABLES[name].__doc__}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
            for line in pool.imap(partial(_line, name, options.runs), range(len(rows))):
                print(line, flush=True)


if __name__ == "__main__":
    main()
