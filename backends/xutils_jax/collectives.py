"""Collectives through jax.distributed, and over the named axes of shard_map and pmap."""

import functools
import math
import os
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# The public rank queries initialize a backend, after which processes can no longer connect.
from jax._src import cloud_tpu_init, distributed, xla_bridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xutils.backend import Array, Buffer, Collectives, Launch, Reduction

_HEARTBEAT_TIMEOUT = 100  # seconds; JAX's own limit for a missing heartbeat


class JaxCollectives(Collectives):
    def start(self, launch: Launch | None, timeout: float) -> None:
        has_peers = _is_on_cluster() if launch is None else launch.world_size > 1
        if jax.distributed.is_initialized() or not has_peers:
            return
        seconds = math.ceil(timeout)
        jax.distributed.initialize(
            **({} if launch is None else _arguments_for(launch)),
            initialization_timeout=seconds,
            heartbeat_timeout_seconds=min(seconds, _HEARTBEAT_TIMEOUT),
            shutdown_timeout_seconds=seconds,
        )
        # The first collective opens the connections and times out quickly, so run it right away.
        self.gather(np.zeros(1, np.uint8), None)

    def position(self, group: Any) -> tuple[int, int] | None:
        if group is not None:
            return None
        # A TPU assigns its own process indices, whatever ids were passed to `initialize`.
        is_joined_tpu = cloud_tpu_init.running_in_cloud_tpu_vm and jax.distributed.is_initialized()
        if xla_bridge.backends_are_initialized() or is_joined_tpu:
            rank, size = jax.process_index(), jax.process_count()
        else:
            rank, size = distributed.global_state.process_id, distributed.global_state.num_processes
        return (rank, size) if size > 1 else None

    def gather(self, buffer: Buffer, group: Any) -> np.ndarray[Any, Any]:
        return _across_processes(buffer, None)

    def reduce(self, buffer: Buffer, op: Reduction, group: Any) -> Buffer:
        if buffer.dtype != np.float64:
            return _across_processes(buffer, op)
        # A TPU has no true float64, so send the raw bits and let each host reduce one slice.
        size = jax.process_count()
        share = -(-_rounded_up(len(buffer)) // size)
        slices = np.pad(buffer, (0, size * share - len(buffer))).reshape(size, share)
        received = _apply_to_rows(_transposed, slices.view(np.uint32))[0].view(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            own = getattr(np, op)(received, axis=0)
        reduced = _across_processes(own.view(np.uint32), None)
        return reduced.view(np.float64).ravel()[: len(buffer)]

    def ranks_of(self, array: Array) -> tuple[int, ...]:
        if isinstance(array, jax.core.Tracer) or array.is_fully_addressable:
            return ()
        return tuple(sorted({device.process_index for device in array.sharding.device_set}))

    def stack_over(self, axis_name: Any, tree: Any) -> Any:
        # Each device fills one slot of a psum, whose result shard_map knows to be replicated.
        devices, own = _axis_size(axis_name), jax.lax.axis_index(axis_name)

        def in_own_slot(array: Array) -> Array:
            is_own = (jnp.arange(devices) == own).reshape(devices, *[1] * array.ndim)
            return jnp.where(is_own, array[None], jnp.zeros((), array.dtype))

        return jax.lax.psum(jax.tree.map(in_own_slot, tree), axis_name)

    def fold(self, merge: Callable[[Any, Any], Any], stacked: Any) -> Any:
        first = jax.tree.map(lambda rows: rows[0], stacked)
        rest = jax.tree.map(lambda rows: rows[1:], stacked)
        return jax.lax.scan(lambda held, row: (merge(held, row), None), first, rest)[0]

    def add_over(
        self, axis_name: Hashable, add: Callable[[Array, Array], Array], array: Array
    ) -> Array:
        # psum would round to float32. So each device adds up one slice for all the others.
        devices, (*leading, length) = _axis_size(axis_name), array.shape
        padded = jnp.pad(array, [*[(0, 0)] * len(leading), (0, -length % devices)])
        slices = jnp.moveaxis(padded.reshape(*leading, devices, -1), -2, 0)
        own = self.fold(add, jax.lax.all_to_all(slices, axis_name, 0, 0))
        totals = jnp.moveaxis(self.stack_over(axis_name, own), 0, -2)
        return totals.reshape(padded.shape)[..., :length]


def _is_on_cluster() -> bool:
    tasks = [os.environ.get(name, "1") for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")]
    return cloud_tpu_init.running_in_cloud_tpu_vm or any(int(count) > 1 for count in tasks)


def _arguments_for(launch: Launch) -> dict[str, Any]:
    # The launcher's own store already listens on MASTER_PORT.
    port = os.environ.get("JAX_COORDINATOR_PORT") or launch.port + 1
    host = f"[{launch.address.strip('[]')}]" if ":" in launch.address else launch.address
    return {
        "coordinator_address": os.environ.get("JAX_COORDINATOR_ADDRESS") or f"{host}:{port}",
        "num_processes": launch.world_size,
        "process_id": launch.rank,
        "local_device_ids": None if "JAX_LOCAL_DEVICE_IDS" in os.environ else launch.local_rank,
        "cluster_detection_method": "deactivate",
    }


def _across_processes(buffer: Buffer, op: Reduction | None) -> np.ndarray[Any, Any]:
    """Stack the processes' buffers as rows, or reduce them if `op` is given."""
    row = np.pad(buffer, (0, _rounded_up(len(buffer)) - len(buffer)))
    return _apply_to_rows(lambda rows: _combined(rows, op), row)[..., : len(buffer)]


def _apply_to_rows(function: Callable[[Array], Array], row: Buffer) -> np.ndarray[Any, Any]:
    """Apply `function` to the rows of all processes, and return this process's shard."""
    firsts = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([firsts[rank] for rank in sorted(firsts)]), ("processes",))
    with jax.enable_x64(True), jax.set_mesh(mesh), jax.transfer_guard("allow"):
        layout = NamedSharding(mesh, PartitionSpec("processes"))
        rows = jax.make_array_from_callback((mesh.size, *row.shape), layout, lambda _: row[None])
        return np.array(function(rows).block_until_ready().addressable_data(0))


@functools.partial(jax.jit, static_argnums=1, out_shardings=PartitionSpec())
def _combined(rows: Array, op: Reduction | None) -> Array:
    return rows if op is None else getattr(jnp, op)(rows, axis=0).astype(rows.dtype)


@functools.partial(jax.jit, out_shardings=PartitionSpec("processes"))
def _transposed(rows: Array) -> Array:
    return rows.swapaxes(0, 1)


def _rounded_up(length: int) -> int:
    """Round up to limit recompilations. A long buffer grows by at most an eighth."""
    step = 2 ** max(length.bit_length() - 4, 6 if length <= 64 else 10)
    return -(-length // step) * step


def _axis_size(axis_name: Any) -> int:
    try:
        return int(jax.lax.axis_size(axis_name))
    except NameError:
        raise ValueError(
            f"there is no axis {axis_name!r} here: call sync inside shard_map or pmap, with the "
            "name of their axis. A state that jit computed from sharded arrays needs no sync"
        ) from None


COLLECTIVES = JaxCollectives()
