"""A guided pass, in which no layer's error reaches the next.

Each layer also gets the reference's input, and hands on the reference's output.
"""

from collections import deque
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from xutils.backend import Runner
from xutils.serialization.comparison.causes import input_cause
from xutils.serialization.comparison.errors import (
    Values,
    aligned,
    error_of,
    is_float,
    widened,
)
from xutils.serialization.comparison.pairs import Pairs
from xutils.serialization.comparison.passes import FreePass, Key, Measured
from xutils.serialization.comparison.recording import (
    Recording,
    with_array,
)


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
        self._last_gaps: deque[Values] = deque(maxlen=2)

    def _results(self, path: str, layer: Any, given: Any, args: Any, kwargs: Any) -> list[Any]:
        guide = self._runner.on_host(partial(self._reference_input, path), given)
        other_args, other_kwargs = with_array((args, kwargs), given, guide)
        return [layer(*args, **kwargs), layer(*other_args, **other_kwargs)]

    def _reference_input(self, path: str, given: Values) -> Values:
        steps, moves = self._steps_left(path), self._pairs.layers[path].moves
        theirs = aligned(steps[0].input.read(), given, moves) if steps else None
        return np.array(given) if theirs is None else self._noisy(theirs)

    def _handed_on(self, key: Key, expected: Values, alone: Values) -> Values | None:
        if key in self._unguided:
            return None
        measured = self.measured[key]
        if self._pairs.layers[key[0]].is_rearranged and measured.alone > self._tolerance:
            in_order = [np.sort(np.atleast_1d(widened(each))) for each in (alone, expected)]
            # Noise on the layer's input must not hide the match.
            measured.is_reordered = error_of(*in_order) <= self._tolerance * (
                5 if self._noise else 1
            )
        self._last_outputs.appendleft(np.array(alone) if measured.is_reordered else expected)
        return self._noisy(self._last_outputs[0])

    def _explain(self, measured: Measured, ours: Values, theirs: Values, as_stored: Values) -> None:
        if measured.input <= self._tolerance or self._noise:
            return
        if np.isinf(measured.input):
            measured.input_cause = "NaN or infinite values in other places than the reference's"
            return
        # A residual stream passes by the layers, and brings an earlier fault along unchanged.
        for index, gap in enumerate(self._last_gaps):
            if gap.shape == ours.shape and error_of(ours, widened(theirs) + gap) <= self._tolerance:
                measured.is_carried = True
                del self._last_gaps[index]
                break
        else:
            earlier = self._last_outputs
            measured.input_cause = input_cause(ours, theirs, as_stored, earlier, self._tolerance)
        self._last_gaps.appendleft(widened(ours) - widened(theirs))

    def _noisy(self, values: Values) -> Values:
        if not self._noise or not is_float(values.dtype):
            return values
        wide = widened(values)
        return wide + wide * (self._noise * self._random.standard_normal(wide.shape, np.float32))
