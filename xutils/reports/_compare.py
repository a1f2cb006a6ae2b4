"""`compare`: paired tests of systems that were evaluated on the same samples."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from xutils._statistics import CORRECTIONS, corrected
from xutils._util import check_choice, check_integer, flatten_names, repeated, tree_map
from xutils.reports._differences import Difference, Request, differences, is_wanted
from xutils.reports._report import Report, build_report
from xutils.reports._results import is_under
from xutils.reports._runs import EvaluatorLike, Run, check_baseline, runs_of
from xutils.reports._significance import described, resamples_needed

_Run = EvaluatorLike | Mapping[str, Any]
_Pair = tuple[str, str, str]
"""The prefix of a pair's results, and the labels of its two systems."""


def compare(
    a: _Run | Sequence[_Run],
    b: _Run | Sequence[_Run] | None = None,
    resamples: int | None = None,
    *,
    baseline: str | None = None,
    metrics: str | Sequence[str] | None = None,
    correction: Literal["auto", "holm", "benjamini-hochberg"] | None = "auto",
    sync: bool = False,
    group: Any = None,
) -> Report:
    """Compare systems by paired tests. Printing the result shows a table.

    A system is an `Evaluator`, or the `Report` of `evaluate`, `compute` or a trainer, or a dict of
    these by task. A list of such runs holds the seeds of one system, and the test then covers both
    the training runs and the test set.

    Only metrics under `Bootstrap` are tested. A metric under `Interval` raises an error, and so do
    systems with different metrics, sample counts or samples. The samples are checked by a checksum
    of the units and their targets. A metric that needs no target, such as `Mean`, has its order
    checked only if you pass `target=` anyway. For a ranking metric with `unit=`, only the units are
    checked.

    Args:
        a: The baseline. Without `b`, a dict from the name of each system to that system.
        b: Another system, with the same metrics and samples. Without `unit=`, the samples must have
            had the same order and the same split among processes.
        resamples: The number of resamples; more give a more precise p-value. By default each
            `Bootstrap` uses its own number.
        baseline: The named system that each of the others is compared with. By default, all pairs
            are compared.
        metrics: The names of the results to compare; by default all.
        correction: How to correct the p-values for their number, all together. "auto" is Holm's
            method for named systems, and None for `a` and `b`.
        sync: Whether to merge the evaluators of all processes first. Every process must then call
            `compare`.
        group: A torch subgroup to sync with, in place of all processes.

    Returns:
        A `Report` with `a`, `b` and their `difference`, b - a, under each result's name. A
        `Bootstrap` adds the difference's interval, `low` and `high`, its `std_error`, a two-sided
        `p_value`, and `detectable`, the least true difference that would be found in 80% of such
        tests. A correction keeps the uncorrected `raw_p_value`. If the difference was NaN in some
        resamples, `undefined` counts them. With named systems, each name starts with that of `b`,
        as in "ours/acc/p_value", or in all pairs with both, as in "ours vs base/acc/p_value".

    Notes:
        **Two single runs** are tested on the buckets of units that `Bootstrap` keeps. The interval
        excludes zero exactly where the uncorrected p-value is below `1 - level`.

        - With 6 units or more, the test is a permutation test that flips the sign of each unit's
          contribution to the difference. The contributions come from the jackknife, so the two
          systems' scores may be on different scales. For a mean, the test is exact while at most 11
          buckets differ, and for right and wrong answers it is then McNemar's exact test. A result
          that is not a mean must also pass Student's paired t-test.
        - With fewer units, no pattern of signs is as rare as 0.05. The test is then Student's
          paired t-test, or the sign test if all differences have the same size. At a `level` above
          0.95, or under a correction, this rule applies to a few more units.
        - If the systems differ by the same amount in every unit, the test is the sign test. The
          interval is NaN, unless the metric is bounded and the difference is zero or its whole
          range.
        - A result that moves in jumps, such as a quantile, gets Student's test, with the standard
          error from the metric's own `resamples`.
        - With `Bootstrap(method="percentile")`, the p-value is `(2k + 1) / (resamples + 1)`, where
          `k` resampled differences lie at zero or on its rarer side. For a correction, `compare`
          draws enough resamples from an `Evaluator`. A report that kept too few raises an error.

        **The precision of a p-value** near 0.05 is about 0.007 with the default 1,000 resamples,
        and `resamples=` improves it without a new evaluation. The number of sign patterns is the
        power of two above twice `resamples`, and more than 2^28 flipped numbers raise an error.
        Among more than 128 units some share a bucket, so the p-value also varies with the `seed` of
        the `Bootstrap`. On WinoGrande's 1,267 answers it ranged from 0.038 to 0.052, where
        McNemar's test gives 0.045.

        Small p-values are not limited by `resamples`, so a correction for many tests can still
        reject. Where at most 24 patterns reach the observed difference, the tail is estimated again
        by importance sampling, to about 10% of its size.

        **With several seeds**, `a` and `b` are means over the runs. The variance of their
        difference is the variance between seeds, plus the jackknife variance of the seeds' mean,
        minus the part that both contain, which is each run's luck on each unit. Student's test then
        uses the harmonic mean of Welch's degrees of freedom and the jackknife's, weighted by their
        shares of the variance. The two means must also pass the test of single runs. The runs of
        one system are assumed to be independent of the other's, so the test is too cautious if both
        share their seeds' luck. A single run that is compared with a list is assumed to vary
        between seeds as the list does.

        **A macro average over tasks** may weight a small task heavily. Its test therefore allows
        for one more differing unit in the smallest task in which at most two units differ.

        `detectable` is based on the power of Student's test, by a normal approximation of the
        noncentral t distribution. Under a correction it uses the strictest threshold, `1 - level`
        divided by the number of tests. Where units tie, as right and wrong answers do, a difference
        also needs about eight units that differ, even if the systems have agreed so far.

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
    check_choice("correction", correction, ("auto", *CORRECTIONS, None))
    systems, pairs = _named(a, baseline) if b is None else _two(a, b, baseline)
    method = ("holm" if b is None else None) if correction == "auto" else correction
    wanted = [metrics] if isinstance(metrics, str) else metrics or None

    runs = {name: runs_of(name, x, resamples, sync, group) for name, x in systems.items()}
    first = runs[pairs[0][1]][0]
    numbers = _tested_numbers(first, wanted)
    family = len(pairs) * sum(numbers.values()) if method else 1
    pairings = [own for name in numbers if numbers[name] and (own := first.outcomes[name].pairing)]
    needed = max((resamples_needed(x, x.resamples, family) or 0 for x in pairings), default=0)
    if needed and not resamples and not any(run.is_kept for own in runs.values() for run in own):
        resamples = needed
        runs = {name: runs_of(name, x, resamples, sync, group) for name, x in systems.items()}
    request = Request(wanted, resamples, family)
    trees = [
        (prefix + name, tree)
        for prefix, x, y in pairs
        for name, tree in differences(runs[x], runs[y], request).items()
    ]
    if twice := repeated(name for name, _ in trees):
        raise ValueError(f"two results would be named {twice[0]!r}: rename a system")
    report = _report_of(dict(trees), method, first, [prefix for prefix, _, _ in pairs])
    if b is None:
        sides = (
            'In "x vs y", b is x and a is y.'
            if baseline is None
            else f"The baseline, a, is {baseline!r}."
        )
        report.__remarks__ = (sides, *report.__remarks__)
    return report


def _two(a: Any, b: Any, baseline: Any) -> tuple[dict[str, Any], list[_Pair]]:
    if baseline is not None:
        raise TypeError("of two systems, the first is the baseline: leave out baseline=")
    return {"a": a, "b": b}, [("", "a", "b")]


def _named(systems: Any, baseline: Any) -> tuple[dict[str, Any], list[_Pair]]:
    """Return the systems by their labels, and the pairs to compare."""
    if isinstance(systems, Report) or not isinstance(systems, Mapping) or len(systems) < 2:
        raise TypeError(
            "compare takes two systems, or a dict of two or more by name, as in "
            "compare({'base': a, 'ours': b})"
        )
    if baseline is None:
        named = [(f"{b} vs {a}/", a, b) for a, b in itertools.combinations(systems, 2)]
    else:
        check_baseline(baseline, systems)
        named = [(f"{b}/", baseline, b) for b in systems if b != baseline]
    pairs = [(prefix, repr(a), repr(b)) for prefix, a, b in named]
    return {repr(name): system for name, system in systems.items()}, pairs


def _tested_numbers(run: Run, wanted: Sequence[str] | None) -> dict[str, int]:
    """Count each metric's wanted numbers that have a test. A name that is not there is an error."""
    leaves = {name: flatten_names({name: x.result}) for name, x in run.outcomes.items()}
    known = [name for own in leaves.values() for name in own]
    for metric in wanted or ():
        if not any(is_under(name, metric) for name in known):
            raise ValueError(f"metrics= names {metric!r}, but the results are {known}")
    return {
        metric: sum(x.value.size for name, x in own.items() if is_wanted(name, wanted))
        for metric, own in leaves.items()
        if run.outcomes[metric].pairing is not None
    }


