"""Detecting that two jobs save into one folder.

A killed job looks the same as a slow one, so there is no lock. The job that starts saving last
takes the folder over, and the other job gets an error at its next save.
"""

import functools
import os
import socket
from contextlib import suppress
from datetime import datetime

from xutils.serialization.format import CheckpointError, wrap_os_errors
from xutils.serialization.location import Location

_FILE = ".xutils-job"


class Claim:
    def __init__(self, folder: Location) -> None:
        self._file = folder / _FILE
        self._held_by: str | None = None
        self._taken_from = ""

    def take_or_check(self) -> bool:
        """Claim the folder, or raise if this job has lost it. Return whether this call took it."""
        job = _job_label(os.getpid())
        owner = self._owner()
        if self._held_by == job:
            self._refuse_if_other(owner)
        if owner != job:
            self._taken_from = owner
            with wrap_os_errors("save into", self._file.parent):
                self._file.parent.make_folder()
                self._file.write_marker(job)
        self._held_by = job
        return owner != job

    def check(self) -> None:
        self._refuse_if_other(self._owner())

    def explain_missing_file(self, error: CheckpointError) -> None:
        """Raise an error that names the job, if any, that may have deleted our temporary file."""
        self.check()
        if self._taken_from:
            raise CheckpointError(
                f"{error}. Another job, {self._taken_from}, saved there before this one, and "
                "may still be running: stop it, or give each job a folder of its own"
            ) from error

    def release(self) -> None:
        """Let the next save take the folder over. After a restore, this job continues the run."""
        self._held_by = None

    def _refuse_if_other(self, owner: str) -> None:
        if owner not in ("", self._held_by):
            raise CheckpointError(
                f"another job, {owner}, has begun to save into {self._file.parent}: give each job "
                "a folder of its own, or stop that one and restore before you save again"
            )

    def _owner(self) -> str:
        with (
            wrap_os_errors("save into", self._file.parent),
            suppress(FileNotFoundError),
            self._file.open() as file,
        ):
            return file.read(1000).decode(errors="replace")
        return ""


@functools.cache
def _job_label(pid: int) -> str:
    since = datetime.now().astimezone().isoformat(" ")  # containers share host names and pids
    return f"process {pid} on {socket.gethostname()} (first save at {since})"
