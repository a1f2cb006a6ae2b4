"""A model's forward pass, alone or in one step with the metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from xutils._engine import ByMetric, Collection, Inputs, StepOutput
from xutils._util import KeyPath, is_array
from xutils.backend import Array, Kernels, arrays_for, call_model
from xutils.evaluation._mean_loss import lacks_count, with_labels
from xutils.evaluation._precision import call_narrowed
from xutils.evaluation._row_count import masks_and_weights

Step = Callable[[Any, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Forward:
    """The forward pass. Weights are arguments, as a compiled step would freeze stored weights."""

    build: Callable[[Any, Any], Any]
    next_carried: Callable[[Any, Any, Any], Any] | None
    step: Step | None
    collection: Collection
    by_name: bool = False
    """Whether a batch's inputs are a dict of the model's keyword arguments."""
    narrowed: tuple[KeyPath, ...] = ()
    """The paths of the batch's float64 arrays that the step receives as float32."""

    def outputs(
        self, ops: Kernels | None, rows: int, weights: Any, carried: Any, batch: Any
    ) -> tuple[Inputs, Any]:
        """Run the model. Return the arguments for `update`, and the model's new mutable state."""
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
        if "mask" not in given and _has_row_mask(batch):
            raise ValueError(
                'the batch has a "mask" of its rows, which may hide padding, but step returned '
                'no mask: return it too, or "mask": None to count every row'
            )
        given = dict(given)
        if lacks_count(self.collection, given):
            if _returns_row_mask(batch, given.get("mask")):
                raise ValueError(
                    "the batch has a mask of its rows, but the loss is one number, which may "
                    'include the padding: return a loss for each row (reduction="none"). If the '
                    'loss is already the mean of the unmasked rows, return "count": mask.sum() too'
                )
            given = with_labels(batch, given)
        carried = self.next_carried(model, weights, carried) if self.next_carried else None
        return given, carried

    def with_metrics(
        self, ops: Kernels, rows: int, weights: Any, carried: Any, batch: Any, state: ByMetric
    ) -> tuple[StepOutput, dict[int, list[Any]], Any]:
        """Run the model and the metrics. Return their output, the masks and the model's state.

        The masks come in a dict whose key is the number of samples, because a compiled function
        returns a key as a Python int but would turn a value into an array.
        """
        arguments, carried = self.outputs(ops, rows, weights, carried, batch)
        given = self.collection.pipeline.validate_arguments(arguments)
        length = self.collection.pipeline.batch_length(given, rows)
        output = self.collection.pipeline.array_stage.step(ops, length, state, given)
        samples = 1 if self.collection.pipeline.is_one_sample(given) else rows
        return output, {samples: masks_and_weights(given)}, carried


def labels_of(batch: Any) -> Inputs:
    """Name the target and the mask of an `(inputs, target[, mask])` batch."""
    return dict(zip(("target", "mask"), batch[1:]))


def _returns_row_mask(batch: Any, mask: Array) -> bool:
    """Whether a step returned a mask of padded rows, as `shard_indices` and `pad_batch` make."""
    if mask is None or isinstance(batch, Mapping):
        return mask is not None and _has_row_mask(batch)
    is_last = isinstance(batch, (tuple, list)) and mask is batch[-1]
    return is_last and _has_row_mask({"mask": mask})


def _has_row_mask(batch: Any) -> bool:
    mask: Array = batch.get("mask") if isinstance(batch, Mapping) else None
    return is_array(mask) and mask.ndim == 1 and arrays_for(mask)[0].kind(mask) == "bool"
