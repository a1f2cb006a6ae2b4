"""The interface for arrays that no one process holds whole. By default there are none."""

from collections.abc import Mapping
from pathlib import Path

from xutils.backend.arrays import Array
from xutils.backend.storage import ArraySpec


class Shards:
    """One framework's own way to store the arrays that are split among the processes."""

    def is_split(self, array: Array) -> bool:
        return False

    def check(self, arrays: Mapping[str, Array]) -> None:
        """Raise now if `save` cannot work, while the other processes can still be told."""

    def save(self, folder: Path, arrays: Mapping[str, Array]) -> None:
        """Write into a new folder. All processes call it together."""
        raise NotImplementedError

    def load(self, folder: Path, wanted: Mapping[str, tuple[ArraySpec, Array]]) -> dict[str, Array]:
        """Each array split as the one beside its spec is, or else whole and in NumPy.

        It waits for no other process.
        """
        raise NotImplementedError
