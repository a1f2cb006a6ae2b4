"""The kinds of state. A metric declares its fields with these, and they do the rest.

A kind knows how a field starts, what a batch adds, how two merge, and the field's saved form:
NumPy float64 or int64, the same whichever backend held it.
"""

from xutils._engine import Counts, Kind, Max, Mean, Min, Moments, Samples, Sum

__all__ = ["Counts", "Kind", "Max", "Mean", "Min", "Moments", "Samples", "Sum"]
