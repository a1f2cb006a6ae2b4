"""Small batches, kept back and then measured together.

For those, a step's time is all Python and launches, and a hundred cost little more than one.
"""

import math
from typing import Any

from xutils._engine import Collection, Inputs, Plan
from xutils.backend import Array, Kernels

MOST_BATCHES, _MOST_IN_A_BATCH, _MOST_IN_ALL = 128, 2**15, 2**19


class Pool:
    """Holds copies of batches that have the very layout of one whose step raised no error.

    A step can then raise nothing new. Whole counts add exactly, so when it runs shows only in how
    other sums are rounded, as with another batch size.
    """

    def __init__(self, collection: Collection) -> None:
        self._plans = plans = list(collection.plans.values())
        self._may_open = all(
            plan.inputs.is_built_in and not plan.inputs.sources and not plan.on_host
            for plan in plans
        )
        self._window = max(plan.wrapping.window for plan in plans)
        self._layout: dict[str, tuple[Any, Any]] = {}
        self._buffers: dict[str, Array] = {}
        self._room = self._first = self._end = 0

    def __len__(self) -> int:
        return self._end - self._first

    @property
    def is_full(self) -> bool:
        return 0 < self._room == self._end

    def close(self) -> None:
        self._layout, self._buffers = {}, {}

    def expect(self, ops: Kernels, given: Inputs, rows: int | None) -> None:
        """From now on, take batches like `given`, if its `rows` are all that it has to join."""
        if not self._may_open or rows == 1:
            return
        size = max([math.prod(array.shape) for array in given.values()], default=0)
        if (
            0 < size <= _MOST_IN_A_BATCH
            and all(array.shape[:1] == (rows,) for array in given.values())
            and all(_joins(plan, ops, given) for plan in self._plans)
        ):
            self._layout = {name: (array.shape, array.dtype) for name, array in given.items()}
            self._room = min(MOST_BATCHES, _MOST_IN_ALL // size)

    def takes(self, ops: Kernels, given: Inputs) -> bool:
        """Keep a batch of arrays that are on the state's device, if it is as expected."""
        if not self._layout or len(given) != len(self._layout):
            return False
        for name, array in given.items():
            array = ops.dense(array)
            if self._layout.get(name) != (array.shape, array.dtype):
                return False
            if name not in self._buffers:
                self._buffers[name] = ops.buffer_for(array, self._room)
            self._buffers[name][self._end] = array
        self._end += 1
        return True

    def oldest(self, ops: Kernels) -> tuple[Inputs, int]:
        """The next step's inputs, and how many batches that is.

        Those within a running window go one by one, and so push the joined ones out of it.
        """
        count = max(1, len(self) - self._window)
        held = slice(self._first, self._first + count)
        return {name: ops.join_first(own[held], 2) for name, own in self._buffers.items()}, count

    def drop(self, count: int) -> None:
        """Free their room. No state refers to its inputs, since a loader may reuse those too."""
        self._first += count
        if not self:
            self._first = self._end = 0


def _joins(plan: Plan, ops: Kernels, given: Inputs) -> bool:
    first = given.get(plan.routes[0].name, given.get("pred")) if plan.routes else None
    return first is not None and plan.inputs.can_concatenate(ops, first)
