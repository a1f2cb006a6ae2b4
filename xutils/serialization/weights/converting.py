"""Applying the user's `convert=` functions to the source's tensors."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xutils._util import is_array
from xutils.backend import to_numpy
from xutils.serialization.weights.tensors import Tensor, Tensors

Convert: TypeAlias = Callable[[str, Any], Any] | Mapping[str, Callable[[Any], Any]] | None


def converted(tensors: Tensors, convert: Convert) -> Tensors:
    """Replace each tensor that `convert` handles with the tensors that it returns.

    The function is called now for the shapes, and again on loading, so that no array stays in
    memory.
    """
    if convert is None:
        return tensors
    if isinstance(convert, Mapping):
        for pattern in convert:
            if not any(fnmatchcase(tensor.name, pattern) for tensor in tensors.values()):
                some = ", ".join([tensor.name for tensor in tensors.values()][:5])
                raise ValueError(f"no name matches {pattern!r} of convert=; some names are {some}")
    elif not callable(convert):
        raise TypeError(f"convert must be a function or a dict of them, got {convert!r}")
    result: Tensors = {}
    made: Tensors = {}
    for name, tensor in tensors.items():
        if not (arrays := _results(name, tensor, convert)):
            result[name] = tensor
        for new, array in arrays.items():
            if new in made:
                raise ValueError(f"convert gave {new} for both {made[new].name} and {tensor.name}")
            read = partial(_result, new, name, tensor, convert)
            dtype = array.dtype.name
            made[new] = Tensor(tensor.name, dtype, array.shape, read, object(), original=tensor)
    if twice := sorted(made.keys() & result.keys()):
        raise ValueError(f"convert gave {twice[0]}, which the source has too: drop it by rename=")
    return result | made


def _result(new: str, name: str, tensor: Tensor, convert: Any) -> np.ndarray[Any, Any]:
    return _results(name, tensor, convert)[new]


def _results(name: str, tensor: Tensor, convert: Any) -> dict[str, np.ndarray[Any, Any]]:
    if isinstance(convert, Mapping):
        matches = (f for pattern, f in convert.items() if fnmatchcase(tensor.name, pattern))
        function = next(matches, None)
    else:
        function = partial(convert, tensor.name)
    if function is None or tensor.unusable:
        return {}
    values = tensor.read() if tensor.span else np.array(tensor.read())  # may be modified
    try:
        given = function(values)
    except Exception as error:
        error.add_note(f"convert= was given {tensor.name}, a NumPy array of shape {tensor.shape}")
        raise
    arrays = given if isinstance(given, Mapping) else {} if given is None else {name: given}
    if not all(map(is_array, arrays.values())):
        raise TypeError(
            f"convert must give an array, a dict of them or None, and gave {given!r:.80} for "
            f"{tensor.name}"
        )
    return {new: np.asarray(to_numpy(array)) for new, array in arrays.items()}
