"""Connecting the processes, and finding this process's rank."""

import math
import os
from typing import Any

from xutils.backend import Collectives, Launch, backend_for, imported_backends

_timeout = 600.0


def init(backend: str, *, timeout: float = 600) -> None:
    """Connect the processes that a launcher such as torchrun started.

    This does nothing in a single process, or if the processes are already connected.

    The processes are described by the environment variables `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and
    `MASTER_PORT`. Without them there is one process, except that JAX detects its peers by itself on
    a TPU VM, and under `srun` or `mpirun` with several tasks.

    torch connects through gloo on `MASTER_PORT`, and uses NCCL for CUDA tensors. `LOCAL_RANK`
    chooses the CUDA device.

    JAX connects through `jax.distributed`, so call this function before any JAX computation. The
    port is `MASTER_PORT` + 1, unless `JAX_COORDINATOR_PORT` or `JAX_COORDINATOR_ADDRESS` is set.
    `LOCAL_RANK` chooses the device, unless `JAX_LOCAL_DEVICE_IDS` is set.

    `rank`, `world_size` and `is_main` import no framework and start no JAX backend. Before `init`
    they give the launcher's values, and a call that needs the other processes raises an error.

    Args:
        backend: "torch" or "jax".
        timeout: How many seconds to wait for a process that does not answer.
    """
    if not isinstance(backend, str):
        raise ValueError(f"backend must be 'torch' or 'jax', got {type(backend).__name__}")
    if not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, got {timeout!r}")
    global _timeout
    engine, _timeout = backend_for(backend).collectives, timeout
    if engine.position(None) is None:
        engine.start(_launch_from_env(), timeout)


def rank(*, group: Any = None) -> int:
    """The rank of this process.

    Args:
        group: A torch subgroup, in place of all processes.

    Returns:
        The rank, from 0. Before `init` it is the launcher's `RANK`.
    """
    return locate(group)[1]


def world_size(*, group: Any = None) -> int:
    """How many processes there are.

    Args:
        group: A torch subgroup, in place of all processes.

    Returns:
        The number of processes. Before `init` it is the launcher's `WORLD_SIZE`.
    """
    return locate(group)[2]


def is_main(*, group: Any = None) -> bool:
    """Whether this process is the one that should print and write.

    Args:
        group: A torch subgroup, in place of all processes.

    Returns:
        True on process 0.

    >>> rank(), world_size(), is_main()
    (0, 1, True)
    """
    return rank(group=group) == 0


def peer_timeout() -> float:
    """The seconds to wait for another process, as last passed to `init`."""
    return _timeout


def locate(group: Any) -> tuple[Collectives | None, int, int]:
    """The connected framework's collectives or None, the rank, and the world size."""
    engines = [backend.collectives for backend in imported_backends()]
    running = [(engine, *at) for engine in engines if (at := engine.position(group)) is not None]
    if running:
        return max(running, key=lambda found: found[2])
    if group is not None:
        raise ValueError("group is for torch's subgroups, but torch.distributed is not running")
    return None, *(_position_from_env() or (0, 1))


def _position_from_env() -> tuple[int, int] | None:
    """The rank and the world size from the environment, or None if they are not set."""
    if not (os.environ.get("RANK") and os.environ.get("WORLD_SIZE")):
        return None
    own, size = _env_int("RANK"), _env_int("WORLD_SIZE")
    if own >= size:
        raise ValueError(f"RANK is {own}, but must be below WORLD_SIZE, which is {size}")
    return own, size


def _launch_from_env() -> Launch | None:
    names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    if missing := [name for name in names if not os.environ.get(name)]:
        if "WORLD_SIZE" in missing or _env_int("WORLD_SIZE") == 1:
            return None
        raise ValueError(
            f"WORLD_SIZE is set, but not {' or '.join(missing)}: set all of {', '.join(names)}, "
            "or start the program with torchrun"
        )
    own, size = _position_from_env() or (0, 1)
    local_rank = _env_int("LOCAL_RANK") if os.environ.get("LOCAL_RANK") else None
    return Launch(own, size, local_rank, os.environ["MASTER_ADDR"], _env_int("MASTER_PORT"))


def _env_int(variable: str) -> int:
    text = os.environ[variable].strip()
    if not text.isdecimal():
        raise ValueError(f"{variable} must be a whole number from 0 up, got {text!r}")
    return int(text)
