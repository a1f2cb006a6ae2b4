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
    failing_to,
    kind_of,
    last_numbered,
    reading,
)
from xutils.serialization.location import Location
from xutils.serialization.tree import unread_tree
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
    """They can be read until `files` closes."""
    with understanding(path):
        if path.is_folder():
            return _of_folder(path, files, trust_pickle)
        if (kind := kind_of(path)) is FileKind.INDEX:
            return _of_index(path, files, trust_pickle)
        return _of_file(path, kind, files, trust_pickle)


@contextmanager
def understanding(path: object) -> Iterator[None]:
    """Other tools' readers raise what they like."""
    try:
        with failing_to("load", path):
            yield
    except (CheckpointError, ImportError, MemoryError):
        raise
    except Exception as error:
        cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise CheckpointError(f"cannot load {path}: {cause}") from error


def _of_file(path: Location, kind: FileKind, files: ExitStack, trust_pickle: bool) -> Tensors:
    if kind is FileKind.SAFETENSORS:
        reader = files.enter_context(reading(path))
        tensors = tensors_of_tree(unread_tree(reader), reader)
        # `safetensors.torch.save_model` leaves out a tied weight's other names, and notes them.
        aliases = {new: old for new, old in reader.metadata.items() if str(old) in tensors}
        return {new: tensors[old].called(new) for new, old in aliases.items()} | tensors
    if kind is FileKind.OTHER:
        with path.open() as file:
            raise ValueError(
                f"it is {kind.value}: it starts with {file.read(16)!r}, and not as safetensors, "
                "a JSON index of them, a file of torch.save, an .npz or Flax msgpack does"
            )
    if kind not in (FileKind.TORCH, FileKind.MSGPACK, FileKind.ZIP):
        raise ValueError(f"it is {kind.value}")
    copy = files.enter_context(path.fetched())
    if kind is FileKind.MSGPACK:
        return tensors_of_tree(flax_msgpack.unread_tree(files.enter_context(copy.open("rb")), path))
    if kind is FileKind.ZIP:
        archive = files.enter_context(_archive(copy))
        if all(name.endswith(".npy") for name in archive.namelist()):
            return tensors_of_tree(npz.unread_tree(archive))
        _check_is_of_torch_save(archive)
    return tensors_of_tree(backend_for("torch").storage.read_native(copy, trust_pickle))


def _archive(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise ValueError(f"it is {FileKind.ZIP.value}, and is truncated or damaged") from None


def _check_is_of_torch_save(archive: zipfile.ZipFile) -> None:
    names = {name.partition("/")[2] for name in archive.namelist()}  # torch's are in one folder
    if "constants.pkl" in names:
        raise ValueError(
            "it is a TorchScript program. If you trust it, pass torch.jit.load(path).state_dict()"
        )
    if "data.pkl" not in names:
        raise ValueError("it is a zip archive, but not of torch.save or numpy.savez: unpack it")


def _of_index(path: Location, files: ExitStack, trust_pickle: bool) -> Tensors:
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
        with understanding(file_of_shard := path.parent / shard):
            shards[shard] = _of_file(file_of_shard, kind_of(file_of_shard), files, trust_pickle)
    tensors = {}
    for key, shard in places.items():
        if (name := dotted([key])) not in shards[shard]:
            raise ValueError(f"it has {key} in {shard}, which lacks it; are both of one download?")
        tensors[name] = shards[shard][name]
    return tensors


def _of_folder(folder: Location, files: ExitStack, trust_pickle: bool) -> Tensors:
    names = sorted(name for name in folder.names() if not name.startswith("."))
    if "_METADATA" in names:
        copy = files.enter_context(folder.fetched())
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
