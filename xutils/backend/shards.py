"""The interface for storing arrays that are sharded across processes."""

from collections.abc import Mapping
from pathlib import Path

from xutils.backend.arrays import Array
from xutils.backend.storage import ArraySpec


class Shards:
    """One framework's way to store arrays that are sharded across processes."""

    def is_split(self, array: Array) -> bool:
        return False

    def check(self, arrays: Mapping[str, Array]) -> None:
        """Raise early if `save` would fail, while the other processes can still be notified."""

    def save(self, folder: Path, arrays: Mapping[str, Array]) -> None:
        """Write the arrays into a new folder. All processes must call this together."""
        raise NotImplementedError

    def load(self, folder: Path, wanted: Mapping[str, tuple[ArraySpec, Array]]) -> dict[str, Array]:
        """Load each array with the sharding of the template that is paired with its spec.

        An array whose template is not sharded is loaded whole, into NumPy. This method does not
        wait for other processes.
        """
        raise NotImplementedError
