"""Diagnosing each difference: a wrong layer, wrong code between layers, or rounding."""

import math
from collections.abc import Callable
from functools import cache

from xutils.serialization.comparison.causes import FLATTEN
from xutils.serialization.comparison.measuring import CallKey, Measurement
from xutils.serialization.comparison.pairs import ComparedLayer, Pairs, setting_causes
from xutils.serialization.comparison.passes import ModelPass
from xutils.serialization.comparison.results import OUTPUT, LayerResult, Verdict
from xutils.serialization.weights import ancestors

_LAST: CallKey = (OUTPUT, 0)
_MAX_CAUSES = 2
_MAX_OUTPUT_ERROR = 0.03  # an output with a larger error counts as wrong in any dtype
_NOISY_PASSES = 3  # in a single pass, the noise on a few huge values may happen to cancel


def intended_differences(pairs: Pairs, free: ModelPass, tolerance: float) -> set[CallKey]:
    """Find the calls that differ in shape or through `convert=`, if the model's output is right.

    Such differences are intended: a port may fold a scale into a weight, or drop positions earlier
    than its reference. Later code undoes an intended difference, so a converted layer whose error
    is not far above the output's is judged like any other layer.
    """
    if not free.output.input <= min(10 * tolerance, _MAX_OUTPUT_ERROR):
        return set()
    undone = max(tolerance, min(100 * free.output.input, _MAX_OUTPUT_ERROR))
    return {
        key
        for key, each in free.measured.items()
        if not (layer := pairs.layers[key[0]]).weight_causes
        if each.mismatch or (each.output > undone and layer.is_converted)
    }


class Diagnoser:
    """Gives each layer its verdict. `forced(seed)` runs a teacher-forced pass, noisy if seeded."""

    def __init__(
        self, pairs: Pairs, forced: Callable[[int | None], ModelPass], tolerance: float
    ) -> None:
        self._pairs, self._forced, self._tolerance = pairs, forced(None), tolerance
        self._noisy = cache(forced)
        self._has_code_fault = False
        self.remarks = list(pairs.remarks)
        """The remarks that have not been used to explain a finding."""

    def results(self, free: ModelPass, intended: set[CallKey]) -> list[LayerResult]:
        results: list[LayerResult] = []
        has_finding = has_mismatch = False
        for key, measured in _with_output(self._forced).items():
            layer = self._pairs.layers.get(key[0])
            in_free_run = _with_output(free).get(key)
            error = (
                math.nan if not in_free_run else in_free_run.output if layer else in_free_run.input
            )
            verdict: Verdict | None
            cause: str | None
            if key in intended or (has_mismatch and not measured.input_fits):
                verdict, cause = "skipped", measured.mismatch or "convert= has changed its weights"
            else:
                previous = results[-1].name if results else ""
                verdict, cause = self._fault(key, measured, layer, previous)
            has_finding |= verdict in ("layer", "code")
            has_mismatch = bool(measured.mismatch)
            if verdict is None:
                further: Verdict = "inherited" if has_finding else "rounding"
                verdict = further if error > self._tolerance else "equal"
            kind = layer.pair.layer.kind if layer else ""
            errors = self._comparable(error, measured, layer, verdict)
            results.append(LayerResult(key[0], kind, *errors, verdict, cause))
        return results

    def _comparable(
        self, error: float, measured: Measurement, layer: ComparedLayer | None, verdict: Verdict
    ) -> tuple[float, float, float]:
        """Return `error`, `alone` and `before`, with NaN where the values differ by design."""
        tolerance = self._tolerance
        if verdict == "skipped":
            return math.nan, math.nan, measured.input if measured.input <= tolerance else math.nan
        if layer is None:
            return error, math.nan, measured.input
        needs_own_input = measured.output <= tolerance < min(measured.input, measured.alone)
        if layer.is_rearranged and needs_own_input:
            return error, math.nan, math.nan
        return error, measured.alone, measured.input

    def _fault(
        self, key: CallKey, measured: Measurement, layer: ComparedLayer | None, previous: str
    ) -> tuple[Verdict | None, str | None]:
        if not measured.input_fits:
            return "code", self._remark(key[0], previous) or measured.mismatch
        # An input that differs can be harmless, as when the weight follows a flatten's order.
        input_differs = measured.input > self._tolerance
        is_harmless = bool(layer) and measured.output <= self._tolerance
        is_new = input_differs and not (
            is_harmless or (measured.is_carried and self._has_code_fault)
        )
        if is_new and (measured.input_cause or self._exceeds_rounding(key, "input")):
            self._has_code_fault = True
            return "code", measured.input_cause or self._remark(key[0], previous)
        if layer is None:
            return None, None
        if measured.is_reordered:  # the code after it shows whether the order is right
            return "skipped", "its features are the reference's in another order"
        follows_flatten = measured.is_regrouped and measured.alone <= self._tolerance
        is_compensated = follows_flatten or (input_differs and is_harmless)
        differs = measured.alone > self._tolerance and not is_compensated
        settings = setting_causes(layer.pair)
        if not differs:  # "SAME" may equal another padding at this input's size
            settings = {name: text for name, text in settings.items() if "padding" not in name}
        causes = [*settings.values(), *([] if is_compensated else layer.weight_causes)]
        if causes or (differs and self._exceeds_rounding(key, "alone")):
            cause = "; ".join(causes[:_MAX_CAUSES]) or measured.mismatch
            return "layer", cause or _hint(layer, measured)
        return None, None

    def _exceeds_rounding(self, key: CallKey, which: str) -> bool:
        """Whether an error is real. If it were amplified rounding, noise would enlarge it a lot."""
        error = getattr(_with_output(self._forced)[key], which)
        noisy = (_with_output(self._noisy(seed)).get(key) for seed in range(_NOISY_PASSES))
        return math.isinf(error) or all(error > getattr(each, which, 0) / 2 for each in noisy)

    def _remark(self, *paths: str) -> str | None:
        """Take the remark about the innermost module that contains one of these layers."""
        scopes = {scope for path in paths for scope in ["", *ancestors(path)]}
        near = [remark for remark in self.remarks if remark.scope in scopes]
        if not near:
            return None
        self.remarks.remove(remark := max(near, key=lambda each: len(each.scope)))
        return remark.text


def _with_output(run: ModelPass) -> dict[CallKey, Measurement]:
    return run.measured | {_LAST: run.output}


def _hint(layer: ComparedLayer, measured: Measurement) -> str | None:
    if measured.is_regrouped:
        return f"{FLATTEN}. convert= does not put this layer's weight into the model's order"
    ours, theirs = layer.pair.layer, layer.pair.source_layer
    if ours.heads and not (ours.role and theirs.role):
        return "the attention differs, or its further inputs do, such as a mask"
    return None