def _report_of(
    trees: dict[str, Any], correction: str | None, run: Run, prefixes: list[str]
) -> Report:
    """Correct all p-values together, and flatten the differences. `run` is any of the runs."""
    tested: dict[str, Difference] = {n: x for n, x in flatten_names(trees).items() if x.test}
    raw = [x.entries["p_value"] for x in tested.values()]
    together = corrected(np.concatenate([[], *map(np.ravel, raw)]), correction)
    count = int(np.count_nonzero(~np.isnan(together)))
    family = max(count, 1) if correction else 1
    tests = {name: replace(x.test, family=family) for name, x in tested.items() if x.test}
    each = np.split(together, np.cumsum([p.size for p in raw])) if raw else []
    for (name, difference), before, after in zip(tested.items(), raw, each, strict=False):
        if correction:
            difference.entries.update(p_value=after.reshape(before.shape), raw_p_value=before)
        difference.entries["detectable"] = tests[name].detectable()
    slicings = {p + name: x.slicing for p in prefixes for name, x in run.outcomes.items()}
    counts = {run.samples[name] for name in run.outcomes if prefixes[0] + name in trees}
    report = build_report(
        tree_map(lambda difference: difference.entries, trees),
        {name: slicings[name] for name in trees},
        counts.pop() if len(counts) == 1 else None,
    )
    report.__tests__ = tests
    report.__remarks__ = tuple(described(tests.values(), correction, count))
    return report
