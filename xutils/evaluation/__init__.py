"""Evaluation of a stream of batches: `Evaluator` holds the state, `evaluate` runs the loop."""

from xutils.evaluation._compare import compare
from xutils.evaluation._evaluate import evaluate
from xutils.evaluation._evaluator import Evaluator
from xutils.evaluation._report import Report
from xutils.evaluation._table import table

__all__ = ["Evaluator", "Report", "compare", "evaluate", "table"]
