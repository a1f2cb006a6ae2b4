"""Noticing that two jobs save into one folder.

No one can tell a killed job from a slow one, so there is no lock: the job that starts to save last
takes the folder over, and the other is told at its next save.
"""

import functools
import os
import socket
from contextlib import suppress
from datetime import datetime

from xutils.serialization.format import CheckpointError, failing_to
from xutils.serialization.location import Location

_FILE = ".xutils-job"


class Claim:
    def __init__(self, folder: Location) -> None:
        self._file = folder / _FILE
        self._held_by: str | None = None
        self._taken_from = ""

    def take_or_check(self) -> bool:
        """Say whether this call took the folder over."""
        job = _job(os.getpid())
        owner = self._owner()
        if self._held_by == job:
            self._refuse_if_other(owner)
        if owner != job:
            self._taken_from = owner
            with failing_to("save into", self._file.parent):
                self._file.parent.make_folder()
                self._file.mark(job)
        self._held_by = job
        return owner != job

    def check(self) -> None:
        self._refuse_if_other(self._owner())

    def explain_loss(self, error: CheckpointError) -> None:
        """Name the job, if there is one, that may have swept our unfinished file away."""
        self.check()
        if self._taken_from:
            raise CheckpointError(
                f"{error}. Another job, {self._taken_from}, saved there before this one, and "
                "may still be running: stop it, or give each job a folder of its own"
            ) from error

    def release(self) -> None:
        """After a restore, this job goes on from the folder's state, whoever saved that."""
        self._held_by = None

    def _refuse_if_other(self, owner: str) -> None:
        if owner not in ("", self._held_by):
            raise CheckpointError(
                f"another job, {owner}, has begun to save into {self._file.parent}: give each job "
                "a folder of its own, or stop that one and restore before you save again"
            )

    def _owner(self) -> str:
        with (
            failing_to("save into", self._file.parent),
            suppress(FileNotFoundError),
            self._file.open() as file,
        ):
            return file.read(1000).decode(errors="replace")
        return ""


@functools.cache
def _job(pid: int) -> str:
    since = datetime.now().astimezone().isoformat(" ")  # containers share host names and ids
    return f"process {pid} on {socket.gethostname()} (first save at {since})"
