"""A cache for the work that several metrics need from one batch.

A cached result is keyed by its recipe: the function, its options, and the origin of each array,
which is a route or another cached result. Values never enter a key, so the cache works in a trace.
"""

from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any


class Memo:
    """One metric's view of the cached `results`. `origins` pairs its inputs with their routes."""

    def __init__(self, results: dict[Hashable, Any], origins: list[tuple[Any, str]]) -> None:
        self._results, self._origins = results, origins

    def get(self, recipe: tuple[Any, ...], compute: Callable[..., Any], *arguments: Any) -> Any:
        """Return `compute(*arguments)`, or the cached result of the same `recipe`."""
        key = self._key_of(recipe)
        if key is None:  # an array has no known origin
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
