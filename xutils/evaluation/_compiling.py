"""Which steps are compiled."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from xutils.backend import Kernels

MOST_SHAPES = 4


class CompiledSteps:
    """Steps for the first few sets of shapes. Where those keep changing, compiling does not pay.

    `identity` lets the backend find what an earlier instance compiled for the same program.
    """

    def __init__(self, identity: Hashable, runs_user_code: bool) -> None:
        self._identity, self.runs_user_code = identity, runs_user_code
        self._steps: dict[Hashable, Callable[..., Any]] = {}

    def get(
        self,
        step: Any,
        ops: Kernels,
        length: int | None,
        leaves: Iterable[Any],
        may_decline: Callable[[], bool],
    ) -> Callable[..., Any] | None:
        """`partial(step, ops, length)` compiled; past the first shapes, None if `may_decline()`."""
        shapes = [leaf.shape for leaf in leaves if hasattr(leaf, "shape")]
        key = (step.__name__, ops.xp, length, *shapes)
        if key not in self._steps:
            if len(self._steps) >= MOST_SHAPES and may_decline():
                return None
            self._steps[key] = ops.compiler.compile_step(
                partial(step, ops, length), (self._identity, key), self.runs_user_code
            )
        return self._steps[key]

    def clear(self) -> None:
        self._steps.clear()
