"""Named metrics, and the one step that updates them all."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, cast

from xutils._tree import is_array, tree_map
from xutils.backend import Array, Arrays
from xutils.metrics import Metric
from xutils.metrics._checks import InputError
from xutils.metrics._saved import schema_of
from xutils.metrics._schema import Fields, host
from xutils.metrics._sources import Inputs, check_all_read

ByMetric = dict[str, Fields]


class Advance(NamedTuple):
    """What a step gives back."""

    merged: ByMetric
    """The new values of the fields that it was given and that the batch touched."""
    loose: ByMetric
    """Deltas of the other fields: those that grow, and those of newly found keys."""


@dataclass(frozen=True)
class Suite:
    """Hashable, so that equal metrics share their compiled steps."""

    metrics: tuple[tuple[str, Metric], ...]

    @classmethod
    def of(cls, metrics: Mapping[str, Metric]) -> "Suite":
        if not isinstance(metrics, Mapping) or not metrics:
            raise ValueError(
                f'metrics must be a dict of names to metrics, as in {{"acc": Accuracy()}}, '
                f"got {metrics!r:.60}"
            )
        for name, metric in metrics.items():
            if not isinstance(name, str) or not isinstance(metric, Metric):
                raise ValueError(
                    f"metrics must map strings to instances such as Accuracy() or "
                    f'create("accuracy"), got {name!r}: {metric!r}'
                )
            try:
                hash(metric)
            except TypeError as error:
                raise ValueError(
                    f"the options of {name!r} must be hashable ({error}): use numbers and tuples"
                ) from None
        return cls(tuple(metrics.items()))

    def check_all_read(self, given: Inputs) -> None:
        if given.keys() <= {"pred", "target"}:
            return
        check_all_read([route for _, metric in self.metrics for route in metric._routes], given)

    def route(self, ops: Arrays, given: Inputs, like: Array) -> dict[str, Inputs]:
        """Each metric's own inputs."""
        routed = {}
        for name, metric in self.metrics:
            try:
                routed[name] = metric._route(ops, given, like)
            except InputError as error:
                raise blamed(error, name, metric) from None
        return routed

    def measure(self, ops: Arrays, routed: dict[str, Inputs], rows: Array = None) -> ByMetric:
        deltas = {}
        for name, metric in self.metrics:
            try:
                deltas[name] = metric._deltas(ops, routed[name], rows)
            except InputError as error:
                raise blamed(error, name, metric) from None
        return deltas

    def advance(self, ops: Arrays, state: ByMetric, deltas: ByMetric) -> Advance:
        merged: ByMetric = {}
        loose: ByMetric = {}
        for name, metric in self.metrics:
            held, merged[name], loose[name] = state[name], {}, {}
            for field, delta in deltas[name].items():
                if field in held:
                    merged[name][field] = metric._schema[field].merge(ops, held[field], delta)
                else:
                    loose[name][field] = delta
        return Advance(merged, loose)

    def step(self, ops: Arrays, state: ByMetric, given: Inputs) -> Advance:
        def run(state: ByMetric, given: Inputs) -> Advance:
            routed = self.route(ops, given, any_array(state))
            return self.advance(ops, state, self.measure(ops, routed))

        return cast(Advance, ops.on_mesh(run, state, given))

    @property
    def is_built_in(self) -> bool:
        return all(_is_built_in(metric) for _, metric in self.metrics)

    def runs_elsewhere(self, ops: Arrays, like: Array) -> bool:
        """Whether `step_elsewhere` is cheaper than compiling for a shape that comes once.

        A user's code may be written for one framework, so it never leaves that.
        """
        elsewhere = ops.instead_of_compiling(like)
        return elsewhere is ops or (elsewhere is not None and self.is_built_in)

    def step_elsewhere(self, ops: Arrays, state: ByMetric, given: Inputs, like: Array) -> Advance:
        """`step`, measured wherever the backend runs what it does not compile."""
        if ops.instead_of_compiling(like) is ops:
            return self.step(ops, state, given)
        routed = self.route(ops, given, like)
        with host().quiet():
            saved = self.measure(
                host(), tree_map(lambda x: ops.to_numpy(x) if is_array(x) else x, routed)
            )
        deltas = {n: schema_of(m, saved[n]).restore(ops, saved[n], like) for n, m in self.metrics}
        return self.advance(ops, state, deltas)


def _is_built_in(metric: Metric) -> bool:
    """Whether it runs none of the user's code."""
    options = [getattr(metric, option.name) for option in dataclasses.fields(metric)]
    if any(map(callable, [*options, *metric._all_sources().values()])):
        return False
    inner = [option for option in options if isinstance(option, Metric)]
    return type(metric).__module__.startswith("xutils.") and all(map(_is_built_in, inner))


def any_array(state: ByMetric) -> Array:
    """One array of a state, for its device."""
    return next(iter(state.values()))["bad_weights"]


def blamed(error: InputError, name: str, metric: Metric) -> InputError:
    return InputError(error.args[0], f"{type(metric).__name__} {name!r}")
