"""A path on a disk."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, Self

from xutils._util import atomic_write, make_durable_folder, unfinished_name
from xutils.serialization.location import temp_files
from xutils.serialization.location.base import Location


@dataclass(frozen=True)
class Local(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> Self:
        return type(self)(self.path.parent)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    def absolute(self) -> Self:
        return type(self)(self.path.absolute())

    def names(self) -> set[str]:
        try:
            return {path.name for path in self.path.iterdir()}
        except (FileNotFoundError, NotADirectoryError):
            return set()

    def is_file(self) -> bool:
        return self.path.is_file()

    def is_folder(self) -> bool:
        return self.path.is_dir()

    def is_link(self) -> bool:
        return self.path.is_symlink()

    def open(self) -> BufferedReader:
        return self.path.open("rb")

    def local_copy(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    @contextmanager
    def atomic_writer(self) -> Iterator[BinaryIO]:
        target = type(self)(Path(os.path.realpath(self.path)))
        _remove_abandoned(target, idle=temp_files.MINUTE)
        try:
            with atomic_write(self.path) as file:
                temp_files.lock_until_closed(file)
                yield file
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                _remove_abandoned(target, idle=temp_files.GRACE_SECONDS)
            raise

    def write_marker(self, text: str = "") -> None:
        self.remove_file()  # the old marker may belong to another user
        self.path.write_text(text, "utf-8")

    def make_folder(self) -> None:
        make_durable_folder(self.path)

    def remove_file(self) -> None:
        self.path.unlink(missing_ok=True)

    def remove_folder(self) -> None:
        with suppress(FileNotFoundError):  # another job is deleting it too
            shutil.rmtree(self.path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()


def _remove_abandoned(target: Local, idle: float) -> None:
    """Delete the temporary files that killed writers left in the folder of `target`.

    On some shared disks, a lock is invisible to other hosts. So the temporary file of a different
    target must also have been untouched for `idle` seconds.
    """
    for name in temp_files.list_in(str(target.parent), target.parent.names):
        path = target.path.with_name(name)
        is_for_target = name.rsplit(".", 2)[0] == unfinished_name(target.name).rsplit(".", 2)[0]
        with suppress(OSError):  # the file is another user's, or was just deleted
            if temp_files.is_abandoned(path, temp_files.GRACE_SECONDS if is_for_target else idle):
                path.unlink()
