"""Opening the archives of `numpy.savez`."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

from numpy.lib.npyio import NpzFile

from xutils._util.files import PathLike, local_path
from xutils._util.options import InputError


@contextmanager
def open_npz(path: PathLike) -> Iterator[NpzFile]:
    """Open an archive whose arrays are read on demand, and never unpickled."""
    with local_path(path).open("rb") as file:
        try:
            with NpzFile(file, allow_pickle=False) as arrays:
                yield arrays
        except (BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
            raise InputError(
                f"{path} is not a complete .npz file ({error}): download it again, or write it "
                "with np.savez"
            ) from error
