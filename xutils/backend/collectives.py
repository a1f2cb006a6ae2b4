"""The collectives interface. The defaults are for a library that runs in one process."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from xutils.backend.arrays import Array

Buffer: TypeAlias = np.ndarray[Any, Any]
"""A flat array of uint8, int64 or float64 that has the same length on all processes."""

Reduction: TypeAlias = Literal["sum", "min", "max"]


@dataclass(frozen=True)
class Launch:
    """The settings that a launcher such as torchrun gave this process."""

    rank: int
    world_size: int
    local_rank: int | None
    address: str
    port: int


class Collectives:
    """One framework's communication between processes. A `group` of None means all processes."""

    def start(self, launch: Launch | None, timeout: float) -> None:
        """Connect to the other processes, unless they are already connected."""
        if launch is not None and launch.world_size > 1:
            raise ValueError("NumPy cannot connect processes: pass 'torch' or 'jax' to init")

    def position(self, group: Any) -> tuple[int, int] | None:
        """This process's rank and the world size, or None if the processes are not connected.

        This method must not start or initialize anything.
        """
        return None

    def gather(self, buffer: Buffer, group: Any) -> np.ndarray[Any, Any]:
        """Stack the buffers of all processes, one row for each rank."""
        return buffer[None]

    def reduce(self, buffer: Buffer, op: Reduction, group: Any) -> Buffer:
        """Reduce over the processes in the buffer's dtype. The buffer may be overwritten."""
        return buffer

    def ranks_of(self, array: Array) -> tuple[int, ...]:
        """The sorted ranks that `array` spans. The tuple is empty if the array is local."""
        return ()

    # For use inside shard_map or pmap

    def stack_over(self, axis_name: Hashable, tree: Any) -> Any:
        """Stack each array over the devices, along a new first axis. All devices get the result."""
        raise _no_named_axes()

    def fold(self, merge: Callable[[Any, Any], Any], stacked: Any) -> Any:
        """Merge the rows of a result of `stack_over`, in order."""
        raise _no_named_axes()

    def add_over(
        self, axis_name: Hashable, add: Callable[[Array, Array], Array], array: Array
    ) -> Array:
        """Sum the devices' arrays with `add`, which must be elementwise along the last axis."""
        raise _no_named_axes()


def _no_named_axes() -> ValueError:
    return ValueError(
        "axis_name is for a JAX state inside shard_map or pmap: leave it out to sync processes"
    )
