"""A metric of the last few updates."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from xutils._engine import (
    Batch,
    Fields,
    InputSpec,
    Measured,
    Schema,
    WrapperSpec,
    built_in,
    plan_of,
)
from xutils._util import InputError, check_integer
from xutils.backend import Kernels
from xutils.metrics import kinds
from xutils.metrics.wrappers._base import Wrapper
from xutils.metrics.wrappers._buckets import POSITIONS
from xutils.metrics.wrappers._window import Recent, WindowDelta

_MOST_NUMBERS = 2**24


@built_in("running")
class Running(Wrapper):
    """`metric` of the samples of the last `window` updates, as for a smooth training curve.

    After update `t` the result is `metric(batches t - window + 1, ..., t)`. Every sample counts
    equally, so a short batch weighs less than a full one. `report.samples` still counts the samples
    of all updates.

    The state is the metric's state for each update in the window, so the metric must not keep
    samples. Curves need `bins=`, a `Quantile` needs `relative_error=`, and a dict of losses needs
    `keys=`. `FrechetDistance` cannot be wrapped. Other wrappers may go inside or outside `Running`.

    States merge and sync update by update, the newest with the newest, so processes that step
    together give the window of their global batches. A bad value is reported until the state is
    reset, even after its update has left the window.

    Args:
        window: The number of most recent updates to include.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"loss": M.Running(M.Loss(), window=2)})
    >>> for loss in (9.0, 3.0, 1.0):
    ...     evaluator.update(loss=loss)
    >>> evaluator.compute()
    {'loss': 2.0}
    """

    window: int

    def check_options(self) -> None:
        super().check_options()
        check_integer("window", self.window)
        schema = plan_of(self.metric).schema
        for kind in schema.values():
            if isinstance(kind, Recent):
                raise InputError("the metric has a window already: wrap it once")
            if not (kind.adds_up or isinstance(kind, (kinds.Moments, kinds.Max, kinds.Min))):
                raise InputError(
                    f"the state of {type(self.metric).__name__} cannot be kept for each update: "
                    f"{self._fixed_size_cure()}"
                )
        size = sum([math.prod(kind.saved_shape) for kind in schema.values()])
        if size * self.window > _MOST_NUMBERS:
            raise InputError(
                f"keeps {size:,} numbers for each update, and at most {_MOST_NUMBERS:,} in all: "
                "use a shorter window, or fewer bins, classes or groups"
            )

    def faults(self) -> Mapping[str, str | None]:
        return self._inner.faults()

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {
            name: kind if name == POSITIONS else Recent.of(kind, self.window)
            for name, kind in self._inner.fields().items()
        }

    def measure(self, batch: Batch, **inputs: Any) -> Mapping[str, Any]:
        measured, schema = self._inner.measure(batch, **inputs), plan_of(self.metric).schema
        if any("/" in name and name not in schema for name in measured):
            raise InputError("got a dict of values: name its keys, as in Loss(keys=('kl', 'ce'))")
        return measured

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        return self._inner.result(ops, totals)

    def _input_spec(self) -> InputSpec:
        return dataclasses.replace(super()._input_spec(), with_keys=None)

    def _wrapper_spec(self) -> WrapperSpec:
        inner = plan_of(self.metric)
        votes = [name for name, own in inner.ambiguities.items() if own.is_per_result]
        windowed = {name: Recent.of(inner.schema[name], self.window) for name in votes}
        return dataclasses.replace(
            inner.wrapping,
            counters={**inner.wrapping.counters, **windowed},
            reduce=self._reduce,
            is_uncounted=True,
            stays_outermost=True,
        )

    def _reduce(self, schema: Schema, measured: Measured, held: Fields) -> Fields:
        """Shift the window of every field, even if the batch adds nothing to it."""
        deltas, updates = (
            plan_of(self.metric).wrapping.reduce(schema, measured, held),
            measured.batch.updates,
        )
        for name, kind in schema.items():
            if isinstance(kind, Recent) and not isinstance(delta := deltas.get(name), WindowDelta):
                if delta is not None and updates > 1:
                    raise InputError("a bootstrap's counts do not show which update they come from")
                deltas[name] = WindowDelta(delta, min(updates, self.window))
        return deltas
