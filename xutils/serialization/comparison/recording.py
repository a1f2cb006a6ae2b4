"""Recording the reference's activations in temporary files, so that few are in memory at once."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from xutils._util import KeyPath, is_array, tree_items, tree_leaves, tree_map
from xutils.backend import Array, Call, Runner, to_numpy
from xutils.serialization.comparison.measuring import Values
from xutils.serialization.tree import to_plain


@dataclass(frozen=True)
class Spilled:
    """An array that was spilled to a temporary file."""

    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self) -> Values:
        return np.fromfile(self.path, np.uint8).view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class LayerCall:
    """One call of a layer."""

    input: Spilled
    output: Spilled


class Recording:
    """One run of the reference, with each call of the layers at `paths`."""

    def __init__(self, runner: Runner, call: Call, paths: list[str], folder: Path) -> None:
        self._runner, self._folder = runner, folder
        self.steps: dict[str, list[LayerCall]] = defaultdict(list)
        self.dtypes: set[np.dtype[Any]] = set()
        outputs = arrays_in(runner.run(call, paths, self._tap))
        self.outputs = {keys: self._spill(values) for keys, values in outputs.items()}

    def _tap(self, path: str, layer: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if (given := first_array((args, kwargs))) is None:
            return layer(*args, **kwargs)
        inputs: list[Spilled] = []

        def keep_input(values: Values) -> None:
            inputs.append(self._spill(values))

        def keep_output(values: Values) -> None:
            self.steps[path].append(LayerCall(inputs[-1], self._spill(values)))

        # Store the input before the call, because the layer may modify it in place.
        args, kwargs = with_array((args, kwargs), given, self._runner.on_host(keep_input, given))
        result = layer(*args, **kwargs)
        if (output := first_array(result)) is None:
            return result
        return with_array(result, output, self._runner.on_host(keep_output, output))

    def _spill(self, values: Values) -> Spilled:
        """Write an array under its hash: a layer's output is often also the next layer's input."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        if not (path := self._folder / xxh3_128_hexdigest(data.data)).exists():
            data.tofile(path)
        self.dtypes.add(values.dtype)
        return Spilled(path, values.dtype, values.shape)


def arrays_in(output: Any) -> dict[KeyPath, Values]:
    return {keys: to_numpy(leaf) for keys, leaf in tree_items(to_plain(output)) if is_array(leaf)}


def first_array(tree: Any) -> Array:
    """A layer is compared by its first input and its first output."""
    return next(filter(is_array, tree_leaves(tree, _is_leaf)), None)


def with_array(tree: Any, old: Array, new: Array) -> Any:
    if new is old:
        return tree
    return tree_map(lambda x: new if x is old else x, tree, is_leaf=_is_leaf)


def _is_leaf(value: Any) -> bool:
    """Treat other mappings as leaves, since they may not be rebuildable around a new array."""
    return not isinstance(value, (tuple, list)) and type(value) is not dict
