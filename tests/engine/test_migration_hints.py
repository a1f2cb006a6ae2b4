"""The habits of other libraries get a message that shows what to write."""

import numpy as np
import pytest

import xutils as xu
from xutils import metrics as M

PRED, TARGET = np.eye(3), np.arange(3)
METRIC = M.Accuracy()
METRICS = {"acc": METRIC}


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: METRIC(PRED, TARGET), r"Evaluator\(.*Accuracy.*evaluator\.update\(pred, target\)"),
        (lambda: M.Accuracy(PRED, TARGET), r"options, not data.*evaluator\.update"),
        (lambda: METRIC.update(PRED, TARGET), r"state = metric\.update\(state, pred, target\)"),
        (lambda: METRIC.reset(), r"holds no state.*Evaluator.*reset\(\)"),
        (lambda: METRIC.to("cuda"), "follows the batches"),
        (lambda: METRIC.misspelt, "'Accuracy' object has no attribute 'misspelt'"),
        (lambda: M.F1(task="multiclass", num_classes=3), "no option task.*threshold="),
        (lambda: M.Accuracy(num_classes=3), "leave it out.*It has .*top_k"),
        (lambda: M.F1(3, average="none"), "average=None"),
        (lambda: M.CohenKappa(4, "quadratic"), r"CohenKappa\(4, weighting='quadratic'\)"),
        (lambda: M.AUROC(3, from_logits="no"), "from_logits must be one of None, False, True"),
        (lambda: M.Collection(METRICS)(PRED, TARGET), r"suite\.update\(suite\.init\(\)"),
        (lambda: xu.Evaluator(METRICS)(PRED, TARGET), r"evaluator\.update\(pred, target\)"),
        (lambda: xu.Evaluator(METRICS).compute(METRIC.init()), r"write evaluator\.compute\(\)"),
        (lambda: xu.Evaluator({"psnr": M.psnr}), r"mean_of\(function\)"),
        (lambda: xu.evaluate(METRIC, [], METRICS), r"evaluate\(model, batches, metrics\)"),
    ],
)
def test_a_slip_is_told_what_to_write(slip, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        slip()
