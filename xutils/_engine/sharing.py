"""Work that several metrics need from one batch, done once.

A result is known by its recipe: the function, its options, and where each of its arrays came from,
which is a route or another shared result. So the metrics' configuration decides what is shared.
"""

import functools
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from xutils.backend import Kernels

if TYPE_CHECKING:
    from xutils._engine.batch import Batch

P = ParamSpec("P")
R = TypeVar("R")


class Memo:
    """One metric's access to the `results` of all. `origins` pairs its inputs with their routes."""

    def __init__(self, results: dict[Hashable, Any], origins: list[tuple[Any, str]]) -> None:
        self._results, self._origins = results, origins

    def get(self, recipe: tuple[Any, ...], compute: Callable[..., Any], *arguments: Any) -> Any:
        """`compute(*arguments)`, unless a metric has already followed the same `recipe`."""
        key = self._key_of(recipe)
        if key is None:  # the metric made one of the arrays by itself
            return compute(*arguments)
        if key not in self._results:
            self._results[key] = compute(*arguments), len(self._results)
        result, number = self._results[key]
        for place, part in enumerate(result if isinstance(result, tuple) else (result,)):
            self._origins.append((part, f"{number}.{place}"))
        return result

    def _key_of(self, recipe: tuple[Any, ...]) -> Hashable:
        keys: list[Hashable] = []
        for part in recipe:
            if part is None or isinstance(part, (str, int, float, FunctionType)):
                keys.append(("option", part))
                continue
            for known, origin in self._origins:
                if known is part:
                    keys.append(origin)
                    break
            else:
                if not isinstance(part, tuple) or (key := self._key_of(part)) is None:
                    return None
                keys.append(key)
        return tuple(keys)


def shared(function: Callable[Concatenate[Kernels, P], R]) -> Callable[Concatenate["Batch", P], R]:
    """Makes a pure `function(ops, *arguments)` one of `(batch, *arguments)` that runs once a batch.

    It returns an array or a tuple of them. Only built-in metrics share, and change none in place.
    """

    compute: Callable[..., Any] = function

    @functools.wraps(function)
    def once(batch: "Batch", /, *arguments: Any) -> Any:
        if batch.memo is None:
            return compute(batch.ops, *arguments)
        return batch.memo.get((compute, *arguments), compute, batch.ops, *arguments)

    return once  # type: ignore[return-value]
