"""Saving and loading DTensors, such as FSDP2's, through torch.distributed.checkpoint."""

import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from xutils.backend import Array, ArraySpec, Shards
from xutils_torch.collectives import is_dtensor
from xutils_torch.kernels import KERNELS

_INDEX_PARTS = {
    "torch.distributed.checkpoint.metadata": {
        *("ChunkStorageMetadata", "Metadata", "MetadataIndex", "StorageMeta"),
        *("TensorProperties", "TensorStorageMetadata", "_MEM_FORMAT_ENCODING"),
    },
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "torch": {"Size", *[name for name, x in vars(torch).items() if type(x) is torch.dtype]},
    **{module: {"PosixPath", "WindowsPath"} for module in ("pathlib", "pathlib._local")},
}


class TorchShards(Shards):
    def is_split(self, array: Array) -> bool:
        return is_dtensor(array)

    def save(self, folder: Path, arrays: Mapping[str, Array]) -> None:
        from torch.distributed.checkpoint.state_dict_saver import save

        with _plain_errors():
            save(dict(arrays), checkpoint_id=folder)

    def load(self, folder: Path, wanted: Mapping[str, tuple[ArraySpec, Array]]) -> dict[str, Array]:
        from torch.distributed.checkpoint.filesystem import FileSystemReader
        from torch.distributed.checkpoint.state_dict_loader import load

        class Reader(FileSystemReader):
            def read_metadata(self, *arguments: Any, **options: Any) -> Any:
                with (folder / ".metadata").open("rb") as file:
                    return _IndexUnpickler(file).load()

        tensors = {name: _empty(spec, like) for name, (spec, like) in wanted.items()}
        with _plain_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")  # caused by no_dist
            load(tensors, storage_reader=Reader(folder), no_dist=True)
        return {name: t if is_dtensor(t) else KERNELS.to_numpy(t) for name, t in tensors.items()}


def split_like(values: Array, like: Array) -> Array:
    """Shard `values` like the DTensor `like`. `values` is a DTensor, or whole on every process."""
    from torch.distributed.tensor import distribute_tensor

    mesh, placements = _layout(like, values.shape)
    if is_dtensor(values):
        return values.redistribute(mesh, placements)
    return distribute_tensor(values, mesh, placements, src_data_rank=None)


def _layout(like: Array, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The mesh and placements of `like`. For a different shape, the placements are replicated."""
    from torch.distributed.tensor import Replicate

    fits = tuple(like.shape) == tuple(shape)
    return like.device_mesh, like.placements if fits else [Replicate()] * like.device_mesh.ndim


def _empty(spec: ArraySpec, like: Array) -> Array:
    dtype = getattr(torch, spec.dtype)
    if not is_dtensor(like):
        return torch.empty(spec.shape, dtype=dtype)
    mesh, placements = _layout(like, spec.shape)
    empty = torch.distributed.tensor.empty
    return empty(spec.shape, dtype=dtype, device_mesh=mesh, placements=placements)


class _IndexUnpickler(pickle.Unpickler):
    """Reads a checkpoint's pickled index, allowing only the classes that an index contains."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _INDEX_PARTS.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a checkpoint's index")
        return super().find_class(module, name)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Convert `CheckpointException`, which is not an `Exception`, to a `RuntimeError`."""
    from torch.distributed.checkpoint.api import CheckpointException

    try:
        yield
    except CheckpointException as error:
        rank, (cause, _) = min(error.failures.items())
        raise RuntimeError(f"{type(cause).__name__} on process {rank}: {cause}") from error


SHARDS = TorchShards()
