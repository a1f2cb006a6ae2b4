"""`compare`: paired tests of two systems that were evaluated on the same samples."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from xutils._statistics import Replicates, paired_percentiles, paired_test
from xutils._util import InputError, check_integer
from xutils.backend import Array, host
from xutils.reports._outcome import Outcome, Pairing
from xutils.reports._report import Report, build_report


@runtime_checkable
class EvaluatorLike(Protocol):
    """What `compare` needs of an `Evaluator`, which this package must not import."""

    def __compute_outcomes__(
        self, sync: bool, group: Any, resamples: int | None
    ) -> tuple[dict[str, Outcome], int | None]: ...


def compare(
    a: EvaluatorLike | Report,
    b: EvaluatorLike | Report,
    resamples: int | None = None,
    *,
    sync: bool = False,
    group: Any = None,
) -> Report:
    """Compare two systems by a paired test. Printing the result shows a table.

    Args:
        a: The baseline: its `Evaluator`, or the `Report` of `evaluate`, `compute` or a trainer.
        b: The `Evaluator` or `Report` of another system, with the same metrics and samples. Without
            `unit=`, the samples must have had the same order and the same split among processes.
        resamples: The number of resamples; a p-value can be as low as `1 / resamples`. By default
            each `Bootstrap` uses its own number.
        sync: Whether to merge the evaluators of all processes first. Every process must then call
            `compare`.
        group: A torch subgroup to sync with, in place of all processes.

    Returns:
        A `Report` with `a`, `b` and their `difference`, b - a, under each result's name. A
        `Bootstrap` adds the difference's interval, `low` and `high`, its `std_error`, and a
        two-sided `p_value`. If the difference was NaN in some resamples, `undefined` counts them.

    >>> from xutils import Evaluator, metrics as M
    >>> old, new = (Evaluator({"mae": M.Bootstrap(M.MAE())}) for _ in range(2))
    >>> truth, errors = np.arange(100.0), np.linspace(1, 50, 100)
    >>> old.update(truth + errors, truth)
    >>> new.update(truth + 0.98 * errors, truth)
    >>> comparison = compare(old, new)
    >>> round(comparison["mae/difference"], 2), comparison["mae/p_value"] < 0.001
    (-0.51, True)
    """
    check_integer("resamples", resamples, least=2, optional=True)
    _check_system(a)
    _check_system(b)

    def outcomes_of(system: EvaluatorLike | Report) -> tuple[Mapping[str, Outcome], int | None]:
        if isinstance(system, EvaluatorLike):
            return system.__compute_outcomes__(sync, group, resamples)
        return system.__outcomes__, system.samples

    (first, samples_a), (second, samples_b) = outcomes_of(a), outcomes_of(b)
    check_same_metrics(*[{n: x.description for n, x in side.items()} for side in (first, second)])
    if any(outcome.has_own_rows for outcome in first.values()):
        samples_a = samples_b = None
    if None not in (samples_a, samples_b) and samples_a != samples_b:
        raise ValueError(f"a has seen {samples_a} samples and b {samples_b}: use the same data")
    results = {}
    for name, outcome in first.items():
        try:
            with host().ignore_float_errors():
                results[name] = _compare_metric(outcome, second[name], resamples)
        except InputError as error:
            title = outcome.description.partition("(")[0]
            raise InputError(error.args[0], f"{title} {name!r}" if name else title) from None
    slicings = {name: outcome.slicing for name, outcome in first.items()}
    return build_report(results, slicings, samples_a or samples_b)


def check_same_metrics(ours: Mapping[str, str], theirs: Mapping[str, str]) -> None:
    """Raise unless two dicts of metrics' descriptions are equal."""
    differences = [
        f"{name!r} is {ours.get(name, 'absent')} here and {theirs.get(name, 'absent')} there"
        for name in sorted({*ours, *theirs})
        if ours.get(name) != theirs.get(name)
    ]
    if differences:
        raise ValueError(f"the metrics must be configured alike, but {'; '.join(differences)}")


def _check_system(system: Any) -> None:
    if not isinstance(system, (EvaluatorLike, Report)):
        is_state = isinstance(system, Mapping) and "fields" in system
        cure = "load the state into an Evaluator" if is_state else "pass the result of evaluate"
        kind = type(system).__name__
        raise TypeError(f"compare takes two Evaluators or their Reports, got a {kind}: {cure}")
    if isinstance(system, Report) and not system.__outcomes__:
        raise ValueError(
            "this Report has only numbers, which cannot be paired: compute it again with evaluate, "
            "compute or a trainer's adapter. A copy, or an earlier release's pickle, has no states"
        )


def _compare_metric(a: Outcome, b: Outcome, resamples: int | None) -> Any:
    if a.not_compared is not None:
        raise InputError(a.not_compared)
    if a.pairing is None or b.pairing is None:
        return _map_pairs(_difference, a.result, b.result)
    _check_paired(a.pairing, b.pairing)
    if a.pairing.is_percentile != b.pairing.is_percentile:
        raise InputError('only one of a and b has method="percentile": give both the same method')
    resamples = resamples or a.pairing.resamples
    test: Callable[..., dict[str, Array]]
    if not a.pairing.is_percentile:
        are_alike = np.isclose(a.pairing.contents, b.pairing.contents, rtol=1e-14, atol=0)
        test = partial(paired_test, are_alike=are_alike)
    elif resamples <= (kept := min(a.pairing.resamples, b.pairing.resamples)):
        test = paired_percentiles
    else:
        raise InputError(
            f"a report keeps only its {kept:,} resamples of a percentile bootstrap: compare the "
            "Evaluators instead"
        )
    test = partial(test, resamples=resamples, level=a.pairing.level)
    return _map_pairs(partial(_with_test, test), a.result, b.result)


def _map_pairs(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply `function` to the matching leaves of two nested results."""
    if not isinstance(a, dict) and not isinstance(b, dict):
        return function(a, b)
    keys = [list(side) if isinstance(side, dict) else [] for side in (a, b)]
    if set(keys[0]) != set(keys[1]):
        raise InputError(f"a has the keys {keys[0]} and b {keys[1]}: give both the same keys")
    return {key: _map_pairs(function, a[key], b[key]) for key in a}


def _difference(a: Array, b: Array) -> dict[str, Array]:
    if a.shape != b.shape or "U" in (a.dtype.kind, b.dtype.kind):  # such as curves or ids
        return {"a": a.copy(), "b": b.copy()}
    return {"a": a.copy(), "b": b.copy(), "difference": np.subtract(b, a, dtype=np.float64)}


def _with_test(test: Callable[..., dict[str, Array]], a: Replicates, b: Replicates) -> Any:
    result = {**_difference(a.value, b.value), **test(a, b)}
    if not np.any(result["undefined"]):
        del result["undefined"]
    return result


def _check_paired(a: Pairing, b: Pairing) -> None:
    """Raise unless both bootstraps saw the same samples in the same buckets."""
    if np.array_equal(a.rows, b.rows) and np.array_equal(a.checksum, b.checksum):
        return
    counts = [int(side.rows.sum()) for side in (a, b)]
    if counts[0] != counts[1]:
        raise InputError(
            f"counted {counts[0]} samples in a and {counts[1]} in b: give both the same samples, "
            "masks and weights"
        )
    if a.has_positions or b.has_positions:
        raise InputError(
            "the samples of a and b do not pair up, as they were shuffled or sharded differently "
            "or their targets differ: pass unit= to both, such as each sample's dataset index"
        )
    raise InputError(
        "a and b did not see the same units with the same targets: give each sample the same "
        "target and unit= in both, such as its index in the dataset (not in the batch)"
    )
