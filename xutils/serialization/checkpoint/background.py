"""One write at a time in another thread, whose failure is never dropped."""

import atexit
import concurrent.futures.thread  # noqa: F401 (its exit hook must be older than ours)
import threading
from collections.abc import Callable, Sequence

from xutils.serialization.format import CheckpointError

_THREAD = "xutils checkpoint"


def _finish_writes() -> None:
    for thread in threading.enumerate():
        if thread.name == _THREAD:
            thread.join()


# Uploads need thread pools, which Python closes before it waits for threads or calls `atexit`.
getattr(threading, "_register_atexit", atexit.register)(_finish_writes)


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
        atexit.register(self.wait)
        self._thread = threading.Thread(target=run, name=_THREAD, daemon=False)
        self._thread.start()

    def wait(self) -> None:
        if self._thread is None:
            return
        self._thread.join()
        atexit.unregister(self.wait)
        error, self._error, self._thread = self._error, None, None
        if error is not None:
            raise CheckpointError(f"a background write failed: {error}") from error
