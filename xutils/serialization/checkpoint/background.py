"""Running one write at a time in a background thread. A failed write is always reported."""

import atexit
import concurrent.futures.thread  # noqa: F401 (must register its exit hook before ours)
import ctypes
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence

from xutils.serialization.format import CheckpointError

_THREAD = "xutils checkpoint"
_unawaited: dict["Background", int] = {}  # maps to the pid that started the write


class Background:
    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def start(self, stages: Sequence[Callable[[], None]]) -> None:
        def run() -> None:
            try:
                for stage in stages:
                    stage()
            except Exception as error:
                self._error = error

        self.wait()
        _unawaited[self] = os.getpid()
        self._thread = threading.Thread(target=run, name=_THREAD, daemon=False)
        self._thread.start()

    def wait(self) -> None:
        if self._thread is None:
            return
        self._thread.join()
        _unawaited.pop(self, None)
        error, self._error, self._thread = self._error, None, None
        if error is not None:
            raise CheckpointError(f"a background write failed: {error}") from error


def _report_failures() -> bool:
    """Print the failures that no call has raised, and say whether there were any."""
    has_failed = False
    for background in [each for each, pid in _unawaited.items() if pid == os.getpid()]:
        try:
            background.wait()
        except CheckpointError:
            traceback.print_exc()
            has_failed = True
    return has_failed


def _finish_writes() -> None:
    for thread in threading.enumerate():
        if thread.name == _THREAD:
            thread.join()
    # A multiprocessing child may skip `atexit`, but takes its exit status from this hook.
    if multiprocessing.parent_process() is not None and _report_failures():
        raise SystemExit(1)


def _fail_at_exit() -> None:
    """Force exit status 1 if a write failed. Python ignores what an `atexit` function raises."""
    if not _report_failures():
        return
    if os.name == "posix":
        # The C library calls `_exit(1)` after Python has run its other hooks and closed its files.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)
    else:
        sys.stdout.flush()
        os._exit(1)


# Uploads need thread pools, which Python closes before it waits for threads or calls `atexit`.
getattr(threading, "_register_atexit", atexit.register)(_finish_writes)
atexit.register(_fail_at_exit)
