"""The threads that read and score files."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

Result = TypeVar("Result")

_THREADS = min(8, os.cpu_count() or 1)  # each holds a pair of files and a metric's temporaries

# Disable tqdm's monitor thread, which prints a warning if the system cannot start it.
tqdm.monitor_interval = 0


def map_ahead(
    function: Callable[[list[str]], Result], partners: Iterable[list[str]]
) -> Generator[Result, None, None]:
    """Map `function` over groups of paths in order, with threads that work a few groups ahead."""
    pool, pending, partners = ThreadPoolExecutor(_THREADS), deque[Future[Result]](), iter(partners)
    try:
        while True:
            for paths in itertools.islice(partners, 2 * _THREADS - len(pending)):
                try:
                    pending.append(pool.submit(function, paths))
                except RuntimeError:
                    raise ValueError(
                        f"out of memory or of threads at {paths[0]}: raise the limits that "
                        "`ulimit -v` and `ulimit -u` show"
                    ) from None
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
