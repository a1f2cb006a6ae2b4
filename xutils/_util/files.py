"""File operations that lose no data after a crash or with a mistaken path."""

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
_SCHEME = r"(?:\w+::)*[A-Za-z][\w+.-]+:"  # a single letter is a Windows drive


def is_url(path: PathLike) -> bool:
    return re.match(f"{_SCHEME}//", str(path)) is not None


def local_path(path: PathLike) -> Path:
    """Convert to a `Path`, rejecting URLs: `Path` would read the scheme as a folder's name."""
    if is_url(path):
        raise ValueError(
            f"{path} is a URL, and only xutils.serialization takes URLs: give a local path, "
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
    """Open a binary file that replaces `path` if the block ends without an error.

    The file is synced to disk first. Missing folders are made. If `path` is a symbolic link, the
    link's target is replaced.
    """
    target = Path(os.path.realpath(path))
    make_durable_folder(target.parent)
    temporary = target.with_name(unfinished_name(target.name))
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # the target is new, or the mount lacks file permissions
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            sync_to_disk(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    _sync_folder(target.parent)


def unfinished_name(name: str) -> str:
    """Make a unique, hidden name for a temporary file that will be renamed to `name`."""
    return f".{name[:40]}.{os.urandom(6).hex()}{_UNFINISHED}"


def is_unfinished(name: str) -> bool:
    return name.startswith(".") and name.endswith(_UNFINISHED)


def make_durable_folder(folder: Path) -> None:
    """Make a folder and its parents, and sync their entries to disk."""
    if not folder.is_dir():
        make_durable_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def sync_to_disk(descriptor: int) -> None:
    """Call `fsync`, unless the file system lacks it, as some network and bucket mounts do."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


def _sync_folder(folder: Path) -> None:
    """Sync the folder's entries to disk. Only POSIX systems can do that."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_to_disk(descriptor)
    finally:
        os.close(descriptor)


def reason_to_keep(folder: Path) -> str | None:
    """Return the reason why `folder` must never be emptied, or None if emptying it is safe."""
    if not folder.exists():
        return None
    if folder.resolve() != folder.parent.resolve() / folder.name:
        return "it leads to another folder"
    for name, place in (("working", Path.cwd()), ("home", Path.home())):
        place = place.resolve()
        # Use samefile, since a case-insensitive file system has many spellings of a path.
        if any(path.exists() and folder.samefile(path) for path in (place, *place.parents)):
            return f"it is or holds the {name} folder"
    return None


def empty_folder(folder: Path) -> None:
    """Remove the contents of `folder`. Symbolic links are removed, but not their targets."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
