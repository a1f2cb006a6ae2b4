"""Whether one system is better than another, on the same samples."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np

from xutils._statistics import Replicates, paired_percentiles, paired_test
from xutils._util import InputError, whole_number
from xutils.backend import Array, host
from xutils.reports._outcome import Outcome, Pairing
from xutils.reports._report import Report, report_of


@runtime_checkable
class EvaluatorLike(Protocol):
    """What `compare` needs of an `Evaluator`, which this package must not import."""

    def __finished__(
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
    """Compare two systems by a paired test. Print the result for a table.

    Args:
        a: The baseline: its `Evaluator`, or the `Report` of `evaluate`, `compute` or a trainer.
        b: The same of a system that had the same metrics and samples. Without `unit=`, it must
            have seen them in the same order, and split alike among processes.
        resamples: A p-value can be as low as one over this. By default it is each `Bootstrap`'s.
        sync: Whether to compare the evaluators of all processes together. Then each must call it.
        group: A torch subgroup to sync with, in place of all processes.

    Returns:
        A `Report` with `a`, `b` and their `difference`, b - a, under each result's name. A
        `Bootstrap` adds the difference's interval, `low` and `high`, its `std_error`, and a
        two-sided `p_value`; and `undefined`, if some resamples had no difference.

    >>> from xutils import Evaluator, metrics as M
    >>> old, new = (Evaluator({"mae": M.Bootstrap(M.MAE())}) for _ in range(2))
    >>> truth, errors = np.arange(100.0), np.linspace(1, 50, 100)
    >>> old.update(truth + errors, truth)
    >>> new.update(truth + 0.98 * errors, truth)
    >>> comparison = compare(old, new)
    >>> round(comparison["mae/difference"], 2), comparison["mae/p_value"] < 0.001
    (-0.51, True)
    """
    whole_number("resamples", resamples, least=2, optional=True)
    for system in (a, b):
        _check_system(system)

    def finished(system: EvaluatorLike | Report) -> tuple[Mapping[str, Outcome], int | None]:
        if isinstance(system, EvaluatorLike):
            return system.__finished__(sync, group, resamples)
        return system.__outcomes__, system.samples

    (first, in_a), (second, in_b) = finished(a), finished(b)
    check_same_metrics(
        *[{name: x.description for name, x in own.items()} for own in (first, second)]
    )
    if any(outcome.has_own_rows for outcome in first.values()):
        in_a = in_b = None
    if None not in (in_a, in_b) and in_a != in_b:
        raise ValueError(f"a has seen {in_a} samples and b {in_b}: evaluate both on the same ones")
    results = {}
    for name, outcome in first.items():
        try:
            with host().quiet():
                results[name] = _compared(outcome, second[name], resamples)
        except InputError as error:
            title = outcome.description.partition("(")[0]
            raise InputError(error.args[0], f"{title} {name!r}" if name else title) from None
    slicings = {name: own.slicing for name, own in first.items()}
    return report_of(results, slicings, in_a or in_b)


def check_same_metrics(own: Mapping[str, str], theirs: Mapping[str, str]) -> None:
    differences = [
        f"{name!r} is {own.get(name, 'absent')} here and {theirs.get(name, 'absent')} there"
        for name in sorted({*own, *theirs})
        if own.get(name) != theirs.get(name)
    ]
    if differences:
        raise ValueError(f"the metrics must be configured alike, but {'; '.join(differences)}")


def _check_system(system: Any) -> None:
    if not isinstance(system, (EvaluatorLike, Report)):
        raise TypeError(
            f"compare takes two Evaluators or their Reports, got a {type(system).__name__}: a "
            "state goes into an Evaluator by load_state_dict, and plain numbers cannot be paired"
        )
    if isinstance(system, Report) and not system.__outcomes__:
        raise ValueError(
            "this Report has only numbers, which cannot be paired: pass one that evaluate, compute "
            "or a trainer's adapter gave, and no copy of its entries"
        )


def _compared(a: Outcome, b: Outcome, resamples: int | None) -> Any:
    if a.not_compared is not None:
        raise InputError(a.not_compared)
    if a.pairing is None or b.pairing is None:
        return _in_pairs(_plain, a.result, b.result)
    _check_paired(a.pairing, b.pairing)
    if a.pairing.is_percentile != b.pairing.is_percentile:
        raise InputError('one of a and b has method="percentile": give both the same method')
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
            "Evaluators, or give Bootstrap more"
        )
    test = partial(test, resamples=resamples, level=a.pairing.level)
    return _in_pairs(partial(_tested, test), a.result, b.result)


def _in_pairs(of_pair: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if not isinstance(a, dict) and not isinstance(b, dict):
        return of_pair(a, b)
    keys = [list(own) if isinstance(own, dict) else [] for own in (a, b)]
    if set(keys[0]) != set(keys[1]):
        raise InputError(f"a has the keys {keys[0]} and b {keys[1]}: give both the same")
    return {key: _in_pairs(of_pair, a[key], b[key]) for key in a}


def _plain(a: Array, b: Array) -> dict[str, Array]:
    if a.shape != b.shape or "U" in (a.dtype.kind, b.dtype.kind):  # as of curves, or of ids
        return {"a": a.copy(), "b": b.copy()}
    return {"a": a.copy(), "b": b.copy(), "difference": np.subtract(b, a, dtype=np.float64)}


def _tested(test: Callable[..., dict[str, Array]], a: Replicates, b: Replicates) -> Any:
    result = {**_plain(a.value, b.value), **test(a, b)}
    if not np.any(result["undefined"]):
        del result["undefined"]
    return result


def _check_paired(a: Pairing, b: Pairing) -> None:
    if np.array_equal(a.rows, b.rows) and np.array_equal(a.checksum, b.checksum):
        return
    counts = [int(own.rows.sum()) for own in (a, b)]
    if counts[0] != counts[1]:
        raise InputError(
            f"counted {counts[0]} samples in a and {counts[1]} in b: give both the same samples, "
            "masks and weights"
        )
    if a.has_positions or b.has_positions:
        raise InputError(
            "the samples of a and b do not pair up, as they were shuffled or sharded differently, "
            "or have other targets: pass unit= to both, such as each sample's index in the dataset"
        )
    raise InputError(
        "a and b did not see the same units with the same targets: pass the same unit= and target "
        "for a sample in both, from the dataset and not from its place in a batch"
    )
