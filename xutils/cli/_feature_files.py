"""Reading features from `.npy` and `.npz` files, a block of rows at a time."""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError
from typing import IO, Any, NamedTuple, cast
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from xutils._util import open_npz
from xutils.metrics import Statistics

_VALUES_PER_BLOCK = 2**22


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def may_be_features(self) -> bool:
        """Whether it has a vector for each sample. Pooling may have left axes of length 1."""
        is_vector = len(self.shape) > 1 and math.prod(self.shape[1:]) == max(self.shape[1:]) > 0
        return is_vector and self.dtype.kind in "biufV"


class FeatureFile:
    """The array of a `.npy` file at `path`. `name` is what errors call it."""

    def __init__(self, path: Path, name: str, header: _Header) -> None:
        if header.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} holds {header.dtype}, not numbers: save the features as one array of "
                "float32. NumPy cannot store bfloat16"
            )
        if not header.may_be_features:
            raise ValueError(
                f"{name} has shape {header.shape}, but features need (samples, features): save "
                "what your network makes of the images, as one vector for each"
            )
        self._path, self.name = path, name
        self.rows, self.width = header.shape[0], max(header.shape[1:])

    def require(self, rows: int, what: str) -> None:
        if self.rows < rows:
            raise ValueError(
                f"{what} needs {rows} samples or more, but {self.name} has {self.rows}"
            )

    def blocks(self) -> Iterator[tuple[range, np.ndarray[Any, Any]]]:
        """Yield the rows' numbers, from 1, and their features."""
        step = max(1, _VALUES_PER_BLOCK // self.width)
        for start in range(0, self.rows, step):
            block = self._read(slice(start, start + step))
            if not (is_finite := np.isfinite(block).all(axis=1)).all():
                raise ValueError(
                    f"{self.name}, row {start + int(is_finite.argmin()) + 1}: a feature is NaN or "
                    "infinite. If the network overflows in half precision, run it in float32"
                )
            yield range(start + 1, start + 1 + len(block)), block

    def _read(self, rows: slice) -> np.ndarray[Any, Any]:
        """Map the file again for each block, which frees the earlier blocks' pages."""
        try:
            mapped = npy.open_memmap(self._path, "r")
        except ValueError as error:
            raise ValueError(f"{self.name} is cut short ({error}): save it again") from None
        # A file that np.save has appended to would otherwise be scored by its first batch alone.
        if mapped.offset + mapped.nbytes < self._path.stat().st_size:
            raise ValueError(
                f"{self.name} has more data after its array: join the batches with "
                "np.concatenate, and call np.save once"
            )
        is_float = mapped.dtype.kind == "f" and mapped.itemsize <= 8
        dtype = mapped.dtype.newbyteorder("=") if is_float else np.float64
        return np.array(mapped[rows], dtype, order="C").reshape(-1, self.width)


def open_features(
    path: Path, key: str | None, flag: str, resources: ExitStack, *, or_statistics: bool
) -> FeatureFile | Statistics:
    """Open a file of features. `key` names an archive's array, and is given by `flag`."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a file: save your network's features as .npy or .npz")
    if path.suffix.lower() != ".npz":
        if key is not None:
            raise ValueError(f"{path} is no .npz file of several arrays, so leave out {flag}")
        with path.open("rb") as file:
            return FeatureFile(path, str(path), _header(file, str(path)))
    with open_npz(path) as arrays:
        if key is None and or_statistics and set(Statistics.KEYS) <= set(arrays):
            return Statistics(arrays, str(path))
        archive, headers = cast(ZipFile, arrays.zip), {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    headers[member.removesuffix(".npy")] = _header(file, f"{member} in {path}")
        key = _chosen(path, headers, key, flag)
        copy = Path(resources.enter_context(TemporaryDirectory())) / "features.npy"
        features = FeatureFile(copy, f"{path}[{key!r}]", headers[key])
        with archive.open(f"{key}.npy") as file, copy.open("wb") as unpacked:
            shutil.copyfileobj(file, unpacked)  # an array within an archive cannot be mapped
        return features


def _header(file: IO[bytes], name: str) -> _Header:
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except (ValueError, SyntaxError, TokenError):
        raise ValueError(
            f"{name} is not a .npy file: save the features with np.save, or with np.savez as .npz"
        ) from None
    return _Header(shape, dtype)


def _chosen(path: Path, headers: dict[str, _Header], key: str | None, flag: str) -> str:
    """Return `key`, or without one, the name of the only array that can be features."""
    if key is not None and key in headers:
        return key
    found = f"{ {name: header.shape for name, header in headers.items()}!r:.300}"
    if key is not None:
        raise ValueError(f"{path} has no array {key!r} for {flag}: it holds {found}")
    fitting = [name for name, own in headers.items() if own.may_be_features]
    if set(Statistics.KEYS) <= set(headers):
        others = [name for name in fitting if not name.startswith(Statistics.KEYS)]
        or_name = f", or if they are among {others!r:.200}, name them with {flag}" if others else ""
        raise ValueError(
            f"{path} holds statistics, which only `xutils score -m frechet_distance` reads: give "
            f"the features themselves{or_name}"
        )
    # A square array may be a covariance that is saved under another name than sigma.
    is_square = len(fitting) == 1 and headers[fitting[0]].shape[0] == headers[fitting[0]].shape[1]
    if len(headers) == 1 or (len(fitting) == 1 and not is_square):
        return next(iter(fitting or headers))
    raise ValueError(
        f"{path} holds {found}: name the array of (samples, features) with {flag}, or save "
        "statistics under the names 'mu' and 'sigma'"
    )
