"""Buffers small batches, so that they are measured together in one step.

A small batch's time is all Python overhead and kernel launches, so a hundred batches together cost
little more than one.
"""

import math
from typing import Any

from xutils._engine import Collection, Inputs, Plan
from xutils.backend import Array, Kernels

MAX_BATCHES, _MAX_BATCH_ELEMENTS, _MAX_ELEMENTS = 128, 2**15, 2**19


class BatchBuffer:
    """Buffers copies of batches whose shapes and dtypes match a batch that was already checked.

    Measuring such batches cannot raise a new error. Integer counts add exactly, so buffering
    changes only the rounding of other sums, as another batch size would.
    """

    def __init__(self, collection: Collection) -> None:
        self._plans = plans = list(collection.plans.values())
        self._is_allowed = all(
            plan.inputs.is_built_in and not plan.inputs.sources and not plan.on_host
            for plan in plans
        )
        self._window = max(plan.wrapping.window for plan in plans)
        self._layout: dict[str, tuple[Any, Any]] = {}
        self._buffers: dict[str, Array] = {}
        self._capacity = self._first = self._end = 0

    def __len__(self) -> int:
        return self._end - self._first

    @property
    def is_full(self) -> bool:
        return 0 < self._capacity == self._end

    def close(self) -> None:
        """Stop accepting batches, and free the memory."""
        self._layout, self._buffers = {}, {}

    def accept(self, ops: Kernels, given: Inputs, rows: int | None) -> None:
        """Start accepting batches like `given`, if they are small and can be concatenated."""
        if not self._is_allowed or rows == 1:
            return
        size = max([math.prod(array.shape) for array in given.values()], default=0)
        if (
            0 < size <= _MAX_BATCH_ELEMENTS
            and all(array.shape[:1] == (rows,) for array in given.values())
            and all(_can_concatenate(plan, ops, given) for plan in self._plans)
        ):
            self._layout = {name: (array.shape, array.dtype) for name, array in given.items()}
            self._capacity = min(MAX_BATCHES, _MAX_ELEMENTS // size)

    def try_add(self, ops: Kernels, given: Inputs) -> bool:
        """Buffer a batch if it has the expected layout, and tell whether it did.

        The arrays must be on the state's device.
        """
        if not self._layout or len(given) != len(self._layout):
            return False
        for name, array in given.items():
            array = ops.dense(array)
            if self._layout.get(name) != (array.shape, array.dtype):
                return False
            if name not in self._buffers:
                self._buffers[name] = ops.buffer_for(array, self._capacity)
            self._buffers[name][self._end] = array
        self._end += 1
        return True

    def oldest(self, ops: Kernels) -> tuple[Inputs, int]:
        """Concatenate the oldest batches for the next step, and return their number too.

        Batches that a running window must hold separately come one at a time. They come last,
        and so push the concatenated batches out of the window.
        """
        count = max(1, len(self) - self._window)
        batches = slice(self._first, self._first + count)
        return {
            name: ops.flatten_leading(x[batches], 2) for name, x in self._buffers.items()
        }, count

    def drop(self, count: int) -> None:
        """Free the `count` oldest batches. No state aliases its inputs, so reuse is safe."""
        self._first += count
        if not self:
            self._first = self._end = 0


def _can_concatenate(plan: Plan, ops: Kernels, given: Inputs) -> bool:
    first = given.get(plan.routes[0].name, given.get("pred")) if plan.routes else None
    return first is not None and plan.inputs.can_concatenate(ops, first)
