"""Noticing that two jobs save into one folder.

No one can tell a killed job from a slow one, so there is no lock: the job that starts to save last
takes the folder over, and the other is told at its next save.
"""

import functools
import os
import socket
from datetime import datetime

from xutils.serialization.format import CheckpointError, failing_to
from xutils.serialization.location import Location

_FILE = ".xutils-job"


class Claim:
    def __init__(self, folder: Location) -> None:
        self._file = folder / _FILE
        self._held_by: str | None = None

    def take_or_check(self) -> None:
        job = _job(os.getpid())
        if self._held_by == job:
            self.check()
        with failing_to("save into", self._file.parent):
            if self._owner() != job:
                self._file.parent.make_folder()
                self._file.mark(job)
        self._held_by = job

    def check(self) -> None:
        with failing_to("save into", self._file.parent):
            owner = self._owner()
        if owner not in ("", self._held_by):
            raise CheckpointError(
                f"another job, {owner}, has begun to save into {self._file.parent}: give each job "
                "a folder of its own, or stop that one and restore before you save again"
            )

    def release(self) -> None:
        """After a restore, this job goes on from the folder's state, whoever saved that."""
        self._held_by = None

    def _owner(self) -> str:
        try:
            with self._file.open() as file:
                return file.read(1000).decode(errors="replace")
        except FileNotFoundError:
            return ""


@functools.cache
def _job(pid: int) -> str:
    since = datetime.now().astimezone().isoformat(" ")  # containers share host names and ids
    return f"process {pid} on {socket.gethostname()} (first save at {since})"
