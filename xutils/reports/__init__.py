"""Reports: printing them, putting them in tables, and comparing them."""

# mypy: implicit-reexport

from xutils._statistics import Jackknife, Replicates
from xutils._util import publish
from xutils.reports._compare import check_same_metrics, compare
from xutils.reports._outcome import Outcome, Pairing
from xutils.reports._report import Report, build_report
from xutils.reports._results import Result, direction_among, is_under, results_of, shape_of
from xutils.reports._slices import Slicing
from xutils.reports._systems import System, result_grid
from xutils.reports._table import table

publish("xutils", Report, compare, table)
publish(__name__, Jackknife, Outcome, Pairing, Replicates, Slicing)
