"""The few things that are asked of a file system, all of which an object store can do too."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, Self

from xutils._util import is_unfinished


class Location(ABC):
    """A file or a folder. Every failure is an `OSError`, and never passes for an absence."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    def absolute(self) -> Self:
        return self

    @abstractmethod
    def names(self) -> set[str]:
        """What is in this folder now. Nothing, if there is no such folder."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    def is_link(self) -> bool:
        return False

    @abstractmethod
    def open(self) -> BufferedReader:
        """For reading a little. To read much, use `fetched`."""

    @abstractmethod
    def fetched(self) -> AbstractContextManager[Path]:
        """This file or folder on a local disk, for the length of the block."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[BinaryIO]:
        """A seekable file that takes this one's place, whole, if the block ends without error."""

    @abstractmethod
    def mark(self, text: str = "") -> None:
        """Leave a short note for other processes. It need not survive a power cut."""

    @abstractmethod
    def make_folder(self) -> None: ...

    @abstractmethod
    def remove_file(self) -> None:
        """It may be gone already."""

    @abstractmethod
    def remove_folder(self) -> None:
        """With all that is in it."""

    @abstractmethod
    def remove_if_empty(self) -> None: ...

    def remove_unfinished(self) -> None:
        """Delete what killed calls of `writing` left in this folder. None may be running."""
        for name in filter(is_unfinished, self.names()):
            (self / name).remove_file()
