"""The kinds of state, with which a metric declares its fields.

A kind defines how a field starts, what a batch adds, how two fields merge, and how a field is
saved. The saved form is NumPy float64 or int64, whichever backend held the field.

For `Sum`, `Mean`, `Min` and `Max`, `measure` returns values of shape `(..., *shape)`, whose leading
axes are the samples. For `Moments`, it returns values of shape `(..., *shape, variables)`.
"""

from xutils._engine import Counts, Kind, Max, Mean, Min, Moments, Samples, Sum
from xutils._util import publish

__all__ = ["Counts", "Kind", "Max", "Mean", "Min", "Moments", "Samples", "Sum"]

publish(__name__)
