"""A thread pool for NumPy, which uses one core for each call but releases the GIL."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 4  # more threads would only wait for the GIL


def thread_count() -> int:
    """The number of threads. It respects OMP_NUM_THREADS, which launchers set for each process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(asked) if asked.isdecimal() else _MAX_THREADS
    return max(1, min(_MAX_THREADS, cores or 1, limit))


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map in order. Each call runs in the caller's context, and so inherits its `np.errstate`."""
    if len(items) > 1 and (threads := thread_count()) > 1:
        pool = ThreadPoolExecutor(threads, "xutils")
        try:
            calls = [pool.submit(contextvars.copy_context().run, function, item) for item in items]
        except RuntimeError:  # no thread can start, as while the interpreter exits
            pass
        else:
            return [call.result() for call in calls]
        finally:
            pool.shutdown(cancel_futures=True)
    return [function(item) for item in items]
