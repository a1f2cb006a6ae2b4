"""A run of the model, with each layer measured against the reference's recording."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xutils._util import KeyPath
from xutils.backend import Call, Runner
from xutils.serialization.comparison.measuring import (
    CallKey,
    Measurement,
    Move,
    Values,
    aligned,
    first_near_minimum,
    moves_for,
    regrouped,
    relative_error,
)
from xutils.serialization.comparison.pairs import Pairs
from xutils.serialization.comparison.recording import (
    LayerCall,
    Recording,
    Spilled,
    arrays_in,
    first_array,
    with_array,
)
from xutils.serialization.comparison.teacher_forcing import TeacherForcing

_NEARBY_CALLS = 4


class ModelPass:
    """One run of the model. Without `forcing` it is a free run, in which errors accumulate."""

    def __init__(
        self,
        runner: Runner,
        pairs: Pairs,
        recording: Recording,
        forcing: TeacherForcing | None = None,
    ) -> None:
        self._runner, self._pairs, self._recording = runner, pairs, recording
        self._forcing = forcing
        self.measured: dict[CallKey, Measurement] = {}
        self.dtypes: set[np.dtype[Any]] = set()
        self.output = Measurement(np.nan, np.nan)
        """The error of the model's result, which is treated as the input of a final layer."""
        self._calls: Counter[str] = Counter()
        self._left = {path: list(steps) for path, steps in recording.steps.items()}

    def run(self, call: Call) -> None:
        outputs = arrays_in(self._runner.run(call, list(self._pairs.layers), self._tap))
        measured = [self._at_output(keys, outputs) for keys in outputs if self._recording.outputs]
        fitting = [each for each in measured if each.input_fits or each.is_required] or measured
        self.output = max(fitting, key=lambda each: each.input, default=self.output)

    def _at_output(self, keys: KeyPath, outputs: dict[KeyPath, Values]) -> Measurement:
        """Compare an output with the reference's of the same name or position, else the closest."""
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
        # Measure the input before the call, because the layer may modify it in place.
        measured: list[Measurement] = []
        seen = self._runner.on_host(partial(self._before, path, measured), given)
        args, kwargs = with_array((args, kwargs), given, seen)
        calls = [(args, kwargs)]
        if self._forcing:
            forced = self._runner.on_host(partial(self._forced_input, self._forcing, path), seen)
            calls.append(with_array((args, kwargs), seen, forced))
        results = [layer(*positional, **named) for positional, named in calls]
        outputs = [first_array(result) for result in results]
        if outputs[0] is None:
            return results[0]
        new = self._runner.on_host(partial(self._after, path, measured), *outputs)
        return with_array(results[0], outputs[0], new)

    def _forced_input(self, forcing: TeacherForcing, path: str, given: Values) -> Values:
        steps, layer = self._steps_left(path), self._pairs.layers[path]
        theirs = aligned(steps[0].input.read(), given, layer.moves) if steps else None
        if theirs is None:
            return np.array(given)
        other = regrouped(theirs, given) if layer.may_follow_flatten else None
        return forcing.with_noise(theirs if other is None else other)

    def _before(self, path: str, measured: list[Measurement], given: Values) -> None:
        if not (steps := self._steps_left(path)):
            return
        moves = self._pairs.layers[path].moves
        if len(steps) > 1:  # the models may call a shared layer in different orders
            nearby = (aligned(each.input.read(), given, moves) for each in steps[:_NEARBY_CALLS])
            errors = [relative_error(given, theirs) for theirs in nearby]
            steps.insert(0, steps.pop(first_near_minimum(errors)))
        may_regroup = self._pairs.layers[path].may_follow_flatten
        measured.append(self._input(given, steps[0].input, moves, "input", may_regroup))

    def _after(self, path: str, measured: list[Measurement], *outputs: Values) -> Values | None:
        if not (steps := self._steps_left(path)):
            return None
        key, result, step = (path, self._calls[path]), measured[-1], steps.pop(0)
        self._calls[path] += 1
        self.measured[key] = result
        self.dtypes.add(outputs[0].dtype)
        expected = aligned(step.output.read(), outputs[-1], self._pairs.layers[path].moves)
        result.output = relative_error(outputs[0], expected)
        result.alone = relative_error(outputs[-1], expected)
        if expected is None and result.input_fits:
            result.mismatch = _shapes("output", outputs[0], step.output)
        if expected is None or not self._forcing or key in self._forcing.exempt:
            return None
        is_rearranged = self._pairs.layers[path].is_rearranged
        return self._forcing.output(result, expected, outputs[-1], is_rearranged)

    def _input(
        self, ours: Values, stored: Spilled, moves: list[Move], what: str, may_regroup: bool = False
    ) -> Measurement:
        self.dtypes.add(ours.dtype)
        as_stored = stored.read()
        if (theirs := aligned(as_stored, ours, moves)) is None:
            mismatch = _shapes(what, ours, stored)
            return Measurement(np.inf, np.inf, mismatch=mismatch, input_fits=False)
        other = regrouped(theirs, ours) if may_regroup else None
        theirs = theirs if other is None else other
        measured = Measurement(relative_error(ours, theirs), np.nan, is_regrouped=other is not None)
        if self._forcing:
            self._forcing.explain(measured, ours, theirs, as_stored)
        return measured

    def _steps_left(self, path: str) -> list[LayerCall]:
        """The reference's calls of this layer that are not yet paired with a call in the model."""
        return self._left.get(self._pairs.layers[path].pair.source_path, [])


def _shapes(what: str, ours: Values, theirs: Spilled) -> str:
    return f"the {what}'s shape is {ours.shape} in the model, and {theirs.shape} in the reference"
