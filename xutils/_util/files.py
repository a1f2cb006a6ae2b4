"""Changing files and folders so that neither a crash nor a wrong path loses anything."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_UNFINISHED = ".xutils-tmp"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended without an error.

    By then it is on the disk. Missing folders are made, and a link is written through.
    """
    target = Path(os.path.realpath(path))
    _make_folder(target.parent)
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}{_UNFINISHED}")
    try:
        with temporary.open("xb") as file:
            if target.is_file():
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    _sync_folder(target.parent)


def remove_unfinished(folder: Path) -> None:
    """Delete what killed calls of `atomic_write` left in `folder`. None may be running."""
    for leftover in folder.glob(f".*{_UNFINISHED}"):
        leftover.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """Make the names in `folder` durable, where the system has a way to."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems
            raise
    finally:
        os.close(descriptor)


def reason_to_keep(folder: Path) -> str | None:
    """Why `folder` must never be emptied, if there is a reason."""
    if not folder.exists():
        return None
    if folder.resolve() != folder.parent.resolve() / folder.name:
        return "it leads to another folder"
    for name, place in (("working", Path.cwd()), ("home", Path.home())):
        place = place.resolve()
        # samefile, as a path has many spellings where letter case does not matter
        if any(path.exists() and folder.samefile(path) for path in (place, *place.parents)):
            return f"it is or holds the {name} folder"
    return None


def empty_folder(folder: Path) -> None:
    """Remove what is in `folder`. A link goes, and what it points to stays."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
