"""Reports: printing them, putting them in tables, and comparing them."""

# mypy: implicit-reexport

from xutils._statistics import Jackknife, Replicates, Variance
from xutils._util import publish
from xutils.reports._cells import ARROWS
from xutils.reports._compare import compare
from xutils.reports._differences import check_same_metrics
from xutils.reports._outcome import Outcome, Pairing
from xutils.reports._report import Report, build_report
from xutils.reports._results import Origin, Result, direction_among, is_under, results_of, shape_of
from xutils.reports._significance import Test
from xutils.reports._slices import Slicing
from xutils.reports._systems import result_grid
from xutils.reports._table import table

publish("xutils", Report, compare, table)
publish(__name__, Jackknife, Origin, Outcome, Pairing, Replicates, Slicing, Test, Variance)
