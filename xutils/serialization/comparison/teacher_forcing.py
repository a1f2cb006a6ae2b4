"""Teacher forcing, which keeps one layer's error from reaching the next.

Each layer is also called with the reference's input, and passes on the reference's output.
"""

from collections import deque
from collections.abc import Collection

import numpy as np

from xutils.serialization.comparison.causes import input_cause
from xutils.serialization.comparison.measuring import (
    CallKey,
    Measurement,
    Values,
    is_float,
    relative_error,
    widened,
)


class TeacherForcing:
    """Supplies the reference's values during one pass. The calls in `exempt` keep their output.

    With a `seed`, every value taken from the reference gets noise of the size of the tolerance.
    """

    def __init__(self, tolerance: float, exempt: Collection[CallKey], seed: int | None) -> None:
        self._tolerance, self.exempt = tolerance, exempt
        self._noise = 0 if seed is None else tolerance
        self._random = np.random.default_rng(seed)
        self._last_outputs: deque[Values] = deque(maxlen=2)  # a gated activation has two inputs
        self._last_gaps: deque[Values] = deque(maxlen=2)

    def output(
        self, measured: Measurement, expected: Values, alone: Values, is_rearranged: bool
    ) -> Values:
        """Return the output to pass on: the reference's, unless the layer only permutes it."""
        if is_rearranged and measured.alone > self._tolerance:
            in_order = [np.sort(np.atleast_1d(widened(each))) for each in (alone, expected)]
            slack = 5 if self._noise else 1  # noise on the layer's input must not hide the match
            measured.is_reordered = relative_error(*in_order) <= self._tolerance * slack
        self._last_outputs.appendleft(np.array(alone) if measured.is_reordered else expected)
        return self.with_noise(self._last_outputs[0])

    def explain(
        self, measured: Measurement, ours: Values, theirs: Values, as_stored: Values
    ) -> None:
        """Record in `measured` why a layer's input differs from the reference's."""
        if measured.input <= self._tolerance or self._noise:
            return
        if np.isinf(measured.input):
            measured.input_cause = "NaN or infinite values in other places than the reference's"
            return
        # A residual stream bypasses the layers, and carries an earlier error along unchanged.
        for index, gap in enumerate(self._last_gaps):
            if (
                gap.shape == ours.shape
                and relative_error(ours, widened(theirs) + gap) <= self._tolerance
            ):
                measured.is_carried = True
                del self._last_gaps[index]
                break
        else:
            earlier = self._last_outputs
            measured.input_cause = input_cause(ours, theirs, as_stored, earlier, self._tolerance)
        self._last_gaps.appendleft(widened(ours) - widened(theirs))

    def with_noise(self, values: Values) -> Values:
        if not self._noise or not is_float(values.dtype):
            return values
        wide = widened(values)
        return wide + wide * (self._noise * self._random.standard_normal(wide.shape, np.float32))
