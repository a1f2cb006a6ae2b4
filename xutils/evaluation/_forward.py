"""A model's forward pass, alone or in one step with the metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from xutils._engine import Advance, ByMetric, Collection, Inputs, batch_length, given_to
from xutils._util import is_array
from xutils.backend import Array, Kernels, arrays_for, called
from xutils.evaluation._row_count import hiders_in

Step = Callable[[Any, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Forward:
    """It holds no weights, which would be constants of a compiled step: those are arguments."""

    build: Callable[[Any, Any], Any]
    carried_by: Callable[[Any, Any, Any], Any] | None
    step: Step | None
    collection: Collection
    by_name: bool = False
    """Whether a batch's inputs are a dict of the model's keyword arguments."""

    def outputs(
        self, ops: Kernels | None, rows: int, weights: Any, carried: Any, batch: Any
    ) -> tuple[Inputs, Any]:
        """The arguments for `update`, and the state that the model carries on from the call."""
        model = self.build(weights, carried)
        if self.step is None:
            given: Any = {"pred": called(model, self.by_name, batch[0]), **labels_of(batch)}
        else:
            given = self.step(model, batch)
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
        return dict(given), self.carried_by(model, weights, carried) if self.carried_by else None

    def with_metrics(
        self, ops: Kernels, rows: int, weights: Any, carried: Any, batch: Any, state: ByMetric
    ) -> tuple[Advance, list[Any], Any]:
        arguments, carried = self.outputs(ops, rows, weights, carried, batch)
        given = given_to(self.collection, arguments)
        length = batch_length(self.collection, given, rows)
        advance = self.collection.array_stage.step(ops, length, state, given)
        return advance, hiders_in(given), carried


def labels_of(batch: Any) -> Inputs:
    """What follows the inputs in a batch that needs no `step`."""
    return dict(zip(("target", "mask"), batch[1:]))


def _has_a_row_mask(batch: Any) -> bool:
    mask: Array = batch.get("mask") if isinstance(batch, Mapping) else None
    return is_array(mask) and mask.ndim == 1 and arrays_for(mask)[0].kind(mask) == "bool"
