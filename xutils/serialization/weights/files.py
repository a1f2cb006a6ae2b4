"""Opening a file or folder of weights, whichever tool wrote it."""

import fnmatch
import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xutils.backend import backend_for, dotted
from xutils.serialization.format import (
    CheckpointError,
    FileKind,
    kind_of,
    last_numbered,
    open_reader,
    wrap_os_errors,
)
from xutils.serialization.location import Location
from xutils.serialization.tree import lazy_tree
from xutils.serialization.weights import flax_msgpack, npz
from xutils.serialization.weights.tensors import Tensors, tensors_of_tree

# In the order of preference. Each pattern must match one file at most.
_WEIGHTS_IN_A_FOLDER = (
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin",
    "*.bin.index.json",
    "*_model.bin",
    "*.msgpack.index.json",
    "*.msgpack",
    "*.pth",
    "*.pt",
    "*.ckpt",
    "*.npz",
)
_MAX_INDEX_BYTES = 100_000_000


def tensors_at(path: Location, files: ExitStack, trust_pickle: bool = False) -> Tensors:
    """List the tensors in a file or folder. They can be read until `files` is closed."""
    with wrap_reader_errors(path):
        if path.is_folder():
            return _folder_tensors(path, files, trust_pickle)
        if (kind := kind_of(path)) is FileKind.INDEX:
            return _index_tensors(path, files, trust_pickle)
        return _file_tensors(path, kind, files, trust_pickle)


@contextmanager
def wrap_reader_errors(path: object) -> Iterator[None]:
    """Re-raise whatever another tool's reader raises as a `CheckpointError`."""
    try:
        with wrap_os_errors("load", path):
            yield
    except (CheckpointError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise CheckpointError(f"cannot load {path}: {cause}") from error


def _file_tensors(path: Location, kind: FileKind, files: ExitStack, trust_pickle: bool) -> Tensors:
    if kind is FileKind.SAFETENSORS:
        reader = files.enter_context(open_reader(path))
        tensors = tensors_of_tree(lazy_tree(reader), reader)
        # `safetensors.torch.save_model` stores a tied weight's other names only in the metadata.
        aliases = {new: old for new, old in reader.metadata.items() if str(old) in tensors}
        return {new: tensors[old].with_name(new) for new, old in aliases.items()} | tensors
    if kind is FileKind.OTHER:
        with path.open() as file:
            raise ValueError(
                f"it is {kind.value}: it starts with {file.read(16)!r}, which is not safetensors, "
                "a JSON index, a file of torch.save, an .npz or Flax msgpack"
            )
    if kind not in (FileKind.TORCH, FileKind.MSGPACK, FileKind.ZIP):
        raise ValueError(f"it is {kind.value}")
    copy = files.enter_context(path.local_copy())
    if kind is FileKind.MSGPACK:
        return tensors_of_tree(flax_msgpack.lazy_tree(files.enter_context(copy.open("rb")), path))
    if kind is FileKind.ZIP:
        archive = files.enter_context(_archive(copy))
        if all(name.endswith(".npy") for name in archive.namelist()):
            return tensors_of_tree(npz.lazy_tree(archive))
        _check_torch_archive(archive)
    return tensors_of_tree(backend_for("torch").storage.read_native(copy, trust_pickle))


def _archive(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ValueError(f"it is {FileKind.ZIP.value}, and is truncated or damaged") from None


def _check_torch_archive(archive: zipfile.ZipFile) -> None:
    names = {name.partition("/")[2] for name in archive.namelist()}  # drop torch's top folder
    if "constants.pkl" in names:
        raise ValueError(
            "it is a TorchScript program. If you trust it, pass torch.jit.load(path).state_dict()"
        )
    if "data.pkl" not in names:
        raise ValueError("it is a zip archive, but not of torch.save or numpy.savez: unpack it")


def _index_tensors(path: Location, files: ExitStack, trust_pickle: bool) -> Tensors:
    with path.open() as file:
        text = file.read(_MAX_INDEX_BYTES + 1)
    if len(text) > _MAX_INDEX_BYTES:
        raise ValueError(f"it is JSON of over {_MAX_INDEX_BYTES:,} bytes, the limit for an index")
    places: Any = json.loads(text).get("weight_map")
    if not isinstance(places, dict):
        raise ValueError("it is JSON, but has no weight_map: pass the weights, or their folder")
    shards: dict[str, Tensors] = {}
    for shard in dict.fromkeys(places.values()):
        if {"/", "\\"} & set(shard):
            raise ValueError(f"it names the shard {shard!r}, which must be beside it")
        with wrap_reader_errors(shard_file := path.parent / shard):
            shards[shard] = _file_tensors(shard_file, kind_of(shard_file), files, trust_pickle)
    tensors = {}
    for key, shard in places.items():
        if (name := dotted([key])) not in shards[shard]:
            raise ValueError(f"it has {key} in {shard}, which lacks it; are both of one download?")
        tensors[name] = shards[shard][name]
    return tensors


def _folder_tensors(folder: Location, files: ExitStack, trust_pickle: bool) -> Tensors:
    names = sorted(name for name in folder.names() if not name.startswith("."))
    if "_METADATA" in names:
        copy = files.enter_context(folder.local_copy())
        return tensors_of_tree(backend_for("jax").storage.read_native(copy))
    if "_CHECKPOINT_METADATA" in names:  # a step of Orbax's manager has a folder for each item
        found = [name for name in names if (folder / name / "_METADATA").is_file()]
    else:
        matches = (fnmatch.filter(names, pattern) for pattern in _WEIGHTS_IN_A_FOLDER)
        found = next(filter(None, matches), [])
    if len(found) == 1:
        return tensors_at(folder / found[0], files, trust_pickle)
    choices = found or [name for name in names if name[-1].isdigit()]
    if not choices:
        raise ValueError("it has no safetensors, torch, msgpack, npz or Orbax weights in it")
    raise ValueError(f"name one of the entries in this folder, such as {last_numbered(choices, 5)}")
