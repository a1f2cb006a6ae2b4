"""The options and state of the metrics that score each output column separately."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from xutils._engine import Metric, Spread, paired
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.averages import check_average


@dataclass(frozen=True)
class PerOutput(Metric):
    """Base of the scores of one or more outputs. By default the state is two variables' moments.

    Args:
        num_outputs: The length of the last axis, whose columns are scored separately. Inputs with
            several values per sample need either this option or `pooled=True`.
        average: "macro" for the mean of the columns' scores, or None for a score per column.
        pooled: Whether to treat all elements as one output.
    """

    num_outputs: int | None = None
    average: str | None = "macro"
    _: KW_ONLY
    pooled: bool = False

    def check_options(self) -> None:
        check_integer("num_outputs", self.num_outputs, optional=True)
        check_average(self.average, ("macro",))
        if self.pooled and self.num_outputs is not None:
            raise InputError("pooled=True treats all elements as one output: drop num_outputs")

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"moments": kinds.Moments(self._output_shape, variables=2)}

    @property
    def _output_shape(self) -> tuple[int, ...]:
        return () if self.num_outputs is None else (self.num_outputs,)

    def _aligned(self, ops: Kernels, pred: Array, target: Array) -> tuple[Array, Array]:
        pred, target = paired(ops, pred, target)
        if self.num_outputs == 1 and pred.ndim == 1:
            return pred[:, None], target[:, None]
        if self.num_outputs is None and not self.pooled and any(n > 1 for n in pred.shape[1:]):
            raise InputError(
                f"pred has shape {tuple(pred.shape)}: pass num_outputs={pred.shape[-1]} to score "
                "each column separately, as scikit-learn does, or pooled=True to pool all elements"
            )
        if self.num_outputs is not None and tuple(pred.shape[-1:]) != self._output_shape:
            raise InputError(
                f"pred has shape {tuple(pred.shape)}, but num_outputs={self.num_outputs}: set "
                "num_outputs to the length of the last axis, or leave it out for a single output"
            )
        return pred, target

    def _averaged(self, xp: Any, scores: Array) -> Array:
        return scores if self.average is None else xp.mean(scores)


def variance_or_nan(xp: Any, spread: Spread, variable: int) -> Array:
    """Return the variance of the variable with this index, or NaN if the variable is constant."""
    variance = spread.covariance[..., variable, variable]
    return xp.where(variance > 0, variance, xp.nan)
