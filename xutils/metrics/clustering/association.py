"""The association of two nominal variables, from the chi-squared statistic."""

from dataclasses import KW_ONLY

from xutils._engine import built_in
from xutils._util import InputError, check_choice
from xutils.backend import Array, Kernels
from xutils.metrics._common.bounds import FRACTION
from xutils.metrics._common.division import safe_divide
from xutils.metrics.clustering._contingency import ContingencyMetric, count_nonzero, margins


@built_in("association")
class Association(ContingencyMetric):
    """How strongly two nominal variables depend on each other, from 0 to 1.

    If `r` categories occur in `pred` and `c` in `target`, and `phi2 = chi_squared / n`:

        Cramér's V:              sqrt(phi2 / min(r - 1, c - 1))
        Tschuprow's T:           sqrt(phi2 / sqrt((r - 1) * (c - 1)))
        contingency coefficient: sqrt(phi2 / (1 + phi2))

    V and T are NaN if either variable has only one category.

    Without `bias_correction`, the value describes the samples, as in SciPy, and is biased upward in
    small samples. A `Bootstrap` interval describes the population, so it reaches further below the
    value than above it.

    Reference: SciPy's `stats.contingency.association`. The correction is from Bergsma,
    "A bias-correction for Cramér's V and Tschuprow's T", 2013.

    Args:
        method: "cramer" for V, "tschuprow" for T, or "pearson" for the contingency coefficient.
        bias_correction: Whether to correct V or T for its upward bias in small samples.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"v": M.Association(num_clusters=2, num_classes=2)})
    >>> evaluator.update([0, 0, 1, 1], [0, 0, 0, 1])
    >>> round(evaluator.compute()["v"], 4)
    0.5774
    """

    method: str = "cramer"
    _: KW_ONLY
    bias_correction: bool = False

    higher_is_better = None  # type: ignore[assignment]
    result_bounds = FRACTION
    noise_inflates_result = True

    def check_options(self) -> None:
        super().check_options()
        check_choice("method", self.method, ("cramer", "tschuprow", "pearson"))
        if self.bias_correction and self.method == "pearson":
            raise InputError("the contingency coefficient has no bias_correction: leave it out")

    def _score(self, ops: Kernels, table: Array) -> Array:
        xp, size = ops.xp, ops.xp.sum(table)
        rows, columns = margins(xp, table / size)
        phi_squared = xp.sum(safe_divide(xp, (table / size - rows * columns) ** 2, rows * columns))
        if self.method == "pearson":
            return xp.sqrt(phi_squared / (1 + phi_squared))
        row_dof, col_dof = count_nonzero(xp, rows) - 1, count_nonzero(xp, columns) - 1
        if self.bias_correction:
            phi_squared = xp.clip(phi_squared - row_dof * col_dof / (size - 1), min=0.0)
            row_dof, col_dof = (dof * (1 - dof / (size - 1)) for dof in (row_dof, col_dof))
        bound = (
            xp.minimum(row_dof, col_dof) if self.method == "cramer" else xp.sqrt(row_dof * col_dof)
        )
        return xp.sqrt(xp.clip(phi_squared / xp.where(bound > 0, bound, xp.nan), max=1.0))
