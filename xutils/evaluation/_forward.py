"""A model's forward pass, alone or in one step with the metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from xutils._engine import (
    ByMetric,
    Collection,
    Inputs,
    StepOutput,
    batch_length,
    given_to,
    is_one_sample,
)
from xutils._util import KeyPath, is_array
from xutils.backend import Array, Kernels, arrays_for, call_model
from xutils.evaluation._mean_loss import lacks_count, with_labels
from xutils.evaluation._precision import call_narrowed
from xutils.evaluation._row_count import hiders_in

Step = Callable[[Any, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Forward:
    """It holds no weights, which would be constants of a compiled step: those are arguments."""

    build: Callable[[Any, Any], Any]
    next_carried: Callable[[Any, Any, Any], Any] | None
    step: Step | None
    collection: Collection
    by_name: bool = False
    """Whether a batch's inputs are a dict of the model's keyword arguments."""
    narrowed: tuple[KeyPath, ...] = ()
    """The places in a batch whose float64 the step gets as float32."""

    def outputs(
        self, ops: Kernels | None, rows: int, weights: Any, carried: Any, batch: Any
    ) -> tuple[Inputs, Any]:
        """The arguments for `update`, and the state that the model carries on from the call."""
        model = self.build(weights, carried)
        if self.step is None:
            given: Any = {"pred": call_model(model, self.by_name, batch[0]), **labels_of(batch)}
        elif self.narrowed:
            given = call_narrowed(partial(self.step, model), batch, self.narrowed)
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
        given = dict(given)
        if lacks_count(self.collection, given):
            if _hands_on_a_row_mask(batch, given.get("mask")):
                raise ValueError(
                    "the batch has a mask of its rows, but the loss is one number, which may "
                    'have the padding in it: return a loss for each row (reduction="none"), or if '
                    'it is the mean of the unmasked rows, also "count": mask.sum()'
                )
            given = with_labels(batch, given)
        carried = self.next_carried(model, weights, carried) if self.next_carried else None
        return given, carried

    def with_metrics(
        self, ops: Kernels, rows: int, weights: Any, carried: Any, batch: Any, state: ByMetric
    ) -> tuple[StepOutput, dict[int, list[Any]], Any]:
        """The masks come back under the number of samples, as a key leaves a compiled step."""
        arguments, carried = self.outputs(ops, rows, weights, carried, batch)
        given = given_to(self.collection, arguments)
        length = batch_length(self.collection, given, rows)
        advance = self.collection.array_stage.step(ops, length, state, given)
        samples = 1 if is_one_sample(self.collection, given) else rows
        return advance, {samples: hiders_in(given)}, carried


def labels_of(batch: Any) -> Inputs:
    """What follows the inputs in a batch that needs no `step`."""
    return dict(zip(("target", "mask"), batch[1:]))


def _hands_on_a_row_mask(batch: Any, mask: Array) -> bool:
    """Whether a step's `mask` is of the padding that `shard_indices` or `pad_batch` adds."""
    if mask is None or isinstance(batch, Mapping):
        return mask is not None and _has_a_row_mask(batch)
    is_last = isinstance(batch, (tuple, list)) and mask is batch[-1]
    return is_last and _has_a_row_mask({"mask": mask})


def _has_a_row_mask(batch: Any) -> bool:
    mask: Array = batch.get("mask") if isinstance(batch, Mapping) else None
    return is_array(mask) and mask.ndim == 1 and arrays_for(mask)[0].kind(mask) == "bool"
