"""Metrics that wrap another metric."""

# mypy: implicit-reexport

from xutils.metrics.wrappers._base import Wrapper
from xutils.metrics.wrappers.bootstrap import Bootstrap
from xutils.metrics.wrappers.disparity import Disparity
from xutils.metrics.wrappers.grouped import Grouped
from xutils.metrics.wrappers.interval import Interval
from xutils.metrics.wrappers.per_sample import PerSample
from xutils.metrics.wrappers.running import Running
