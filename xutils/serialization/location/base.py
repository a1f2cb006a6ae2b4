"""The file system operations that serialization needs. Object stores support all of them."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, Self

from xutils._util import is_unfinished


class Location(ABC):
    """A file or a folder. A failure raises `OSError`, and is never reported as a missing file."""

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
        """List the folder's current entries. A folder that does not exist is empty."""

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    def is_link(self) -> bool:
        return False

    @abstractmethod
    def open(self) -> BufferedReader:
        """Open the file for small reads. For bulk reads, use `local_copy`."""

    @abstractmethod
    def local_copy(self) -> AbstractContextManager[Path]:
        """Make this file or folder available on a local disk until the block ends."""

    @abstractmethod
    def atomic_writer(self) -> AbstractContextManager[BinaryIO]:
        """Open a seekable file that atomically replaces this one if the block succeeds."""

    @abstractmethod
    def write_marker(self, text: str = "") -> None:
        """Write a small file for other processes to see. It need not survive a power cut."""

    @abstractmethod
    def make_folder(self) -> None: ...

    @abstractmethod
    def remove_file(self) -> None:
        """Delete the file, if it exists."""

    @abstractmethod
    def remove_folder(self) -> None:
        """Delete the folder and its contents."""

    @abstractmethod
    def remove_if_empty(self) -> None: ...

    def remove_unfinished(self) -> None:
        """Delete the temporary files of killed writers. No writer may be active in this folder."""
        for name in filter(is_unfinished, self.names()):
            (self / name).remove_file()
