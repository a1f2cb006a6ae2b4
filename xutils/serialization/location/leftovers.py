"""Telling the temporary files of killed processes from those that are still being written.

A writer locks its temporary file, and the system drops the lock however that process ends.
"""

import errno
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from weakref import WeakValueDictionary

from xutils._util import is_unfinished

MINUTE, HOUR = 60.0, 3600.0
MOMENT = 1.0
"""The seconds for which a live writer's file may be unlocked: at its start and at its rename."""

_LARGE_FOLDER = 1000
_SCRATCH = "xutils-scratch-"

_own: WeakValueDictionary[str, BinaryIO] = WeakValueDictionary()
_large_folders: set[str] = set()
killed_uploads: set[str] = set()
"""The names of the uploads whose writer is known to be dead."""


def hold(file: BinaryIO) -> None:
    """Mark a new file as in use until it is closed."""
    _own[Path(file.name).name] = file
    with suppress(AttributeError, OSError):  # Windows and some mounts have no such locks
        os.lockf(file.fileno(), os.F_TLOCK, 0)


def is_abandoned(path: Path, idle: float) -> bool:
    """Whether no process holds `path`, and none has written to it for `idle` seconds."""
    written = path.stat().st_mtime
    if (is_held := _is_held(path)) is None:
        return time.time() - written > HOUR
    if is_held:
        return False
    if time.time() - written > idle:
        return True
    if idle > MOMENT:
        return False
    time.sleep(MOMENT)
    return path.stat().st_mtime == written and not _is_held(path)


def unfinished_in(folder: str, list_names: Callable[[], set[str]]) -> list[str]:
    """A large folder is listed once a process, or saving many files would take quadratic time."""
    names: set[str] = set()
    if folder not in _large_folders:
        with suppress(OSError):  # the right to write need not include the right to list
            names = list_names()
    if len(names) > _LARGE_FOLDER:
        _large_folders.add(folder)
    return sorted(filter(is_unfinished, names))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder in `TMPDIR`. Those of killed processes are deleted first."""
    this_host = f"{_SCRATCH}{socket.gethostname()}-"
    for other in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*"):
        with suppress(OSError):  # it is another user's, or has just gone
            # Some shared disks keep a lock from other hosts.
            idle = MOMENT if other.name.rpartition("-")[0] + "-" == this_host else HOUR
            if is_abandoned(other / other.name, idle):
                killed_uploads.update(path.name for path in other.iterdir())
                shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=this_host) as name:
        folder = Path(name)
        with (folder / folder.name).open("xb") as lock:
            hold(lock)
            yield folder


def _is_held(path: Path) -> bool | None:
    """None where there are no locks."""
    # A process cannot see its own lock, and would drop it by opening and closing the file.
    if (own := _own.get(path.name)) is not None and not own.closed:
        return True
    with path.open("rb") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (AttributeError, OSError) as error:
            return True if getattr(error, "errno", 0) in (errno.EACCES, errno.EAGAIN) else None
    return False
