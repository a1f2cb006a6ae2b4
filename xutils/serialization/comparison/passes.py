"""Runs of the model beside the reference's recording.

In a free pass the model runs as it always does. In a guided pass each layer also gets the
reference's input, and hands on the reference's output, so that no error reaches the next layer.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xutils.backend import Call, Runner
from xutils.serialization.comparison.causes import input_cause
from xutils.serialization.comparison.errors import (
    Values,
    aligned,
    error_of,
    is_float,
    moves_for,
    widened,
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


class FreePass:
    def __init__(self, runner: Runner, pairs: Pairs, recording: Recording) -> None:
        self._runner, self._pairs, self._recording = runner, pairs, recording
        self.measured: dict[Key, Measured] = {}
        self.dtypes: set[np.dtype[Any]] = set()
        self.output = Measured(np.nan, np.nan)
        """What the model returns, as the input of a last layer."""
        self._calls: Counter[str] = Counter()

    def run(self, call: Call) -> None:
        outputs = arrays_in(self._runner.run(call, list(self._pairs.layers), self._tap))
        # A model may return more than its reference, or less, and in another order.
        measured = [
            min(
                (self._input(ours, theirs, moves_for(None, self._pairs.move)) for theirs in others),
                key=lambda each: (not each.input_fits, each.input),
            )
            for ours in outputs
            if (others := self._recording.outputs)
        ]
        fitting = [each for each in measured if each.input_fits] or measured
        self.output = max(fitting, key=lambda each: each.input, default=self.output)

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
        if step := self._step(path):
            measured.append(self._input(given, step.input, self._pairs.layers[path].moves))

    def _after(self, path: str, measured: list[Measured], *outputs: Values) -> Values | None:
        if not (step := self._step(path)):
            return None
        key, result = (path, self._next_call(path)), measured[-1]
        self._calls[self._source_path(path)] += 1
        self.measured[key] = result
        self.dtypes.add(outputs[0].dtype)
        expected = aligned(step.output.read(), outputs[-1], self._pairs.layers[path].moves)
        result.output, result.alone = (
            error_of(outputs[0], expected),
            error_of(outputs[-1], expected),
        )
        if expected is None and result.input_fits:
            result.misfit = _shapes("output", outputs[0], step.output)
        return self._handed_on(key, expected)

    def _handed_on(self, key: Key, expected: Values | None) -> Values | None:
        return None

    def _input(self, ours: Values, stored: Spilled, moves: Any) -> Measured:
        self.dtypes.add(ours.dtype)
        as_stored = stored.read()
        if (theirs := aligned(as_stored, ours, moves)) is None:
            return Measured(np.inf, np.inf, misfit=_shapes("input", ours, stored), input_fits=False)
        error = error_of(ours, theirs)
        return Measured(error, np.nan, input_cause=self._cause(error, ours, theirs, as_stored))

    def _cause(self, error: float, ours: Values, theirs: Values, as_stored: Values) -> str | None:
        return None

    def _step(self, path: str) -> Step | None:
        """The reference's call that the layer's next call stands for."""
        steps, index = self._recording.steps[self._source_path(path)], self._next_call(path)
        return steps[index] if index < len(steps) else None

    def _next_call(self, path: str) -> int:
        return self._calls[self._source_path(path)]

    def _source_path(self, path: str) -> str:
        return self._pairs.layers[path].pair.source_path


class GuidedPass(FreePass):
    """The calls in `unguided` hand on their own output.

    With a `seed`, all that the model gets from the reference has noise of the tolerance's size.
    """

    def __init__(
        self,
        runner: Runner,
        pairs: Pairs,
        recording: Recording,
        tolerance: float,
        unguided: Collection[Key],
        seed: int | None = None,
    ) -> None:
        super().__init__(runner, pairs, recording)
        self._tolerance, self._unguided = tolerance, unguided
        self._noise = 0 if seed is None else tolerance
        self._random = np.random.default_rng(seed)
        self._last_outputs: deque[Values] = deque(maxlen=2)  # a gated activation takes two

    def _results(self, path: str, layer: Any, given: Any, args: Any, kwargs: Any) -> list[Any]:
        guide = self._runner.on_host(partial(self._reference_input, path), given)
        other_args, other_kwargs = with_array((args, kwargs), given, guide)
        return [layer(*args, **kwargs), layer(*other_args, **other_kwargs)]

    def _reference_input(self, path: str, given: Values) -> Values:
        step, moves = self._step(path), self._pairs.layers[path].moves
        theirs = aligned(step.input.read(), given, moves) if step else None
        return np.array(given) if theirs is None else self._noisy(theirs)

    def _handed_on(self, key: Key, expected: Values | None) -> Values | None:
        if expected is None or key in self._unguided:
            return None
        self._last_outputs.appendleft(expected)
        return self._noisy(expected)

    def _cause(self, error: float, ours: Values, theirs: Values, as_stored: Values) -> str | None:
        if error <= self._tolerance or self._noise:
            return None
        return input_cause(ours, theirs, as_stored, self._last_outputs, self._tolerance)

    def _noisy(self, values: Values) -> Values:
        if not self._noise or not is_float(values.dtype):
            return values
        wide = widened(values)
        return wide + wide * (self._noise * self._random.standard_normal(wide.shape, np.float32))


def _shapes(what: str, ours: Values, theirs: Spilled) -> str:
    return f"the {what}'s shape is {ours.shape} in the model, and {theirs.shape} in the reference"
