"""The differences between two systems' results, with their tests before any correction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xutils._statistics import Agreement, Replicates, over_runs, paired_percentiles, paired_test
from xutils._util import InputError
from xutils.backend import Array, host
from xutils.reports._outcome import Pairing
from xutils.reports._results import is_under
from xutils.reports._runs import Run
from xutils.reports._significance import Test, names_of_tests, resamples_needed


@dataclass(frozen=True)
class Difference:
    """One array of a metric's result, for both systems."""

    entries: dict[str, Array]
    """What a comparison reports: `a`, `b`, `difference` and the results of the test."""
    test: Test | None = None


class Request(NamedTuple):
    wanted: Sequence[str] | None
    """The names of the results to compare, or None for all."""
    resamples: int | None
    family: int
    """The most tests that the p-values will be corrected for."""


def differences(a: Sequence[Run], b: Sequence[Run], request: Request) -> dict[str, Any]:
    """Compare two systems' runs. Each metric gives a tree of `Difference`s."""
    runs = [*a, *b]
    described = [
        {name: x.description for name, x in run.outcomes.items() if _may_hold(name, request.wanted)}
        for run in runs
    ]
    for run, own in zip(runs[1:], described[1:], strict=True):
        check_same_metrics(described[0], own, f"in {runs[0].label}", f"in {run.label}")
    trees = {}
    for name, description in described[0].items():
        try:
            with host().ignore_float_errors():
                trees[name] = _compare_metric(name, a, b, request)
        except InputError as error:
            title = description.partition("(")[0]
            raise InputError(error.args[0], f"{title} {name!r}" if name else title) from None
    return trees


def check_same_metrics(
    ours: Mapping[str, str], theirs: Mapping[str, str], here: str = "here", there: str = "there"
) -> None:
    """Raise unless two dicts of metrics' descriptions are equal."""
    unlike = [
        f"{name!r} is {ours.get(name, 'absent')} {here} and {theirs.get(name, 'absent')} {there}"
        for name in sorted({*ours, *theirs})
        if ours.get(name) != theirs.get(name)
    ]
    if unlike:
        raise ValueError(f"the metrics must be configured alike, but {'; '.join(unlike)}")


def is_wanted(name: str, wanted: Sequence[str] | None) -> bool:
    return wanted is None or any(is_under(name, x) for x in wanted)


def _may_hold(name: str, wanted: Sequence[str] | None) -> bool:
    """Whether `name` is wanted, or a wanted result is nested under it."""
    return is_wanted(name, wanted) or any(is_under(x, name) for x in wanted or ())


def _compare_metric(name: str, a: Sequence[Run], b: Sequence[Run], request: Request) -> Any:
    runs = [*a, *b]
    outcomes = [run.outcomes[name] for run in runs]
    for run in runs[1:]:
        _check_same_samples(name, runs[0], run)
    if outcomes[0].not_compared is not None:
        raise InputError(outcomes[0].not_compared)
    pairings = [outcome.pairing for outcome in outcomes if outcome.pairing is not None]
    slices, by_slice = outcomes[0].slicing.names, _alike_by_slice(pairings)

    def of_results(path: str, results: list[Any], own_slice: str | None = None) -> Any:
        if not any(isinstance(result, dict) for result in results):
            sides = results[: len(a)], results[len(a) :]
            if not is_wanted(path, request.wanted):
                return {}
            if not pairings:
                return _untested(*sides)
            agreement = _agreement(by_slice, slices, own_slice, results[0].value.ndim)
            return _tested(*sides, pairings, agreement, request)
        keys = [list(result) if isinstance(result, dict) else [] for result in results]
        for run, own in zip(runs, keys, strict=True):
            if set(own) != set(keys[0]):
                raise InputError(
                    f"{runs[0].label} has the keys {keys[0]} and {run.label} {own}: give both the "
                    "same keys"
                )
        chosen = [key for key in keys[0] if _may_hold(f"{path}/{key}", request.wanted)]
        return {
            key: of_results(f"{path}/{key}", [x[key] for x in results], own_slice or key)
            for key in chosen
        }

    return of_results(name, [outcome.result for outcome in outcomes])


def _untested(a: Sequence[Array], b: Sequence[Array]) -> Difference:
    first, second = _mean_of_runs(a), _mean_of_runs(b)
    entries = {"a": first, "b": second}
    # Curves of different lengths, and ids, have no difference.
    if first.shape == second.shape and "U" not in (first.dtype.kind, second.dtype.kind):
        entries["difference"] = np.subtract(second, first, dtype=np.float64)
    return Difference(entries)


