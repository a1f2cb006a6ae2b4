"""The collectives interface. The defaults are for a library that runs in one process."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from xutils.backend.arrays import Array

Buffer: TypeAlias = np.ndarray[Any, Any]
"""A flat array of uint8, int64 or float64, of one length on all processes."""

Reduction: TypeAlias = Literal["sum", "min", "max"]


@dataclass(frozen=True)
class Launch:
    """What a launcher such as torchrun told this process."""

    rank: int
    world_size: int
    local_rank: int | None
    address: str
    port: int


class Collectives:
    """One framework's engine for work across processes. `group` is None for all of them."""

    def start(self, launch: Launch | None, timeout: float) -> None:
        """Join the other processes, unless that has been done."""
        if launch is not None and launch.world_size > 1:
            raise ValueError("NumPy cannot connect processes: pass 'torch' or 'jax' to init")

    def position(self, group: Any) -> tuple[int, int] | None:
        """This process's rank and the number of processes, or None if the engine is not running.

        It must not start or initialise anything.
        """
        return None

    def gather(self, buffer: Buffer, group: Any) -> np.ndarray[Any, Any]:
        """A row for each process."""
        return buffer[None]

    def reduce(self, buffer: Buffer, op: Reduction, group: Any) -> Buffer:
        """In the buffer's own precision. It may be overwritten."""
        return buffer

    def ranks_of(self, array: Array) -> tuple[int, ...]:
        """The ranks that `array` spans, in order; none if it is this process's own."""
        return ()

    # Inside a function that is mapped over devices

    def stack_over(self, axis_name: Hashable, tree: Any) -> Any:
        """Each array with a new first axis that holds those of all devices, the same on each."""
        raise _no_named_axes()

    def fold(self, merge: Callable[[Any, Any], Any], stacked: Any) -> Any:
        """The rows of what `stack_over` gave, merged in their order."""
        raise _no_named_axes()

    def add_over(
        self, axis_name: Hashable, add: Callable[[Array, Array], Array], array: Array
    ) -> Array:
        """The devices' arrays summed by `add`, which treats each entry of the last axis alone."""
        raise _no_named_axes()


def _no_named_axes() -> ValueError:
    return ValueError(
        "axis_name is for a JAX state inside shard_map or pmap: leave it out to sync processes"
    )
