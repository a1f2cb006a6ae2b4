"""The cache of compiled steps."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from xutils.backend import Kernels

MAX_SHAPES = 4


class CompiledSteps:
    """Compiles steps for the first few sets of shapes only, since each compilation is costly.

    `identity` lets the backend reuse what an earlier instance compiled for the same program.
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
        may_skip: Callable[[], bool],
    ) -> Callable[..., Any] | None:
        """Return `partial(step, ops, length)`, compiled.

        Once `MAX_SHAPES` steps are cached, new shapes give None if `may_skip()` is true.
        """
        shapes = [leaf.shape for leaf in leaves if hasattr(leaf, "shape")]
        key = (step.__name__, ops.xp, length, *shapes)
        if key not in self._steps:
            if len(self._steps) >= MAX_SHAPES and may_skip():
                return None
            self._steps[key] = ops.compiler.compile_step(
                partial(step, ops, length), (self._identity, key), self.runs_user_code
            )
        return self._steps[key]

    def clear(self) -> None:
        self._steps.clear()
