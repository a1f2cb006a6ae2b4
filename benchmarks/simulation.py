"""Simulated test sets with a known truth, and the intervals and comparisons that they get.

A sample has two standard normal traits: its `case` makes its target, and its `luck` how well a
system does on it. Correlating or ordering them leaves their distributions, and so the truth, alone.
"""

import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

import xutils as xu
from xutils import metrics as M

RESAMPLES, LEVEL, BLOCK = 1000, 0.95, 50
WITHIN_UNITS, BETWEEN_SYSTEMS = 0.5, 0.9  # the traits' correlations
Inputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Model:
    metric: M.Metric
    truth: float
    inputs: Callable[..., Inputs]
    """From a generator, `case` and `luck`. Each array has a column for each run."""
    plain: Callable[[np.ndarray, Inputs], np.ndarray] | None = None
    """The metric of one run, for each row of counts of its samples. It uses no xutils."""
    columns: Callable[[int], M.Metric] | None = None
    """The same metric of each column: one pass over the resamples then serves many runs."""


def mean_of(truth: float, values: Callable[..., Any], weights: Any = np.ones_like) -> Model:
    def inputs(rng, case, luck):
        return {"values": values(case, luck), "weights": weights(case)}

    def plain(counts, run):
        return counts @ (run["values"] * run["weights"]) / (counts @ run["weights"])

    return Model(M.Mean(), truth, inputs, plain)


def accuracy(rate: float) -> Model:
    return mean_of(rate, lambda case, luck: 1.0 * (luck > -ndtri(rate)))


def macro_f1(shares: np.ndarray, rate: float = 0.8) -> Model:
    """Each class is recalled at `rate`, and else taken for any other alike."""
    classes, shares = len(shares), shares / shares.sum()
    predicted = rate * shares + (1 - rate) * (1 - shares) / (classes - 1)

    def inputs(rng, case, luck):
        target = np.searchsorted(np.cumsum(shares)[:-1], ndtr(case))
        wrong = (target + rng.integers(1, classes, target.shape)) % classes
        return {"pred": np.where(luck > -ndtri(rate), target, wrong), "target": target}

    def plain(counts, run):
        pred, target = np.eye(classes)[run["pred"]], np.eye(classes)[run["target"]]
        hits, sizes = counts @ (pred * target), counts @ (pred + target)
        return np.sum(2 * hits / np.maximum(sizes, 1), axis=1) / np.count_nonzero(sizes, axis=1)

    return Model(M.F1(classes), np.mean(2 * rate * shares / (shares + predicted)), inputs, plain)


def auroc(gap: float = 1.2, positives: float = 0.3) -> Model:
    """The two classes' scores are normal, and `gap` apart."""

    def inputs(rng, case, luck):
        target = case < ndtri(positives)
        return {"pred": (luck + gap / 2) * np.where(target, 1, -1), "target": 1 * target}

    def plain(counts, run):
        order = np.argsort(run["pred"])
        counts, is_positive = counts[:, order], run["target"][order] == 1
        positive, below = counts[:, is_positive], np.cumsum(counts * ~is_positive, axis=1)
        pairs = positive.sum(axis=1) * below[:, -1]
        return np.sum(positive * below[:, is_positive], axis=1) / np.where(pairs, pairs, np.nan)

    return Model(M.AUROC(), ndtr(gap / np.sqrt(2)), inputs, plain, partial(M.AUROC, average=None))


def quantile(q: float) -> Model:
    return Model(M.Quantile(q), ndtri(q), lambda rng, case, luck: {"values": luck})


def pearson(rho: float) -> Model:
    def inputs(rng, case, luck):
        return {"pred": _blend(case, luck, rho**2), "target": case}

    return Model(M.Pearson(), rho, inputs)


def mutual_information(classes: int = 10, rate: float = 0.25) -> Model:
    """A cluster is the class at `rate`, and else any other alike."""
    shares = np.array([rate, *[(1 - rate) / (classes - 1)] * (classes - 1)])
    truth = 1 + np.sum(shares * np.log(shares)) / np.log(classes)
    inputs = macro_f1(np.ones(classes), rate).inputs
    return Model(M.NormalizedMutualInfo(classes, classes), truth, inputs)


def of_sentences(metric: M.Metric, truth: float = 0.0) -> Model:
    """Sentences of about 15 words, of which a system gets a fifth wrong."""

    def inputs(rng, case, luck):
        pred, target = np.empty((2, *case.shape), object)
        for index in np.ndindex(case.shape):
            words = np.arange(4 + int(np.exp(2.2 + 0.6 * case[index]))).astype(str)
            is_wrong = rng.random(len(words)) < ndtr(-1 - 0.6 * luck[index])
            pred[index], target[index] = " ".join(np.where(is_wrong, "x", words)), " ".join(words)
        return {"pred": pred, "target": target}

    return Model(metric, truth, inputs)


