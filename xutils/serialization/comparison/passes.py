"""A run of the model, with each layer measured against the reference's recording."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xutils._util import KeyPath
from xutils.backend import Call, Runner
from xutils.serialization.comparison.errors import (
    Move,
    Values,
    aligned,
    error_of,
    first_of_the_least,
    moves_for,
)
from xutils.serialization.comparison.pairs import Pairs
from xutils.serialization.comparison.recording import (
    Recording,
    Spilled,
    Step,
    arrays_in,
    first_array,
    with_array,
)

Key = tuple[str, int]
"""A layer's path, and which of its calls it is."""

_NEARBY_CALLS = 4


@dataclass
class Measured:
    """The errors at one call of a layer."""

    input: float
    output: float
    alone: float = np.nan
    """That of its output for the reference's input."""
    misfit: str | None = None
    """Both shapes, if its input or else its output has no layout in common with the reference's."""
    input_fits: bool = True
    input_cause: str | None = None
    is_carried: bool = False
    """Whether its input differs exactly as an earlier one did."""
    is_reordered: bool = False
    """Whether its weights and its output's features are the reference's in another order."""
    is_required: bool = False
    """Whether it is an output of the model that the reference has under the same key."""


class FreePass:
    def __init__(self, runner: Runner, pairs: Pairs, recording: Recording) -> None:
        self._runner, self._pairs, self._recording = runner, pairs, recording
        self.measured: dict[Key, Measured] = {}
        self.dtypes: set[np.dtype[Any]] = set()
        self.output = Measured(np.nan, np.nan)
        """What the model returns, as the input of a last layer."""
        self._calls: Counter[str] = Counter()
        self._left = {path: list(steps) for path, steps in recording.steps.items()}

    def run(self, call: Call) -> None:
        outputs = arrays_in(self._runner.run(call, list(self._pairs.layers), self._tap))
        measured = [self._returned(keys, outputs) for keys in outputs if self._recording.outputs]
        fitting = [each for each in measured if each.input_fits or each.is_required] or measured
        self.output = max(fitting, key=lambda each: each.input, default=self.output)

    def _returned(self, keys: KeyPath, outputs: dict[KeyPath, Values]) -> Measured:
        """An output pairs by its name, or by its place among as many. Else the nearest will do."""
        theirs, moves = self._recording.outputs, moves_for(None, self._pairs.move)
        is_named = any(isinstance(key, str) for key in keys)
        is_required = keys in theirs and (is_named or outputs.keys() == theirs.keys())
        candidates = [theirs[keys]] if is_required else theirs.values()
        measured = [self._input(outputs[keys], each, moves, "output") for each in candidates]
        nearest = min(measured, key=lambda each: (not each.input_fits, each.input))
        return replace(nearest, is_required=is_required)

    def _tap(self, path: str, layer: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if (given := first_array((args, kwargs))) is None:
            return layer(*args, **kwargs)
        # The layer may write into its input, so that is measured before the call.
        measured: list[Measured] = []
        seen = self._runner.on_host(partial(self._before, path, measured), given)
        args, kwargs = with_array((args, kwargs), given, seen)
        results = self._results(path, layer, seen, args, kwargs)
        outputs = [first_array(result) for result in results]
        if outputs[0] is None:
            return results[0]
        new = self._runner.on_host(partial(self._after, path, measured), *outputs)
        return with_array(results[0], outputs[0], new)

    def _results(self, path: str, layer: Any, given: Any, args: Any, kwargs: Any) -> list[Any]:
        return [layer(*args, **kwargs)]

    def _before(self, path: str, measured: list[Measured], given: Values) -> None:
        if not (steps := self._steps_left(path)):
            return
        moves = self._pairs.layers[path].moves
        if len(steps) > 1:  # the models may call a shared layer in different orders
            nearby = steps[:_NEARBY_CALLS]
            errors = [error_of(given, aligned(each.input.read(), given, moves)) for each in nearby]
            steps.insert(0, steps.pop(first_of_the_least(errors)))
        measured.append(self._input(given, steps[0].input, moves, "input"))

    def _after(self, path: str, measured: list[Measured], *outputs: Values) -> Values | None:
        if not (steps := self._steps_left(path)):
            return None
        key, result, step = (path, self._calls[path]), measured[-1], steps.pop(0)
        self._calls[path] += 1
        self.measured[key] = result
        self.dtypes.add(outputs[0].dtype)
        expected = aligned(step.output.read(), outputs[-1], self._pairs.layers[path].moves)
        result.output = error_of(outputs[0], expected)
        result.alone = error_of(outputs[-1], expected)
        if expected is None and result.input_fits:
            result.misfit = _shapes("output", outputs[0], step.output)
        return None if expected is None else self._handed_on(key, expected, outputs[-1])

    def _handed_on(self, key: Key, expected: Values, alone: Values) -> Values | None:
        return None

    def _input(self, ours: Values, stored: Spilled, moves: list[Move], what: str) -> Measured:
        self.dtypes.add(ours.dtype)
        as_stored = stored.read()
        if (theirs := aligned(as_stored, ours, moves)) is None:
            return Measured(np.inf, np.inf, misfit=_shapes(what, ours, stored), input_fits=False)
        self._explain(measured := Measured(error_of(ours, theirs), np.nan), ours, theirs, as_stored)
        return measured

    def _explain(self, measured: Measured, ours: Values, theirs: Values, as_stored: Values) -> None:
        """Note why an input differs."""

    def _steps_left(self, path: str) -> list[Step]:
        """The reference's calls that no call of the layer has stood for yet."""
        return self._left.get(self._pairs.layers[path].pair.source_path, [])


def _shapes(what: str, ours: Values, theirs: Spilled) -> str:
    return f"the {what}'s shape is {ours.shape} in the model, and {theirs.shape} in the reference"
