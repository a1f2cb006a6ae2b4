"""Evaluation of a stream of batches: `Evaluator` holds the state, `evaluate` runs the loop."""

# mypy: implicit-reexport

from xutils._util import publish
from xutils.evaluation._evaluate import evaluate
from xutils.evaluation._evaluator import Evaluator

publish("xutils", Evaluator, evaluate)
