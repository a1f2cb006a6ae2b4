"""Finding the temporary files that killed processes left behind.

A writer locks its temporary file, and the OS releases the lock however the process ends. So an
unlocked temporary file is abandoned.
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
GRACE_SECONDS = 1.0
"""How long a live writer's file may be unlocked: just after creation, and before the rename."""

_LARGE_FOLDER = 1000
_SCRATCH = "xutils-scratch-"

_locked_here: WeakValueDictionary[str, BinaryIO] = WeakValueDictionary()
_large_folders: set[str] = set()
killed_uploads: set[str] = set()
"""The names of the uploads whose writers are known to be dead."""


def lock_until_closed(file: BinaryIO) -> None:
    """Mark a new file as in use until it is closed."""
    _locked_here[Path(file.name).name] = file
    with suppress(AttributeError, OSError):  # Windows and some mounts have no such locks
        os.lockf(file.fileno(), os.F_TLOCK, 0)


def is_abandoned(path: Path, idle: float) -> bool:
    """Whether no process has locked `path`, and none has written to it for `idle` seconds."""
    written = path.stat().st_mtime
    if (is_locked := _is_locked(path)) is None:
        return time.time() - written > HOUR
    if is_locked:
        return False
    if time.time() - written > idle:
        return True
    if idle > GRACE_SECONDS:
        return False
    time.sleep(GRACE_SECONDS)
    return path.stat().st_mtime == written and not _is_locked(path)


def list_in(folder: str, list_names: Callable[[], set[str]]) -> list[str]:
    """List a folder's temporary files.

    A large folder is listed only once per process, or saving many files would take quadratic time.
    """
    names: set[str] = set()
    if folder not in _large_folders:
        with suppress(OSError):  # a folder can be writable but not listable
            names = list_names()
    if len(names) > _LARGE_FOLDER:
        _large_folders.add(folder)
    return sorted(filter(is_unfinished, names))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Create a folder in `TMPDIR`, after deleting the scratch folders of killed processes."""
    this_host = f"{_SCRATCH}{socket.gethostname()}-"
    for other in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*"):
        with suppress(OSError):  # the folder is another user's, or was just deleted
            # On some shared disks, a lock is invisible to other hosts.
            idle = GRACE_SECONDS if other.name.rpartition("-")[0] + "-" == this_host else HOUR
            if is_abandoned(other / other.name, idle):
                killed_uploads.update(path.name for path in other.iterdir())
                shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=this_host) as name:
        folder = Path(name)
        with (folder / folder.name).open("xb") as lock:
            lock_until_closed(lock)
            yield folder


def _is_locked(path: Path) -> bool | None:
    """Whether a process has locked `path`, or None if the file system has no locks."""
    # A process cannot see its own lock, and would drop it by opening and closing the file.
    if (own := _locked_here.get(path.name)) is not None and not own.closed:
        return True
    with path.open("rb") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (AttributeError, OSError) as error:
            return True if getattr(error, "errno", 0) in (errno.EACCES, errno.EAGAIN) else None
    return False
