"""Progress as log lines, for jobs whose output goes to a file."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from xutils.training._counter import check_integer, period_ends
from xutils.training._timing import Timer

Item = TypeVar("Item")


class LogProgress(Generic[Item]):
    """Iterates, and logs lines such as `Train | 20/100 | 3.2 it/sec | Loss 0.12`.

    Each line is logged after the loop body for its item has run. The lines are spread evenly, with
    the last one at the end, and the rate counts finished items. The iterable may be empty.

    Args:
        logger: Where the lines go.
        iterable: What to iterate over.
        updates: How many lines to log.
        total: The number of items, by default the iterable's length. If the length is unknown, a
            line is logged after items 1, 2, 4, 8, ... and after the last item.
        name: The start of each line.
        level: The lines' logging level.

    >>> import logging
    >>> progress = LogProgress(logging.getLogger("train"), range(100), name="Train")
    >>> for batch in progress:
    ...     progress.update(loss=0.12)
    """

    def __init__(
        self,
        logger: logging.Logger | logging.LoggerAdapter[Any],
        iterable: Iterable[Item],
        updates: int = 5,
        total: int | None = None,
        name: str = "LogProgress",
        level: int = logging.INFO,
    ) -> None:
        if total is None:
            # A DataLoader has __len__ even where its dataset has none.
            with contextlib.suppress(TypeError):
                total = len(iterable)  # type: ignore[arg-type]
        self.logger = logger
        self.iterable = iterable
        self.updates = check_integer(updates, "updates")
        self.total = total
        self.name = name
        self.level = level
        self._infos: dict[str, object] = {}
        self._items: Iterator[Item] | None = None

    def update(self, **infos: object) -> None:
        """Set what the next lines show after the rate.

        Args:
            **infos: Values by name. They are formatted only when a line is logged.
        """
        self._infos = infos

    def __iter__(self) -> Iterator[Item]:
        self._infos = {}
        self._items = self._iterate()
        return self._items

    def __next__(self) -> Item:
        return next(self._items or iter(self))

    def _iterate(self) -> Iterator[Item]:
        timer, finished = Timer(), 0
        for finished, item in enumerate(self.iterable, 1):
            yield item
            if self._is_due(finished):
                self._log(finished, timer.elapsed())
        if finished and self.updates and not self._is_due(finished):
            self._log(finished, timer.elapsed())

    def _is_due(self, finished: int) -> bool:
        if not self.total:
            return self.updates > 0 and finished.bit_count() == 1
        return period_ends(self.total, (finished - 1) * self.updates, finished * self.updates)

    def _log(self, finished: int, seconds: float) -> None:
        fields = [self.name, f"{finished}/{self.total or '?'}", _speed(finished, seconds)]
        fields += [f"{key.capitalize()} {value}" for key, value in self._infos.items()]
        self.logger.log(self.level, " | ".join(fields))


def _speed(items: int, seconds: float) -> str:
    rate = items / max(seconds, 1e-9)
    if rate < 1e-4:
        return "oo sec/it"
    return f"{1 / rate:.1f} sec/it" if rate < 0.1 else f"{rate:.1f} it/sec"
