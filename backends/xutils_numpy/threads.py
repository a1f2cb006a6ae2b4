"""Several cores for NumPy, which uses one by itself but lets other threads run meanwhile."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # more would only wait for the interpreter


def thread_count() -> int:
    """Within OMP_NUM_THREADS, which launchers set to share the cores among their processes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(
        1, min(_MOST_THREADS, cores or 1, int(asked) if asked.isdecimal() else _MOST_THREADS)
    )


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results in order. Each call has the caller's context, and so its `np.errstate`."""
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