def on_another_scale(model: Model) -> Model:
    """The second of two systems that are drawn in turn gives its scores 100 times as large."""
    scales = itertools.cycle([1, 100])

    def inputs(rng, case, luck):
        own = model.inputs(rng, case, luck)
        return {**own, "pred": next(scales) * own["pred"]}

    return replace(model, inputs=inputs)


MEAN = mean_of(0, lambda case, luck: luck)
SKEWED = mean_of(np.exp(0.5), lambda case, luck: np.exp(luck))
# Long samples have lower rates. Weighting by exp(0.8 case) moves the mean of `case` to 0.8.
RATIO = mean_of(
    ndtr((-1 - 0.3 * 0.8) / np.sqrt(1 + 0.3**2 + 0.5**2)),
    lambda case, luck: ndtr(-1 - 0.3 * case - 0.5 * luck),
    lambda case: np.exp(3 + 0.8 * case),
)
ACCURACY, F1, AUROC = accuracy(0.8), macro_f1(np.ones(5)), auroc()
RARE_F1 = macro_f1(1 / np.arange(1, 21) ** 1.5)  # the rarest of 20 classes has 0.5%
WER = of_sentences(M.WER(), ndtr(-1 / np.sqrt(1 + 0.6**2)))
MODELS = {"mean": MEAN, "ratio": RATIO, "macro F1": F1, "AUROC": AUROC}
COMPARED = {
    "mean": MEAN,
    "accuracy": ACCURACY,
    "WER": WER,
    "BLEU": of_sentences(M.BLEU()),
    "macro F1": F1,
    "AUROC": AUROC,
    "AUROC, on two scales": on_another_scale(AUROC),
    "median": quantile(0.5),
}


@dataclass(frozen=True)
class Design:
    """How a test set is drawn, and how it reaches the evaluator."""

    units: int
    size: int = 1
    """The mean number of samples in a unit. They have from 1 to `2 * size - 1`."""
    ids: str | None = None
    """What `unit=` gets: "0 to n-1", "strings", or nothing."""
    period: int | None = None
    """Luck rises over each stretch of this many samples. With `units`, the set is sorted."""
    shards: int = 1
    """How many evaluators take the samples in turn, to be merged."""

    def unit_of_each(self, rng: np.random.Generator) -> np.ndarray:
        return np.repeat(np.arange(self.units), rng.integers(1, 2 * self.size, self.units))

    def trait(self, rng: np.random.Generator, unit: np.ndarray, runs: int) -> np.ndarray:
        shared, own = rng.normal(size=(self.units, runs)), rng.normal(size=(len(unit), runs))
        return _blend(shared[unit], own, WITHIN_UNITS)

    def ordered(self, luck: np.ndarray) -> np.ndarray:
        if self.period is None:
            return luck
        ranks = np.argsort(np.argsort(np.arange(len(luck)) % self.period, kind="stable"))
        return np.sort(luck, axis=0)[ranks]

    def extras(self, rng: np.random.Generator, unit: np.ndarray) -> Inputs:
        if self.ids == "strings":
            return {"unit": np.char.add(f"speaker {rng.integers(10**9)}-", unit.astype(str))}
        return {"unit": unit} if self.ids else {}


INDEPENDENT, WITH_UNIT = Design(500), Design(100, 5, "0 to n-1")
DESIGNS = {
    "independent": INDEPENDENT,
    "correlated, `unit=`": WITH_UNIT,
    "correlated, no `unit=`": replace(WITH_UNIT, ids=None),
}


def _blend(shared: np.ndarray, own: np.ndarray, correlation: float) -> np.ndarray:
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own


def _blocks(model: Model, design: Design, runs: int) -> Iterator[tuple[Any, int, int]]:
    """A generator, a number of runs and a seed. The runs of a block share units and resamples."""
    rng = np.random.default_rng(zlib.crc32(f"{model.truth:.6f} {design}".encode()))
    step = BLOCK if model.columns else 1
    for start in range(0, runs, step):
        yield rng, min(step, runs - start), int(rng.integers(2**31))


def run_of(inputs: Inputs, column: int) -> Inputs:
    return {name: array[:, column] for name, array in inputs.items()}


