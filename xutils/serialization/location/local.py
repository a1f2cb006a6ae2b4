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
from xutils.serialization.location.base import Location
from xutils.serialization.location.leftovers import (
    MINUTE,
    MOMENT,
    hold,
    is_abandoned,
    unfinished_in,
)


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

    def fetched(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        target = type(self)(Path(os.path.realpath(self.path)))
        _remove_abandoned(target, idle=MINUTE)
        try:
            with atomic_write(self.path) as file:
                hold(file)
                yield file
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                _remove_abandoned(target, idle=MOMENT)
            raise

    def mark(self, text: str = "") -> None:
        self.remove_file()  # it may be another user's
        self.path.write_text(text, "utf-8")

    def make_folder(self) -> None:
        make_durable_folder(self.path)

    def remove_file(self) -> None:
        self.path.unlink(missing_ok=True)

    def remove_folder(self) -> None:
        with suppress(FileNotFoundError):  # another job is at it too
            shutil.rmtree(self.path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()


def _remove_abandoned(target: Local, idle: float) -> None:
    """Delete what killed writers left beside `target`.

    Some shared disks keep a lock from other hosts, so another file's leftover must be `idle` too.
    """
    for name in unfinished_in(str(target.parent), target.parent.names):
        path = target.path.with_name(name)
        is_ours = name.rsplit(".", 2)[0] == unfinished_name(target.name).rsplit(".", 2)[0]
        with suppress(OSError):  # it is another user's, or has just gone
            if is_abandoned(path, MOMENT if is_ours else idle):
                path.unlink()
