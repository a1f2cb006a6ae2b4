"""Changing files and folders so that neither a crash nor a wrong path loses anything."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_UNFINISHED = ".xutils-tmp"
_SCHEME = r"(?:\w+::)*[A-Za-z][\w+.-]+:"  # one letter is a drive


def is_url(path: PathLike) -> bool:
    return re.match(f"{_SCHEME}//", str(path)) is not None


def local_path(path: PathLike) -> Path:
    """`Path(path)`, which would take a URL for a folder with a colon in its name."""
    if is_url(path):
        raise ValueError(
            f"{path} is a URL, and only xutils.serialization takes those: give a local path, "
            "or mount the bucket"
        )
    if re.match(f"{_SCHEME}/", str(path)):
        raise ValueError(
            f"{path} looks like a URL that has lost a slash, as in a pathlib.Path: keep a URL "
            "in a string. For a local folder of that name, give its absolute path"
        )
    return Path(path)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended without an error.

    By then it is on the disk. Missing folders are made, and a link is written through.
    """
    target = Path(os.path.realpath(path))
    make_durable_folder(target.parent)
    temporary = target.with_name(unfinished_name(target.name))
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # it is new, or the mount has no permissions to keep
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            sync_to_disk(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    _sync_folder(target.parent)


def unfinished_name(name: str) -> str:
    """A hidden name, new each time, for a file on its way to being `name`."""
    return f".{name[:40]}.{os.urandom(6).hex()}{_UNFINISHED}"


def is_unfinished(name: str) -> bool:
    return name.startswith(".") and name.endswith(_UNFINISHED)


def make_durable_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_durable_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def sync_to_disk(descriptor: int) -> None:
    """`fsync`, which some network and bucket mounts lack."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def _sync_folder(folder: Path) -> None:
    """Make the names in `folder` durable, where the system has a way to."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_to_disk(descriptor)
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
