"""What an error bar costs: `python -m benchmarks.bootstrap`."""

import argparse
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import stats
from sklearn.metrics import f1_score

import xutils as xu
from benchmarks.harness import HEADER, Contender, Race
from xutils import metrics as M
from xutils._util import tree_leaves
from xutils.backend import backend_for

SAMPLES, CLASSES, RESAMPLES = 50_000, 90, 1000
BACKENDS = {"NumPy": "numpy", "torch eager": "torch", "JAX": "jax"}
RNG = np.random.default_rng(0)
LABELS = RNG.integers(CLASSES, size=SAMPLES)
SCORES = np.float32(RNG.normal(size=(SAMPLES, CLASSES)) + 3 * np.eye(CLASSES)[LABELS])
F1 = M.F1(CLASSES)
ONE_CLASS = {"pred": lambda x: x[:, 0], "target": lambda y: y == 0}
METRICS = {
    "`Accuracy()`": M.Accuracy(),
    "`F1(90)`": F1,
    "`ConfusionMatrix(90)`": M.ConfusionMatrix(CLASSES),
    "`AUROC()` of one class": M.AUROC().on(**ONE_CLASS),
}


def batches_of(backend: str, size: int, **extras: np.ndarray) -> list[dict[str, Any]]:
    convert, inputs = backend_for(backend).ops.asarray, {"pred": SCORES, "target": LABELS, **extras}
    starts = range(0, SAMPLES, size)
    return [{name: convert(x[i : i + size]) for name, x in inputs.items()} for i in starts]


def feeder(metric: M.Metric, backend: str, batch_size: int) -> Callable[[], xu.Evaluator]:
    """Gives an evaluator that has just seen all samples, and has finished counting them."""
    evaluator, batches = xu.Evaluator({"f1": metric}), batches_of(backend, batch_size)

    def fed() -> xu.Evaluator:
        evaluator.reset()
        for batch in batches:
            evaluator.update(**batch)
        evaluator.state_dict()
        return evaluator

    return fed


def pure_feeder(metric: M.Metric, backend: str, batch_size: int) -> Callable[[], Any]:
    """Gives the state after all samples, through a compiled update where that is the default."""
    extras = {"unit": np.arange(SAMPLES)} if isinstance(metric, M.Bootstrap) else {}
    batches, compiler = batches_of(backend, batch_size, **extras), backend_for(backend).ops.compiler
    update = compiler.jit(metric.update) if compiler.is_on_by_default else metric.update

    def fed() -> Any:
        state = metric.init(backend)
        for batch in batches:
            state = update(state, **batch)
        return [np.asarray(array) for array in state.values()]

    return fed


def f1_by_bincount(target: np.ndarray, pred: np.ndarray) -> float:
    hits, *sizes = (np.bincount(x, minlength=CLASSES) for x in (pred[pred == target], pred, target))
    return float(np.mean(2 * hits / sum(sizes)))


def error_by_scipy(statistic: Callable[..., float]) -> float:
    options = {"n_resamples": RESAMPLES, "batch": 20, "method": "percentile", "rng": 0}
    found = stats.bootstrap((LABELS, SCORES.argmax(1)), statistic, paired=True, **options)
    return float(found.standard_error)


def error_of(fed: Callable[[], xu.Evaluator]) -> float:
    return float(fed().compute()["f1/std_error"])


def against_scipy(rounds: int) -> Iterator[str]:
    """From the scores to the interval. The standard errors must agree within 10%."""
    statistics = {"f1_score": partial(f1_score, average="macro"), "bincount": f1_by_bincount}
    for name, statistic in statistics.items():
        peer = partial(error_by_scipy, statistic)
        ours = {
            label: partial(error_of, feeder(M.Bootstrap(F1, RESAMPLES), backend, 1000))
            for label, backend in BACKENDS.items()
        }
        others = [Contender(label, run, run) for label, run in ours.items()]
        race = Race("interval of macro F1", Contender(f"SciPy, {name}", peer, peer), others, 0.1)
        race.run(rounds)
        yield from race.rows()
    yield f"\nOur standard error is {ours['NumPy']() / peer():.2f} of SciPy's."


def update_costs(rounds: int) -> Iterator[str]:
    """The time of all updates under `Bootstrap`, over that of the bare metric."""
    sizes = (50, 250, 1000, SAMPLES)
    yield from (f"| batch | {' | '.join(f'{n:,}' for n in sizes)} |", "|---|" + "--:|" * len(sizes))
    forms = {"`Evaluator`": feeder, "pure form": pure_feeder}
    for (form, feed), (label, backend) in product(forms.items(), BACKENDS.items()):
        ratios = []
        for size in sizes:
            wrapped, bare = (
                Contender("", feed(metric, backend, size)) for metric in (M.Bootstrap(F1), F1)
            )
            wrapped.result = lambda: None
            race = Race("", wrapped, [bare])
            race.run(rounds)
            ratios.append(f"{race.ratio(bare):.2f}")
        yield f"| {form}, {label} | {' | '.join(ratios)} |"


def method_costs(rounds: int) -> Iterator[str]:
    """The time of the default method, over that of the percentile bootstrap."""
    yield from ("| metric | `compute` | `compare` |", "|---|--:|--:|")
    other = np.float32(SCORES + RNG.normal(size=SCORES.shape))
    for name, metric in {**METRICS, "`EER()` of one class": M.EER().on(**ONE_CLASS)}.items():
        pairs = []
        for method in ("auto", "percentile"):
            pairs.append([xu.Evaluator({"": M.Bootstrap(metric, method=method)}) for _ in "ab"])
            for evaluator, scores in zip(pairs[-1], (SCORES, other), strict=True):
                evaluator.update(scores, LABELS)
        ratios = []
        for call in (lambda a, b: a.compute(), xu.compare):
            default, plain = (Contender("", partial(call, *pair)) for pair in pairs)
            default.result = lambda: None
            race = Race("", default, [plain])
            race.run(rounds)
            ratios.append(f"{race.ratio(plain):.2f}")
        yield f"| {name} | {' | '.join(ratios)} |"


def memory() -> Iterator[str]:
    """In NumPy: the saved state, and the most that `compute` allocates."""
    yield from ("| metric | state, MB | `compute`, MB |", "|---|--:|--:|")
    for name, metric in METRICS.items():
        evaluator = feeder(M.Bootstrap(metric), "numpy", 1000)()
        state = sum(array.nbytes for array in tree_leaves(evaluator.state_dict()["fields"]))
        tracemalloc.start()
        evaluator.compute()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield f"| {name} | {state / 2**20:.2f} | {peak / 2**20:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bootstrap", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(f"{SAMPLES:,} samples, {CLASSES} classes, {RESAMPLES:,} resamples\n")
    print(*HEADER, *against_scipy(rounds), "", sep="\n", flush=True)
    print(*update_costs(rounds), "", *method_costs(rounds), "", *memory(), sep="\n")


if __name__ == "__main__":
    main()