def evaluated(model: Model, inputs: Inputs, extras: Inputs, seed: int, shards: int = 1) -> Any:
    """An evaluator that has seen all the runs in `inputs`."""
    if model.columns:
        metric = model.columns(next(iter(inputs.values())).shape[1])
    else:
        metric, inputs = model.metric, run_of(inputs, 0)
    parts = [
        xu.Evaluator({"m": M.Bootstrap(metric, RESAMPLES, LEVEL, seed)}) for _ in range(shards)
    ]
    for index, part in enumerate(parts):
        part.update(**{name: x[index::shards] for name, x in (inputs | extras).items()})
    for part in parts[1:]:
        parts[0].merge(part)
    return parts[0]


def ends(report: xu.Report) -> np.ndarray:
    return np.column_stack([report["m/low"], report["m/high"]])


def _by_plain_bootstrap(model: Model, inputs: Inputs, unit: np.ndarray, seed: int) -> np.ndarray:
    units, runs = unit.max() + 1, next(iter(inputs.values())).shape[1]
    drawn = np.random.default_rng(seed).integers(0, units, (RESAMPLES, units))
    cells = (drawn + units * np.arange(RESAMPLES)[:, None]).ravel()
    counts = 1.0 * np.bincount(cells, minlength=drawn.size).reshape(drawn.shape)[:, unit]
    each = [model.plain(counts, run_of(inputs, run)) for run in range(runs)]
    return np.nanquantile(each, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1).T


def _by_interval(model: Model, inputs: Inputs, column: int) -> np.ndarray:
    evaluator = xu.Evaluator({"m": M.Interval(model.metric, LEVEL)})
    evaluator.update(**run_of(inputs, column))
    return ends(evaluator.compute())


def intervals(model: Model, design: Design, runs: int, *methods: str) -> Inputs:
    """Each run's low and high end, by each of "Bootstrap", "Interval" and "plain"."""
    found: dict[str, list[np.ndarray]] = {name: [] for name in methods}
    for rng, block, seed in _blocks(model, design, runs):
        unit = design.unit_of_each(rng)
        case, luck = design.trait(rng, unit, block), design.trait(rng, unit, block)
        inputs, extras = model.inputs(rng, case, design.ordered(luck)), design.extras(rng, unit)
        if "Bootstrap" in methods:
            evaluator = evaluated(model, inputs, extras, seed, design.shards)
            found["Bootstrap"].append(ends(evaluator.compute()))
        if "plain" in methods:
            known = unit if design.ids else np.arange(len(unit))
            found["plain"].append(_by_plain_bootstrap(model, inputs, known, seed))
        if "Interval" in methods:
            found["Interval"] += [_by_interval(model, inputs, run) for run in range(block)]
    return {name: np.concatenate(parts) for name, parts in found.items()}


def coverage(model: Model, found: np.ndarray) -> float:
    """A run without an interval counts as a miss."""
    return float(np.mean((found[:, 0] <= model.truth) & (model.truth <= found[:, 1])))


def width_ratios(found: Inputs) -> np.ndarray:
    """`Bootstrap`'s over the plain one's, where that has a width."""
    ours, plain = (np.diff(found[name])[:, 0] for name in ("Bootstrap", "plain"))
    return ours[plain > 0] / plain[plain > 0]


def comparisons(
    model: Model, design: Design, runs: int, gain: float = 0, separately: bool = False
) -> Inputs:
    """Each run's `p_value`, `low` and `high` where b has `gain` more luck than a.

    `separately` adds whether the two systems' own intervals lie `apart`.
    """
    found: dict[str, list[np.ndarray]] = {}
    for rng, block, seed in _blocks(model, design, runs):
        unit = design.unit_of_each(rng)
        case, shared, *own = (design.trait(rng, unit, block) for _ in range(4))
        lucks = [_blend(shared, own[0], BETWEEN_SYSTEMS), _blend(shared, own[1], BETWEEN_SYSTEMS)]
        extras = design.extras(rng, unit)
        pair = [
            evaluated(model, model.inputs(rng, case, luck + more), extras, seed).compute()
            for luck, more in zip(lucks, (0, gain), strict=True)
        ]
        report = xu.compare(*pair)
        results = {key: report[f"m/{key}"] for key in ("p_value", "low", "high")}
        if separately:
            a, b = (ends(own) for own in pair)
            results["apart"] = (a[:, 1] < b[:, 0]) | (b[:, 1] < a[:, 0])
        for key, values in results.items():
            found.setdefault(key, []).append(np.atleast_1d(values))
    return {key: np.concatenate(parts) for key, parts in found.items()}
