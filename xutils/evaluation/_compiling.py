"""Which steps are compiled, and for how long they are kept."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from xutils._tree import has_text, tree_leaves
from xutils.backend import Arrays

MOST_SHAPES = 4


class CompiledSteps:
    """The compiled `program.step(ops, ...)` for each of the first few sets of shapes.

    Where shapes keep changing, compiling each costs more than it saves.
    """

    def __init__(self, program: Any) -> None:
        self._program = program
        self._steps: dict[Hashable, Callable[..., Any]] = {}

    def for_batch(
        self, ops: Arrays, batch: Any, may_decline: Callable[[], bool]
    ) -> Callable[..., Any] | None:
        """The compiled step, or None past the first few shapes if `may_decline()`."""
        shapes = (ops.xp, *[getattr(leaf, "shape", None) for leaf in tree_leaves(batch)])
        if shapes not in self._steps:
            if has_text(batch):
                raise ValueError(
                    "a compiled step takes arrays and numbers, but the batch holds strings: "
                    "replace names by their indices, or leave them out"
                )
            if len(self._steps) >= MOST_SHAPES and may_decline():
                return None
            self._steps[shapes] = _compiled(_Key(self._program), ops, shapes)()
        return self._steps[shapes]


@dataclass(frozen=True, eq=False)
class _Key:
    """A program as a key, though a user's model or step may hold lists, dicts or arrays."""

    program: Any

    def __hash__(self) -> int:
        try:
            return hash(self.program)
        except TypeError:
            return 0

    def __eq__(self, other: Any) -> bool:
        try:
            return bool(self.program == other.program)
        except (TypeError, ValueError, RuntimeError):  # what comparing arrays raises
            return False


@functools.lru_cache(maxsize=128)
def _compiled(key: _Key, ops: Arrays, shapes: Hashable) -> Callable[[], Callable[..., Any]]:
    """Shared, so that a new Evaluator or a second `evaluate` compiles nothing."""
    program = key.program

    def step(*arguments: Any) -> Any:
        return program.step(ops, *arguments)

    return ops.compile_for_reuse(step)
