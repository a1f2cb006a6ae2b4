"""Saving and loading 512 MB: `python -m benchmarks.storage [--folder DIR]`.

Each save replaces the one before and ends with an fsync. Loads read from the page cache.
"""

import argparse
import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import Contender, Race
from xutils.backend import arrays_for
from xutils.serialization import load, save

Weights = dict[str, Any]


def against_torch(weights: Weights, folder: Path, device: str) -> list[Race]:
    import torch

    state = {name: torch.from_numpy(array).to(device) for name, array in weights.items()}
    path = folder / "peer.pt"

    def write() -> None:
        torch.save(state, path)
        _sync(path)

    def read() -> Weights:
        return torch.load(path)

    peers = _pair("torch.save", "torch.load", write, read)
    return _races(peers, "torch", state, folder)


def against_jax(weights: Weights, folder: Path, device: str) -> list[Race]:
    import jax
    import orbax.checkpoint

    state = jax.device_put(weights, jax.devices(device)[0])
    path, checkpointer = folder / "peer", orbax.checkpoint.StandardCheckpointer()

    def write() -> None:
        checkpointer.save(path, state, force=True)
        checkpointer.wait_until_finished()
        _sync(*path.rglob("*"))

    def read() -> Weights:
        return jax.block_until_ready(checkpointer.restore(path, state))

    return _races(_pair("Orbax", "Orbax", write, read), "JAX", state, folder)


def _races(peers: list[Contender], name: str, state: Weights, folder: Path) -> list[Race]:
    path, (ops, like) = folder / "ours.safetensors", arrays_for(*state.values())

    def read() -> Weights:
        loaded = load(path, like=like)
        ops.wait(loaded)
        return loaded

    ours = _pair(name, name, lambda: save(path, state), read)
    size = f"{sum(array.nbytes for array in state.values()) // 2**20} MB"
    titles = [f"save {size}, with checksums and fsync", f"load {size}, verified"]
    sides = [[ours[0], _bare_write(state, folder / "bare")], [ours[1]]]
    return [Race(*race, rtol=0) for race in zip(titles, peers, sides, strict=True)]


def _bare_write(state: Weights, path: Path) -> Contender:
    """The disk's limit: the same bytes with no format, checksum or atomic replacement."""
    arrays = [arrays_for(array)[0].to_numpy(array) for array in state.values()]

    def write() -> None:
        with path.open("wb") as file:
            file.writelines(array.data for array in arrays)
        _sync(path)

    return Contender("(a bare write)", write)


def _pair(
    writer: str, reader: str, write: Callable[[], None], read: Callable[[], Weights]
) -> list[Contender]:
    """A save and a load, each judged by the bytes that come back."""

    def result() -> list[int]:
        return [zlib.crc32(arrays_for(x)[0].to_numpy(x)) for _, x in sorted(read().items())]

    return [Contender(writer, write, result), Contender(reader, read, result)]


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def main() -> None:
    races = {"torch": against_torch, "jax": against_jax}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.storage", description=__doc__)
    parser.add_argument("--frameworks", nargs="+", choices=races, default=list(races))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--arrays", type=int, default=64, help="how many arrays of 8 MB")
    parser.add_argument("--folder", type=Path, default=Path(), help="on the disk to measure")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    normal = np.random.default_rng(0).standard_normal
    weights = {f"layer{i}": normal((2048, 1024), np.float32) for i in range(options.arrays)}
    print(*harness.HEADER, sep="\n")
    for framework in options.frameworks:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            for race in races[framework](weights, Path(folder).absolute(), options.device):
                race.run(options.rounds)
                print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
