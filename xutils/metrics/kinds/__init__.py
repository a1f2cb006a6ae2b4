"""The kinds of state. A metric declares its fields with these, and they do the rest.

A kind knows how a field starts, what a batch adds, how two merge, and the field's saved form:
NumPy float64 or int64, the same whichever backend held it.
"""

from xutils.metrics.kinds._base import Kind
from xutils.metrics.kinds._moments import Moments
from xutils.metrics.kinds._samples import Samples
from xutils.metrics.kinds._totals import Counts, Max, Mean, Min, Sum

__all__ = ["Counts", "Kind", "Max", "Mean", "Min", "Moments", "Samples", "Sum"]
