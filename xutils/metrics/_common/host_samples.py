"""Input checks for metrics that run on the host and read one sample at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xutils._engine import Batch
from xutils._util import InputError


def as_list(value: Any) -> Any:
    """Convert an array, Series or DataFrame to lists. Masked array entries become None."""
    return np.asanyarray(value).tolist() if hasattr(value, "__array__") else value


def check_is_list(name: str, value: Any) -> None:
    if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
        return
    is_dict = isinstance(value, Mapping)
    cure = f'choose a key with .on({name}="key")' if is_dict else "put it in a list"
    raise InputError(f"{name} must list the samples, got a single {type(value).__name__}: {cure}")


def unmasked_rows(
    batch: Batch, columns: Mapping[str, Any], hint: str = ""
) -> tuple[int, list[int]]:
    """Return the number of samples, and the indices of the samples that are not masked.

    Masked samples must not be read, since padding may hold anything.
    """
    lengths = {name: len(column) for name, column in columns.items()}
    size = max(lengths.values())
    if min(lengths.values()) < size:
        raise InputError(
            f"each input needs one entry per sample, but their lengths are {lengths}{hint}"
        )
    kept, _ = batch.weighting.over((size,))
    return size, np.flatnonzero(np.broadcast_to(True if kept is None else kept, size)).tolist()
