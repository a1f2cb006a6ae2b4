"""One write at a time in another thread, whose failure is never dropped."""

import atexit
import threading
from collections.abc import Callable

from xutils.serialization.format import CheckpointError


class Background:
    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def start(self, write: Callable[[], None]) -> None:
        def run() -> None:
            try:
                write()
            except Exception as error:
                self._error = error

        self.wait()
        atexit.register(self.wait)
        # Python waits for a thread that is no daemon before it exits.
        self._thread = threading.Thread(target=run, name="xutils checkpoint", daemon=False)
        self._thread.start()

    def wait(self) -> None:
        if self._thread is None:
            return
        self._thread.join()
        atexit.unregister(self.wait)
        error, self._error, self._thread = self._error, None, None
        if error is not None:
            raise CheckpointError(f"a background write failed: {error}") from error
