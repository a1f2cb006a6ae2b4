"""A path on a disk."""

import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, Self

from xutils._util import atomic_write, make_durable_folder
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

    def fetched(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def writing(self) -> AbstractContextManager[BinaryIO]:
        return atomic_write(self.path)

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
