"""Telling a wrong layer from wrong code between layers, and both from rounding."""

import math
from collections.abc import Callable
from functools import cache

from xutils.serialization.comparison.pairs import Compared, Pairs, setting_causes
from xutils.serialization.comparison.passes import FreePass, Key, Measured
from xutils.serialization.comparison.results import OUTPUT, LayerResult, Verdict
from xutils.serialization.weights import above

_LAST: Key = (OUTPUT, 0)
_MOST_CAUSES = 2
_RIGHT = 0.03  # the largest error of an output that excuses anything, in any dtype
_NOISY_PASSES = 3  # since the noise on a few huge values may happen to cancel


def meant_differences(pairs: Pairs, free: FreePass, tolerance: float) -> set[Key]:
    """Calls that differ by their shapes or by `convert=`, in a model whose output is right.

    A port may fold a scale into a weight, or drop positions earlier than its reference.
    """
    if not free.output.input <= min(10 * tolerance, _RIGHT):
        return set()
    return {
        key
        for key, each in free.measured.items()
        if not (layer := pairs.layers[key[0]]).weight_causes
        if each.misfit or (each.output > tolerance and layer.is_converted)
    }


class Judge:
    """`guided` makes a guided pass: with noise from a seed, or for None without."""

    def __init__(
        self, pairs: Pairs, guided: Callable[[int | None], FreePass], tolerance: float
    ) -> None:
        self._pairs, self._guided, self._tolerance = pairs, guided(None), tolerance
        self._noisy = cache(guided)
        self._has_code_fault = False
        self.remarks = list(pairs.remarks)
        """Those that have explained no finding."""

    def results(self, free: FreePass, meant: set[Key]) -> list[LayerResult]:
        results: list[LayerResult] = []
        has_finding = has_misfit = False
        for key, measured in _with_output(self._guided).items():
            layer = self._pairs.layers.get(key[0])
            unguided = _with_output(free).get(key)
            error = math.nan if not unguided else unguided.output if layer else unguided.input
            verdict: Verdict | None
            cause: str | None
            if key in meant or (has_misfit and not measured.input_fits):
                verdict, cause = "skipped", measured.misfit or "convert= has changed its weights"
            else:
                previous = results[-1].name if results else ""
                verdict, cause = self._fault(key, measured, layer, previous)
            has_finding |= verdict in ("layer", "code")
            has_misfit = bool(measured.misfit)
            if verdict is None:
                further: Verdict = "inherited" if has_finding else "rounding"
                verdict = further if error > self._tolerance else "equal"
            kind, alone = (layer.pair.layer.kind, measured.alone) if layer else ("", math.nan)
            results.append(LayerResult(key[0], kind, error, alone, measured.input, verdict, cause))
        return results

    def _fault(
        self, key: Key, measured: Measured, layer: Compared | None, previous: str
    ) -> tuple[Verdict | None, str | None]:
        if not measured.input_fits:
            return "code", self._remark(key[0], previous) or measured.misfit
        # An input may differ and do no harm, as after a flatten whose order the weight follows.
        input_differs = measured.input > self._tolerance
        is_harmless = bool(layer) and measured.output <= self._tolerance
        is_new = input_differs and not (
            is_harmless or (measured.is_carried and self._has_code_fault)
        )
        if is_new and (measured.input_cause or self._is_real(key, "input")):
            self._has_code_fault = True
            return "code", measured.input_cause or self._remark(key[0], previous)
        if layer is None:
            return None, None
        if measured.is_reordered:  # the code after it shows whether the order is right
            return "skipped", "its features are the reference's in another order"
        is_made_up_for = input_differs and is_harmless
        differs = measured.alone > self._tolerance and not is_made_up_for
        settings = setting_causes(layer.pair)
        if not differs:  # "SAME" may equal another padding at this input's size
            settings = {name: text for name, text in settings.items() if "padding" not in name}
        causes = [*settings.values(), *([] if is_made_up_for else layer.weight_causes)]
        if causes or (differs and self._is_real(key, "alone")):
            return "layer", "; ".join(causes[:_MOST_CAUSES]) or measured.misfit or _hint(layer)
        return None, None

    def _is_real(self, key: Key, which: str) -> bool:
        """Where rounding is magnified, as by a cancellation, noise makes the error far larger."""
        error = getattr(_with_output(self._guided)[key], which)
        noisy = (_with_output(self._noisy(seed)).get(key) for seed in range(_NOISY_PASSES))
        return math.isinf(error) or all(error > getattr(each, which, 0) / 2 for each in noisy)

    def _remark(self, *paths: str) -> str | None:
        """A known difference in a module that holds one of these layers, the innermost first."""
        scopes = {scope for path in paths for scope in ["", *above(path)]}
        near = [remark for remark in self.remarks if remark.scope in scopes]
        if not near:
            return None
        self.remarks.remove(remark := max(near, key=lambda each: len(each.scope)))
        return remark.text


def _with_output(run: FreePass) -> dict[Key, Measured]:
    return run.measured | {_LAST: run.output}


def _hint(layer: Compared) -> str | None:
    is_attention = layer.pair.layer.heads and not (
        layer.pair.layer.role and layer.pair.source_layer.role
    )
    return (
        "the attention differs, or its further inputs do, such as a mask" if is_attention else None
    )
