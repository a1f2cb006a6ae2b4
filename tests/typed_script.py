"""A user's script, for mypy to check. Under --strict, an ignore that hides no error is one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, assert_type

import numpy as np

import xutils as xu
from xutils import metrics as M


@dataclass(frozen=True)
class WorstError(M.Metric):
    def fields(self) -> Mapping[str, M.kinds.Kind]:
        return {"worst": M.kinds.Max()}

    def measure(self, batch: M.Batch, pred: Any, target: Any) -> Mapping[str, Any]:
        return {"worst": batch.xp.abs(pred - target)}

    def result(self, ops: Any, totals: Mapping[str, Any]) -> Any:
        return totals["worst"]


accuracy = M.Accuracy(top_k=(1, 5)).on(pred="logits")
assert_type(accuracy, M.Accuracy)
assert_type(accuracy.update(accuracy.init("numpy"), np.eye(5), np.arange(5)), dict[str, Any])

metrics = {"acc": accuracy, "worst": WorstError(), "f1": M.F1(5, average=None)}
assert_type(xu.Evaluator(metrics, jit=True).compute(), xu.Report)
assert_type(xu.evaluate(np.tanh, [], metrics).scalars(), dict[str, float])
assert_type(xu.distributed.rank(), int)
assert_type(xu.training.count_parameters({}), int)
assert_type(xu.serialization.Checkpointer("run").steps(), list[int])

M.Accuracy(topk=5)  # type: ignore[call-arg]
M.psnr(np.eye(2), np.eye(2), luma="y")  # type: ignore[arg-type]
xu.Evaluator([accuracy])  # type: ignore[arg-type]
xu.coords.make_coords((2, 2))  # type: ignore[attr-defined]
