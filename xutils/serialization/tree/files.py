"""`save` and `load`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from xutils._util import PathLike
from xutils.backend import backend_for
from xutils.serialization.format import CheckpointError, FileKind, Reader, kind_of, open_reader
from xutils.serialization.location import Location, StorageOptions, locate
from xutils.serialization.tree.decoding import decode_tree
from xutils.serialization.tree.encoding import Draft
from xutils.serialization.tree.restoring import materialize, restore
from xutils.serialization.tree.structure import is_array

_FOR_LOAD_WEIGHTS = (FileKind.TORCH, FileKind.MSGPACK, FileKind.ZIP, FileKind.INDEX)


def save(path: PathLike, tree: Any, *, storage_options: StorageOptions = None) -> None:
    """Write a tree to one safetensors file, atomically.

    Args:
        path: The file, or its URL.
        tree: Nested arrays and plain values. A model, an optimizer, a generator or anything with
            `state_dict` is saved as its state.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.

    Notes:
        Dicts, lists, tuples, sets, strings, bytes, paths, numbers (including NaN and big integers)
        and None load as they were saved. So do `argparse.Namespace`, `SimpleNamespace`, NumPy
        arrays of strings and torch's sparse tensors. Arrays may have any memory layout, and a bool,
        integer, float or complex dtype, including bfloat16 and float8. Tied arrays are stored once,
        and stay tied.

        Named tuples, dataclasses and registered pytrees load as dicts. Enums, subclasses of `str`
        and of numbers, OmegaConf's containers and `ConfigDict` load as plain values. A template in
        `load` gives all of these their types back. Any other type raises an error when it is saved.

        `torch.compile`, `DataParallel` and DDP add no prefix to a module's saved keys. Plain values
        go into the file's header, which is limited to 100 MB, so store long series as arrays.

        Arrays are streamed to the file. Saving needs about 1 MB of extra memory, or, for arrays on
        an accelerator, host memory for the largest array.

        A killed save leaves a hidden temporary file. The next save of the same path deletes that
        file, and so does any save in the same folder a minute later. On a mount without file locks,
        both wait for an hour. At a URL, the next save in that folder deletes it at once on the same
        machine, and after an hour on another machine. The next transfer deletes the copy in
        `TMPDIR`.

        A path or URL is never treated as a pattern, so `run?1` and `lr[0.1]` are ordinary names.

    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/tree.safetensors", {"weight": np.ones(2), "betas": (0.9, 0.99)})
    ...     load(f"{folder}/tree.safetensors")
    {'weight': array([1., 1.]), 'betas': (0.9, 0.99)}
    """
    draft = Draft(locate(path, storage_options))
    draft.add("tree", tree)
    draft.write()


def load(path: PathLike, *, like: Any = None, storage_options: StorageOptions = None) -> Any:
    """Read and verify what `save` wrote, or read any safetensors file as a dict.

    Args:
        path: The file, or its URL.
        like: A backend's name or an array, to choose the type of the arrays. Or a template: a tree
            that the file must fit, and whose containers and devices the result gets. Models and
            other objects in a template are loaded in place, and stay untouched on any mismatch.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.

    Returns:
        The tree. Without `like`, its arrays are NumPy's.

    Notes:
        If `like` is an array, the result is on that array's device. An array that the chosen
        backend cannot hold exactly, such as float64 on JAX without x64, stays a NumPy array.
        Without `like`, typed JAX keys load as keys if JAX is imported, and otherwise as their
        `uint32` words.

        A template must have the file's keys, shapes and dtypes, and the result takes its backends
        and sharding. There are two exceptions below the top level: a container without arrays
        accepts whatever was saved, and a list of numbers or of reports may differ in length. A
        `state_dict()` or an NNX state in a template gives only the layout, and its model is not
        changed.

        A safetensors file from another tool loads as a flat dict. It has no checksums, so it is not
        verified. For other formats, use `load_weights`.
    """
    with open_user_file(locate(path, storage_options)) as reader:
        saved = decode_tree(reader)
        if like is None:
            return materialize(saved, None)
        if isinstance(like, str):
            return materialize(saved, backend_for(like))
        if is_array(like):
            return materialize(saved, backend_for(like), like)
        return restore(saved, like, path)


@contextmanager
def open_user_file(path: Location) -> Iterator[Reader]:
    """Open a file that the user named. If it has another format, the error says which."""
    with ExitStack() as stack:
        try:
            reader = stack.enter_context(open_reader(path))
        except CheckpointError as error:
            if instead := _describe_other_format(path):
                raise CheckpointError(f"cannot load {path}: it is {instead}") from error
            raise
        yield reader


def _describe_other_format(path: Location) -> str | None:
    cure = "not a safetensors file; to fill a model from it, use load_weights"
    with suppress(OSError):
        if path.is_folder():
            return f"a directory, {cure}, or for a run, a Checkpointer"
        if (kind := kind_of(path)) not in (FileKind.SAFETENSORS, FileKind.OTHER):
            return f"{kind.value}, {cure}" if kind in _FOR_LOAD_WEIGHTS else kind.value
    return None
