"""Whether one system is better than another, on the same samples."""

from typing import Any

import numpy as np

from xutils._engine import CHECKSUM, POSITIONS, ROWS, Fields, Plan, Resampling, describe, for_each
from xutils._util import InputError, tree_map
from xutils.backend import Array, host
from xutils.evaluation._evaluator import Evaluator, check_same_metrics
from xutils.evaluation._report import Report
from xutils.evaluation._row_count import samples_in
from xutils.evaluation._updater import report_of

_TIE = 1e-12  # relative: what rounding leaves of a difference of zero


def compare(a: Evaluator, b: Evaluator, *, sync: bool = False, group: Any = None) -> Report:
    """Compare two systems by a paired bootstrap. Print the result for a table.

    Args:
        a: The baseline's evaluator, updated in this process or loaded from its state.
        b: An evaluator of the same metrics that saw the same samples. Without `unit=`, it must
            have seen them in the same order, and split alike among processes.
        sync: Whether to compare the results of all processes together. Then each must call it.
        group: A torch subgroup to sync with, in place of all processes.

    Returns:
        A `Report` with `a`, `b` and their `difference`, b - a, under each result's name. A
        `Bootstrap` adds the difference's interval, `low` and `high`, and a two-sided `p_value`;
        and `undefined`, if some resamples had no difference.

    >>> from xutils import metrics as M
    >>> old, new = (Evaluator({"mae": M.Bootstrap(M.MAE())}) for _ in range(2))
    >>> truth, errors = np.arange(100.0), np.linspace(1, 50, 100)
    >>> old.update(truth + errors, truth)
    >>> new.update(truth + 0.98 * errors, truth)
    >>> comparison = compare(old, new)
    >>> round(comparison["mae/difference"], 2), comparison["mae/p_value"] < 0.001
    (-0.51, True)
    """
    for evaluator in (a, b):
        if not isinstance(evaluator, Evaluator):
            raise TypeError(
                f"compare takes two Evaluators, got a {type(evaluator).__name__}: a report has no "
                "samples left to pair, and a state goes into one by load_state_dict"
            )
    (plans, first), (others, second) = a.__gathered__(sync, group), b.__gathered__(sync, group)
    check_same_metrics(*[{n: describe(p.metric) for n, p in x.items()} for x in (plans, others)])
    counts = samples_in(first), samples_in(second)
    if any(plan.traits.regroup for plan in plans.values()):
        counts = None, None  # those are of rows, of which each system may have its own
    if None not in counts and counts[0] != counts[1]:
        raise ValueError(
            f"a has seen {counts[0]} samples and b {counts[1]}: evaluate both on the same ones"
        )
    report = report_of(for_each(plans, _compared, first, second), plans, first)
    report.samples = counts[0] or counts[1]
    return report


def _compared(plan: Plan, first: Fields, second: Fields) -> Any:
    (_, first), (plan, second) = plan.regrouped(first), plan.regrouped(second)
    resampling = plan.traits.resampling
    if resampling is None:
        return _in_pairs(_plain, plan.finish(first), plan.finish(second))
    results = _resampled(plan, first), _resampled(plan, second)
    _check_paired(first, second)
    return _in_pairs(lambda a, b: _paired(resampling, *a, *b), *results)


def _in_pairs(of_pair: Any, a: Any, b: Any) -> Any:
    if not isinstance(a, dict) and not isinstance(b, dict):
        return of_pair(a, b)
    keys = [list(own) if isinstance(own, dict) else [] for own in (a, b)]
    if set(keys[0]) != set(keys[1]):
        raise InputError(f"a has the keys {keys[0]} and b {keys[1]}: give both the same")
    compared = ["mean"] if set(a) == {"mean", "low", "high"} else a  # not an Interval's ends
    return {key: _in_pairs(of_pair, a[key], b[key]) for key in compared}


def _plain(a: Array, b: Array) -> dict[str, Array]:
    if a.shape != b.shape or "U" in (a.dtype.kind, b.dtype.kind):  # as of curves, or of ids
        return {"a": a, "b": b}
    with host().quiet():
        return {"a": a, "b": b, "difference": np.subtract(b, a, dtype=np.float64)}


def _resampled(plan: Plan, saved: Fields) -> Any:
    """Each result beside those of the resamples."""
    plan, totals = plan.checked(saved)
    assert plan.traits.resampling is not None
    with host().quiet():
        results = plan.unless_faulty(host(), totals, plan.traits.resampling.results(host(), totals))
    return tree_map(lambda value, each: (np.asarray(value), each), *results)


def _paired(resampling: Resampling, a: Array, each_a: Array, b: Array, each_b: Array) -> Any:
    with host().quiet():
        each = each_b - each_a
        each[np.abs(each) < _TIE * np.abs(each_a)] = 0
        interval = resampling.interval(host(), each)
        # The level at which the interval would reach zero, with the result itself as one resample.
        beyond = np.minimum(np.sum(each <= 0, axis=0), np.sum(each >= 0, axis=0))
        p_value = np.minimum(1, (2 * beyond + 1) / (len(each) - interval["undefined"] + 1))
    result = {**_plain(a, b), "low": interval["low"], "high": interval["high"]}
    result["p_value"] = np.where(np.isnan(interval["low"]), np.nan, p_value)
    if np.any(interval["undefined"]):
        result["undefined"] = interval["undefined"]
    return result


def _check_paired(first: Fields, second: Fields) -> None:
    if all(np.array_equal(first[name], second[name]) for name in (ROWS, CHECKSUM)):
        return
    counts = [int(saved[ROWS].sum()) for saved in (first, second)]
    if counts[0] != counts[1]:
        raise InputError(
            f"counted {counts[0]} samples in a and {counts[1]} in b: give both the same samples, "
            "masks and weights"
        )
    if first[POSITIONS] or second[POSITIONS]:
        raise InputError(
            "the samples of a and b do not pair up, as they were shuffled or sharded differently, "
            "or have other targets: pass unit= to both, such as each sample's index in the dataset"
        )
    raise InputError(
        "a and b did not see the same units with the same targets: pass the same unit= and target "
        "for a sample in both, from the dataset and not from its place in a batch"
    )
