"""Small batches of class scores, kept back and then counted together.

For those, a step's time is all Python and launches, and a hundred cost little more than one.
"""

from collections.abc import Hashable

from xutils._engine import Collection, Inputs
from xutils.backend import Kernels

MOST_SCORES, MOST_BATCHES = 2**13, 128


class Pool:
    """Holds copies of batches that have the very layout of one whose step went without a word.

    A step can then raise nothing new, and since whole counts add exactly, no bit of the state
    depends on when it runs.
    """

    def __init__(self, collection: Collection) -> None:
        self._may_open = all(
            plan.traits.only_counts and plan.traits.is_built_in and not plan.traits.sources
            for plan in collection.plans.values()
        )
        self._layout: Hashable = None
        self.batches: list[Inputs] = []

    @property
    def is_full(self) -> bool:
        return len(self.batches) >= MOST_BATCHES

    def expect(self, ops: Kernels, given: Inputs | None) -> None:
        """From now on, take batches like `given`, if those can be joined along their first axis."""
        self._layout = None
        if given is None or not self._may_open or "weights" in given:
            return
        scores = given["pred"]
        is_table = scores.ndim == 2 and min(scores.shape) > 1 and ops.kind(scores) == "float"
        if is_table and scores.shape[0] * scores.shape[1] <= MOST_SCORES:
            have_its_rows = all(array.shape[:1] == scores.shape[:1] for array in given.values())
            self._layout = _layout_of(ops, given) if have_its_rows else None

    def takes(self, ops: Kernels, given: Inputs) -> bool:
        """Keep a batch of arrays that are on the state's device, if it is as expected."""
        if self._layout is None or self._layout != _layout_of(ops, given):
            return False
        self.batches.append({name: ops.copy(ops.dense(array)) for name, array in given.items()})
        return True

    def joined(self, ops: Kernels) -> Inputs:
        return {name: ops.xp.concat([b[name] for b in self.batches]) for name in self.batches[0]}


def _layout_of(ops: Kernels, given: Inputs) -> Hashable:
    return tuple([(name, ops.dense(array).shape, array.dtype) for name, array in given.items()])
