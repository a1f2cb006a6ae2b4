"""What `compare_layers` found, and its table."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from xutils._util import aligned_lines

OUTPUT = "<output>"
_GELU_GAP = 1e-4  # a larger tolerance cannot tell the forms of GELU apart
Verdict = Literal["equal", "rounding", "inherited", "layer", "code", "skipped"]

_VERDICTS = {
    "equal": "",
    "rounding": "rounding has built up",
    "inherited": "",
    "layer": "THE LAYER DIFFERS",
    "code": "THE CODE BEFORE IT DIFFERS",
    "skipped": "not comparable",
}


@dataclass(frozen=True)
class LayerResult:
    """One call of a layer. The errors are relative, and NaN where they do not apply.

    Args:
        name: The layer's dotted name in the model, or "<output>" for what the model returns.
        kind: The name of its class.
        error: The error of its output in an ordinary run, which includes earlier layers' errors.
        alone: The error of its output when it gets the reference's input.
        before: The error of its input when all earlier layers give the reference's outputs.
        verdict: "equal"; "layer" for a fault in the layer; "code" for a fault in the code before
            it; "inherited" from an earlier fault; "rounding" that has built up; or "skipped".
        cause: What is wrong, if that is known.
    """

    name: str
    kind: str
    error: float
    alone: float
    before: float
    verdict: Verdict
    cause: str | None = None


@dataclass(frozen=True)
class LayerComparison:
    """What `compare_layers` found. Printing it gives a table.

    Args:
        layers: A result for each call of a layer, in their order, and one for the model's output.
        tolerance: The relative error that counts as rounding within one step.
        dtype: The name of the coarsest dtype in either model, which sets the tolerance.
        notes: What was not compared.
    """

    layers: list[LayerResult]
    tolerance: float
    dtype: str
    notes: list[str]

    @property
    def findings(self) -> list[LayerResult]:
        """The results with a fault in the layer or in the code before it."""
        return [layer for layer in self.layers if layer.verdict in ("layer", "code")]

    @property
    def first(self) -> str | None:
        """The name of the first layer that differs, or whose input does. None if all agree."""
        return self.findings[0].name if self.findings else None

    @property
    def cause(self) -> str | None:
        """Why the first differing layer differs, if that is known."""
        return self.findings[0].cause if self.findings else None

    def __repr__(self) -> str:
        return f"LayerComparison(first={self.first!r}, cause={self.cause!r})"

    def __str__(self) -> str:
        rows = [("layer", "kind", "error", "alone", "before", "")]
        calls = Counter[str]()
        for each in self.layers:
            calls[each.name] += 1
            name = (each.name or "<root>") + f" (call {calls[each.name]})" * (calls[each.name] > 1)
            errors = [_number(error) for error in (each.error, each.alone, each.before)]
            verdict = ": ".join(filter(None, [_VERDICTS[each.verdict], each.cause]))
            rows.append((name, each.kind, *errors, verdict))  # type: ignore[arg-type]
        lines = aligned_lines(rows, left=range(len(rows[0])))
        return "\n".join([*lines, "", *self.notes, self._summary()])

    def _summary(self) -> str:
        if not self.findings:
            error = _number(self.layers[-1].error)
            finer = " Compare in float32 to find smaller faults." * (self.tolerance > _GELU_GAP)
            return (
                f"No layer differs by more than {self.tolerance:.1e}, the tolerance of "
                f"{self.dtype}." + (f" The outputs differ by {error}." if error else "") + finer
            )
        first, others = self.findings[0], len(self.findings) - 1
        place = f"the layer {first.name or '<root>'} itself"
        if first.verdict == "code":
            index = self.layers.index(first)
            start = f"between {self.layers[index - 1].name} and" if index else "before"
            place = f"the code {start} {first.name or '<root>'}"
        cause = f": {first.cause}" if first.cause else ""
        more = f" {others} more follow." if others else ""
        return f"The first difference is in {place}{cause}.{more}"


def _number(error: float) -> str:
    return "" if math.isnan(error) else f"{error:.1e}"
