"""A model's forward pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from xutils._engine import Inputs, has_row_mask
from xutils._util import KeyPath
from xutils.backend import call_model
from xutils.evaluation._precision import call_narrowed

Step = Callable[[Any, Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Forward:
    """The forward pass. Weights are arguments, as a compiled step would freeze stored weights."""

    build: Callable[[Any, Any], Any]
    next_carried: Callable[[Any, Any, Any], Any] | None
    step: Step | None
    completions: tuple[Any, ...]
    """Each `InputSpec.complete` of the metrics, with its sources."""
    padding_extras: tuple[str, ...]
    """The extras that a step must return if its batch has them, such as "sizes"."""
    by_name: bool = False
    """Whether a batch's inputs are a dict of the model's keyword arguments."""
    narrowed: tuple[KeyPath, ...] = ()
    """The paths of the batch's float64 arrays that the step receives as float32."""

    def outputs(self, weights: Any, carried_and_batch: Any) -> tuple[Inputs, Any]:
        """Run the model. Return the arguments for `update`, and the model's new mutable state."""
        carried, batch = carried_and_batch
        model = self.build(weights, carried)
        if self.step is None:
            given: Any = {"pred": call_model(model, self.by_name, batch[0]), **labels_of(batch)}
        elif self.narrowed:
            given = call_narrowed(partial(self.step, model), batch, self.narrowed)
        else:
            given = self.step(model, batch)
        if not isinstance(given, (dict, Mapping)):
            raise ValueError(
                f'step must return a dict such as {{"pred": ..., "target": ...}}, '
                f"got a {type(given).__name__}"
            )
        if "mask" not in given and has_row_mask(batch):
            raise ValueError(
                'the batch has a "mask" of its rows, which may hide padding, but step returned '
                'no mask: return it too, or "mask": None to count every row'
            )
        for name in self.padding_extras if isinstance(batch, Mapping) else ():
            if name not in given and batch.get(name) is not None:
                raise ValueError(
                    f'the batch has "{name}", which may describe padding, but step returned no '
                    f'{name}: return it too, or "{name}": None to score the whole arrays'
                )
        given = dict(given)
        for complete, sources in self.completions:
            given = complete(batch, given, sources)
        carried = self.next_carried(model, weights, carried) if self.next_carried else None
        return given, carried


def labels_of(batch: Any) -> Inputs:
    """Name the target and the mask of an `(inputs, target[, mask])` batch."""
    return dict(zip(("target", "mask"), batch[1:]))
