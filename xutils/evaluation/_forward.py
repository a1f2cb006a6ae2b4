"""A model's forward pass, alone or in one step with the metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from xutils._tree import is_array, tree_leaves
from xutils.backend import Array, Arrays, arrays_for
from xutils.backend.models import Blueprint
from xutils.evaluation._padding import fingerprints
from xutils.evaluation._suite import Advance, ByMetric, Suite, any_array
from xutils.metrics._checks import InputError
from xutils.metrics._sources import Inputs, to_backend

Step = Callable[[Any, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class AsItIs(Blueprint):
    """For a callable whose weights are out of reach: it stands in their place."""

    def build(self, weights: Any, counters: Any) -> Any:
        return weights


@dataclass(frozen=True)
class Forward:
    blueprint: Blueprint
    step: Step | None

    def run(self, weights: Any, counters: Any, batch: Any) -> tuple[Inputs, Any]:
        """The arguments for `Evaluator.update`, and the model's counters after the call."""
        model = self.blueprint.build(weights, counters)
        if self.step is not None:
            given = self.step(model, batch)
        else:
            mask = batch[2] if len(batch) == 3 else None
            given = {"pred": model(batch[0]), "target": batch[1], "mask": mask}
        if not isinstance(given, Mapping):
            raise ValueError(
                f'step must return a dict such as {{"pred": ..., "target": ...}}, '
                f"got a {type(given).__name__}"
            )
        if "mask" not in given and _has_a_row_mask(batch):
            raise ValueError(
                'the batch has a "mask" of its rows, which may hide padding, but step returned '
                'none: return it too, or "mask": None to count every row'
            )
        return {k: v for k, v in given.items() if v is not None}, self.blueprint.counters(model)


def _has_a_row_mask(batch: Any) -> bool:
    mask: Array = batch.get("mask") if isinstance(batch, Mapping) else None
    return is_array(mask) and mask.ndim == 1 and arrays_for(mask)[0].kind(mask) == "bool"


class Outcome(NamedTuple):
    advance: Advance
    counters: Any
    fingerprints: list[Array] | None
    """Of the metrics' inputs; None if padding cannot be masked out of them."""


@dataclass(frozen=True)
class Pipeline:
    """The forward pass and all metrics. With no `forward`, a batch is the metrics' inputs."""

    forward: Forward | None
    suite: Suite

    def step(
        self, ops: Arrays, state: ByMetric, weights: Any, counters: Any, batch: Any, rows: Array
    ) -> Outcome:
        """`rows` has an entry for each row of the batch, false for padding."""
        given = batch
        if self.forward is not None:
            given, counters = self.forward.run(weights, counters, batch)
        advance, prints = ops.on_mesh(partial(self._measure, ops), state, given, rows)
        return Outcome(advance, counters, prints)

    def _measure(
        self, ops: Arrays, state: ByMetric, given: Inputs, rows: Array
    ) -> tuple[Advance, list[Array] | None]:
        suite, like = self.suite, any_array(state)
        suite.check_all_read(given)
        routed = suite.route(ops, {**to_backend(ops, given, like), "_rows": rows}, like)

        arrays = [leaf for leaf in tree_leaves(routed) if is_array(leaf)]
        if all(array.shape[:1] == rows.shape for array in arrays):
            try:
                deltas = suite.measure(ops, routed, rows)
                return suite.advance(ops, state, deltas), fingerprints(ops, arrays)
            except InputError:
                pass  # a metric's samples are not the batch's rows; any other cause comes up again
        return suite.advance(ops, state, suite.measure(ops, routed)), None