def _mean_of_runs(arrays: Sequence[Array]) -> Array:
    if all(np.array_equal(array, arrays[0]) for array in arrays[1:]):
        return arrays[0].copy()
    if arrays[0].dtype.kind == "U" or len({array.shape for array in arrays}) > 1:
        raise InputError(
            "the seeds' results differ in length or hold text, so they have no mean: name the "
            "other results in metrics="
        )
    return np.asarray(np.mean(arrays, axis=0, dtype=np.float64))


def _alike_by_slice(pairings: Sequence[Pairing]) -> Array:
    """Flag the blocks and slices in which all runs have one state. Only a jackknife needs them."""
    if not pairings or pairings[0].is_percentile:
        return None
    contents = np.array([pairing.contents for pairing in pairings])
    return np.isclose(contents[0], contents[1:], rtol=1e-14, atol=0).all(axis=0)


def _agreement(
    by_slice: Array, slices: tuple[str, ...] | None, own: str | None, ndim: int
) -> Agreement | None:
    """Choose the flags of a result that has `ndim` axes and the first key `own`."""
    if by_slice is None:
        return None
    if slices == ():  # the slices are the first axis of the result
        return Agreement(by_slice, by_slice.reshape(*by_slice.shape, *[1] * (ndim - 1)))
    flags = by_slice[:, slices.index(own)] if slices and own in slices else by_slice.all(axis=1)
    return Agreement(by_slice, flags.reshape(-1, *[1] * ndim))


def _tested(
    a: Sequence[Replicates],
    b: Sequence[Replicates],
    pairings: Sequence[Pairing],
    agreement: Agreement | None,
    request: Request,
) -> Difference:
    pairing, runs = pairings[0], (len(a), len(b))
    resamples = request.resamples or pairing.resamples
    test: Callable[..., dict[str, Array]]
    if agreement is not None:
        test = partial(paired_test, agreement=agreement, resamples=resamples, family=request.family)
    elif needed := resamples_needed(pairing, resamples, request.family):
        raise InputError(
            f"a percentile bootstrap has too few resamples to find a difference among "
            f"{request.family:,} tests: give it resamples={needed}, or use the default method"
        )
    elif resamples <= (kept := min(own.resamples for own in pairings)):
        test = paired_percentiles
        a, b = ([replace(x, resampled=x.resampled[:resamples]) for x in side] for side in (a, b))
    else:
        raise InputError(
            f"a report keeps only its {kept:,} resamples of a percentile bootstrap: compare the "
            "Evaluators instead"
        )
    entries, variance = over_runs(partial(test, level=pairing.level), a, b, pairing.level)
    if not np.any(entries["undefined"]):
        del entries["undefined"]
    is_permutation = entries.pop("is_permutation", False)
    names = names_of_tests(entries["p_value"], is_permutation, runs, pairing.is_percentile)
    values = _untested([run.value for run in a], [run.value for run in b]).entries
    return Difference(values | entries, Test(names, pairing.level, runs, pairing.units, variance))


def _check_same_samples(name: str, a: Run, b: Run) -> None:
    """Raise unless two runs saw the same samples, and their bootstraps the same buckets."""
    sizes, outcome = (a.samples[name], b.samples[name]), a.outcomes[name]
    if None not in sizes and sizes[0] != sizes[1]:
        raise ValueError(
            f"{a.label} has seen {sizes[0]} samples and {b.label} {sizes[1]}: use the same data"
        )
    ours, theirs, both = outcome.pairing, b.outcomes[name].pairing, f"{a.label} and {b.label}"
    if ours is None or theirs is None:
        return
    if ours.is_percentile != theirs.is_percentile:
        raise InputError(f'only one of {both} has method="percentile": give both the same method')
    if np.array_equal(ours.rows, theirs.rows) and np.array_equal(ours.checksum, theirs.checksum):
        return
    counts = [int(side.rows.sum()) for side in (ours, theirs)]
    if counts[0] != counts[1]:
        raise InputError(
            f"counted {counts[0]} samples in {a.label} and {counts[1]} in {b.label}: give both the "
            "same samples, masks and weights"
        )
    if ours.has_positions or theirs.has_positions:
        raise InputError(
            f"the samples of {both} do not pair up, as they were shuffled or sharded differently "
            "or their targets differ: pass unit= to both, such as each sample's dataset index"
        )
    raise InputError(
        f"{both} did not see the same units with the same targets: give each sample the same "
        "target and unit= in both, such as its index in the dataset (not in the batch)"
    )
