"""Reading the files of `numpy.savez` lazily. Nothing is unpickled."""

from functools import partial
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from xutils.serialization.weights.tensors import Tensor


def lazy_tree(archive: ZipFile) -> dict[str, Tensor]:
    tree = {name.removesuffix(".npy"): _tensor(archive, name) for name in archive.namelist()}
    if tree and all(tensor.unusable for tensor in tree.values()):
        name, tensor = next(iter(tree.items()))
        raise ValueError(f"it has no array of numbers: {name} is {tensor.unusable}")
    return tree


def _tensor(archive: ZipFile, name: str) -> Tensor:
    with archive.open(name) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    read = partial(_read, archive, name)
    if dtype.kind in "biufc":
        return Tensor("", dtype.name, shape, read, object())
    reasons = {
        "O": "a pickled object, which is never read: save each array under a name of its own",
        "V": "raw bytes, as NumPy stores bfloat16: save it as float32, or with xutils' save",
    }
    reason = reasons.get(dtype.kind, f"of the dtype {dtype}")
    return Tensor("", "bool", (), partial(np.empty, (), bool), object(), unusable=reason)


def _read(archive: ZipFile, name: str) -> np.ndarray[Any, Any]:
    with archive.open(name) as file:
        array: np.ndarray[Any, Any] = npy.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
