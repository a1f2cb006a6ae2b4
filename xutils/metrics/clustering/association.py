"""The strength of association of two nominal variables, from their chi-squared."""

from dataclasses import KW_ONLY, dataclass

from xutils._engine import built_in
from xutils._util import InputError, one_of
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.clustering._contingency import Contingency, margins, occurring


@built_in("association")
@dataclass(frozen=True)
class Association(Contingency):
    """How strongly two nominal variables depend on each other, from 0 to 1, as in SciPy.

    Only the categories that occur count. V and T are NaN if either side has just one.

    Args:
        method: "cramer" for Cramér's V, "tschuprow" for Tschuprow's T, or "pearson" for the
            contingency coefficient.
        bias_correction: Whether to apply Bergsma's, for small samples, to V or T.
    """

    method: str = "cramer"
    _: KW_ONLY
    bias_correction: bool = False

    result_bounds = FRACTION
    noise_inflates_result = True

    def check_options(self) -> None:
        super().check_options()
        one_of("method", self.method, ("cramer", "tschuprow", "pearson"))
        one_of("bias_correction", self.bias_correction, (False, True))
        if self.bias_correction and self.method == "pearson":
            raise InputError("the contingency coefficient has no bias_correction: leave it out")

    def _of_table(self, ops: Kernels, table: Array) -> Array:
        xp, size = ops.xp, ops.xp.sum(table)
        rows, columns = margins(xp, table / size)
        phi_squared = xp.sum(safe_divide(xp, (table / size - rows * columns) ** 2, rows * columns))
        if self.method == "pearson":
            return xp.sqrt(phi_squared / (1 + phi_squared))
        first, second = occurring(xp, rows) - 1, occurring(xp, columns) - 1
        if self.bias_correction:
            phi_squared = xp.clip(phi_squared - first * second / (size - 1), min=0.0)
            first, second = (free * (1 - free / (size - 1)) for free in (first, second))
        most = xp.minimum(first, second) if self.method == "cramer" else xp.sqrt(first * second)
        return xp.sqrt(xp.clip(phi_squared / xp.where(most > 0, most, xp.nan), max=1.0))
