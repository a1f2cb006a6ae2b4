"""Plots of results, with matplotlib (the extra `plot`). Each draws on `ax` or a new figure.

Names are shown as they are written, and are never read as math.
"""

from xutils._util import publish
from xutils.plot._curves import (
    confusion_matrix,
    precision_recall_curve,
    reliability_diagram,
    roc_curve,
)
from xutils.plot._history import history
from xutils.plot._systems import error_bars, ranking

__all__ = [
    "confusion_matrix",
    "error_bars",
    "history",
    "precision_recall_curve",
    "ranking",
    "reliability_diagram",
    "roc_curve",
]

publish(__name__)
