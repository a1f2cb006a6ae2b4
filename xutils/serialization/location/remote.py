"""A key in an fsspec file system.

This module avoids fsspec's `exists`, `isfile` and `find`, which report a failure as a missing file.
It also avoids `rm`, `copy`, `get`, `put` and `cat`, which treat brackets in a name as a glob. It
uses `mv` only where that is a rename.
"""

import io
import os
import posixpath
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

from xutils._util import require, unfinished_name
from xutils.serialization.location import temp_files
from xutils.serialization.location.base import Location

_BYTES_PER_REQUEST = 1 << 16
# In these file systems `mv` is a rename, while `cp_file` would stream the whole file.
_RENAMING = {f"fsspec.implementations.{name}" for name in ("local", "arrow", "webhdfs")}


@dataclass(frozen=True)
class Remote(Location):
    filesystem: Any
    key: str

    def __str__(self) -> str:
        return str(self.filesystem.unstrip_protocol(self.key))

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> Self:
        return type(self)(self.filesystem, posixpath.dirname(self.key))

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, posixpath.join(self.key, name))

    def names(self) -> set[str]:
        try:
            keys = [key.rstrip("/") for key in self.call("ls", detail=False)]
        except FileNotFoundError:
            return set()
        return {posixpath.basename(key) for key in keys if key != self.key}

    def is_file(self) -> bool:
        return self._type() == "file"

    def is_folder(self) -> bool:
        return self._type() == "directory"

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_RangeReader(self), _BYTES_PER_REQUEST)

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        with temp_files.scratch_folder() as folder:
            self._download(copy := folder / "download")
            yield copy

    @contextmanager
    def atomic_writer(self) -> Iterator[BinaryIO]:
        # Write to disk, then to a temporary key: uploads cannot seek, and can commit in part.
        upload = self.parent / unfinished_name(self.name)
        with temp_files.scratch_folder() as folder:
            self.parent._remove_abandoned()  # noqa: SLF001
            with (spool := folder / upload.name).open("xb") as file:
                yield file
            try:
                upload.create(partial(self.filesystem.put_file, str(spool), upload.key))
                upload.check_size(spool)
                upload.move_to(self)
            finally:
                with suppress(OSError):
                    upload.remove_file()

    def write_marker(self, text: str = "") -> None:
        self.create(partial(self.filesystem.pipe_file, self.key, text.encode()))

    def make_folder(self) -> None:
        (self / ".xutils-folder").write_marker()  # a bucket has no empty folders

    def remove_file(self) -> None:
        with suppress(FileNotFoundError):
            self.call("rm_file")

    def remove_folder(self) -> None:
        for entry in [self / name for name in self.names()]:
            entry.remove_folder() if entry.is_folder() else entry.remove_file()
        self.remove_if_empty()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if not self.names():
                self.call("rmdir")

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call a method of the file system on this key, bypassing fsspec's listing cache."""
        with _as_os_errors():
            self.filesystem.invalidate_cache()
            return getattr(self.filesystem, method)(self.key, *arguments, **options)

    def create(self, write: Callable[[], None]) -> None:
        """Call `write`, creating missing folders if the store has real ones (SFTP).

        A missing bucket is an error, and is never created.
        """
        with suppress(FileNotFoundError), _as_os_errors():
            return write()
        top = self
        while top.parent.name:
            top = top.parent
        if not top.is_folder():
            raise OSError(f"there is no bucket or folder {top}: make it first")
        self.parent.call("makedirs", exist_ok=True)
        with _as_os_errors():
            return write()

    def check_size(self, copy: Path) -> None:
        remote, local = self.call("info")["size"], copy.stat().st_size
        if remote not in (None, local):
            raise OSError(f"the transfer was cut short: {remote:,} bytes remote, {local:,} local")

    def move_to(self, target: Self) -> None:
        """Atomically give `target` this file's content. This file may still exist afterwards."""
        method = _move_method(self.filesystem)
        self.call(method, target.key)
        if method == "mv" and self.is_file():
            raise OSError(
                f"{type(self.filesystem).__name__} did not rename {self}: it may treat the name "
                "as a glob, so use a name without *, ? and ["
            )

    def _remove_abandoned(self) -> None:
        """Delete stale uploads. Stores have no locks, so other machines' uploads get an hour."""
        for upload in [self / name for name in temp_files.list_in(str(self), self.names)]:
            with suppress(OSError):
                if (
                    upload.name in temp_files.killed_uploads
                    or time.time() - upload.call("modified").timestamp() > temp_files.HOUR
                ):
                    upload.remove_file()

    def _type(self) -> str | None:
        try:
            return str(self.call("info")["type"])
        except FileNotFoundError:
            return None

    def _download(self, copy: Path) -> None:
        if self.call("info")["type"] == "directory":
            copy.mkdir()
            for name in self.names() - {".", ".."}:
                (self / name)._download(copy / name)  # noqa: SLF001
        else:
            self.call("get_file", str(copy))
            self.check_size(copy)


def _move_method(filesystem: Any) -> str:
    """Name the method that moves or copies one file within the store without expanding globs."""
    if hasattr(type(filesystem), "mv_file"):
        return "mv_file"
    while isinstance(filesystem, require("fsspec.implementations.dirfs", "urls").DirFileSystem):
        filesystem = filesystem.fs
    cannot_copy = filesystem.cp_file.__qualname__ == "AbstractFileSystem.cp_file"  # as over SFTP
    return "mv" if cannot_copy or type(filesystem).mv.__module__ in _RENAMING else "cp_file"


class _RangeReader(io.RawIOBase):
    """A remote file that is read with range requests."""

    def __init__(self, remote: Remote) -> None:
        self._remote, self._size, self._position = remote, int(remote.call("info")["size"]), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        data = self._remote.call("cat_file", start=start, end=end) if start < end else b""
        if len(data) > end - start:  # the server ignored the range, and sent the whole file
            data = data[start:end]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Convert the exceptions of each store's SDK to `OSError`."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"not found: {error}") from error
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error
