"""The research helpers for seeding and for work across processes."""

from collections.abc import Iterable

from xutils import distributed, seeding
from xutils.backend import Array, arrays_for

numpy_random_init = seeding.seed_worker
numpy_fix_init = seeding.fixed_seed_worker
numpy_init_dict = {"train": numpy_random_init, "val": numpy_fix_init, "test": numpy_fix_init}


def set_seed(seed: int) -> None:
    """Seed Python, NumPy and torch, and turn on deterministic algorithms.

    Unlike with the original helper, an operation without a deterministic form gives a warning
    rather than an error.

    Args:
        seed: An integer from 0 to 2**32 - 1.
    """
    seeding.set_seed(seed, deterministic=True)


def reduce_tensor(tensor: Array, n: int) -> Array:
    """Sum over the processes, and divide.

    Unlike the original helper, this also works in a single process. Integers and bools give floats,
    and half precision is summed in float32.

    Args:
        tensor: This process's array.
        n: The divisor, usually the number of processes.

    Returns:
        The quotient. Floats keep their dtype.
    """
    ops, like = arrays_for(tensor)
    if ops.kind(ops.asarray(tensor, like)) == "other":  # complex
        return reduce_tensor(tensor.real, n) + 1j * reduce_tensor(tensor.imag, n)
    # Reduce with the mean, because the sum may overflow a small dtype.
    return distributed.all_reduce(tensor, "mean") * (distributed.world_size() / n)


def gather_tensor(tensor: Array, n: int) -> list[Array]:
    """Collect an array from each process.

    Unlike the original helper, this also works in a single process, and for any dtype and shape
    that the processes share. Any `n` but the number of processes raises an error.

    Args:
        tensor: This process's array.
        n: The number of processes.

    Returns:
        A list of the arrays, in rank order.
    """
    if n != distributed.world_size():
        raise ValueError(f"n is {n}, but there are {distributed.world_size()} processes")
    gathered = distributed.all_gather(tensor[None, ...])
    return [gathered[rank, ...] for rank in range(n)]


def parse_gpu_ids(gpu_ids: Iterable[int]) -> str:
    """Format device numbers for CUDA_VISIBLE_DEVICES.

    Args:
        gpu_ids: Device numbers, such as `[0, 2]`.

    Returns:
        Text such as "0,2".
    """
    return ",".join(map(str, gpu_ids))
