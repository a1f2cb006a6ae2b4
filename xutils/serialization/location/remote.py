"""A key in one of fsspec's file systems.

Of fsspec's methods, `exists`, `isfile` and `find` take a failure for an absence, and `rm`, `copy`,
`get`, `put` and `cat` take brackets in a name for a pattern. None of them is used here. `mv` is
used only where it is a rename.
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
from xutils.serialization.location.base import Location
from xutils.serialization.location.leftovers import (
    HOUR,
    killed_uploads,
    scratch_folder,
    unfinished_in,
)

_BYTES_A_REQUEST = 1 << 16
# The `mv` of these is a plain rename, while their `cp_file` would stream the whole file.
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
        return io.BufferedReader(_Ranges(self), _BYTES_A_REQUEST)

    @contextmanager
    def fetched(self) -> Iterator[Path]:
        with scratch_folder() as folder:
            self._download(copy := folder / "download")
            yield copy

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        # An upload cannot seek, and one that fails may still be committed, in part.
        upload = self.parent / unfinished_name(self.name)
        with scratch_folder() as folder:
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

    def mark(self, text: str = "") -> None:
        self.create(partial(self.filesystem.pipe_file, self.key, text.encode()))

    def make_folder(self) -> None:
        (self / ".xutils-folder").mark()  # a bucket has no empty folders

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
        """That method of the file system, on this key as the store has it now."""
        with _as_os_errors():
            self.filesystem.invalidate_cache()
            return getattr(self.filesystem, method)(self.key, *arguments, **options)

    def create(self, write: Callable[[], None]) -> None:
        """Where folders are real, as over SFTP, make the missing ones. But never make a bucket."""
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
        sizes = self.call("info")["size"], copy.stat().st_size
        if sizes[0] not in (None, sizes[1]):
            raise OSError("the transfer was cut short: {:,} bytes there, {:,} here".format(*sizes))

    def move_to(self, target: Self) -> None:
        """Give `target` this file's content, whole. The file itself may stay."""
        method = _way_to_move(self.filesystem)
        self.call(method, target.key)
        if method == "mv" and self.is_file():
            raise OSError(
                f"{type(self.filesystem).__name__} did not rename {self}: if it takes the name "
                "for a pattern, use one without *, ? and ["
            )

    def _remove_abandoned(self) -> None:
        """A store has no locks, so an upload from another machine gets an hour to be committed."""
        for upload in [self / name for name in unfinished_in(str(self), self.names)]:
            with suppress(OSError):
                if (
                    upload.name in killed_uploads
                    or time.time() - upload.call("modified").timestamp() > HOUR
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


def _way_to_move(filesystem: Any) -> str:
    """The method that moves or copies one file within the store, and expands no pattern."""
    if hasattr(type(filesystem), "mv_file"):
        return "mv_file"
    while isinstance(filesystem, require("fsspec.implementations.dirfs", "urls").DirFileSystem):
        filesystem = filesystem.fs
    cannot_copy = filesystem.cp_file.__qualname__ == "AbstractFileSystem.cp_file"  # as over SFTP
    return "mv" if cannot_copy or type(filesystem).mv.__module__ in _RENAMING else "cp_file"


class _Ranges(io.RawIOBase):
    """A remote file of which only what is asked for is fetched."""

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
        if len(data) > end - start:  # a web server that knows no ranges
            data = data[start:end]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each store's SDK has exceptions of its own."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"not found: {error}") from error
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error
