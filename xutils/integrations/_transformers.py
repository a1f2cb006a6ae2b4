"""Metrics for Hugging Face's Trainer."""

from collections.abc import Callable, Mapping
from typing import Any

from xutils._engine import Metric
from xutils._util import is_number
from xutils.evaluation import Evaluator, Report


class TransformersMetrics:
    """A `compute_metrics` for Hugging Face's `Trainer`: assign it to `trainer.compute_metrics`.

    With `batch_eval_metrics=True` it keeps no logits. Labels of -100 are left out, and so are the
    samples that are repeated to fill the last batch of several processes.

    Args:
        trainer: The `Trainer` or `Seq2SeqTrainer`, whose loader tells which samples are repeats.
        metrics: The metrics by name, as a dict or a `Collection`.
        shift: True if each position predicts the next label, as in a causal language model, and
            False if it predicts its own. Labels that are sequences need one or the other.
        step: A function of the predictions and the labels, as torch tensors, that returns the
            arguments of `Evaluator.update` as a dict. If `include_for_metrics` has "inputs", it
            also gets the model's main input, as `inputs=`.
    """

    def __init__(
        self,
        trainer: Any,
        metrics: Mapping[str, Metric],
        *,
        shift: bool | None = None,
        step: Callable[..., Mapping[str, Any]] | None = None,
    ) -> None:
        if not (hasattr(trainer, "accelerator") and hasattr(trainer, "callback_handler")):
            raise ValueError(
                f"trainer must be Hugging Face's Trainer, got a {type(trainer).__name__}: make it "
                "first, and then set trainer.compute_metrics = TransformersMetrics(trainer, ...)"
            )
        self._trainer, self._shift, self._step = trainer, shift, step
        self._evaluator = Evaluator(metrics)
        self._unfinished: object = None
        self._report: Report | None = None

    @property
    def report(self) -> Report | None:
        """The results of the latest evaluation, arrays included."""
        return self._report

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Add an `EvalPrediction`, and after the last, give the results that are single numbers."""
        from xutils_torch.trainers.transformers_batches import batches_in, running_pass
        from xutils_torch.trainers.transformers_labels import arguments_of

        running = running_pass(self._trainer)
        if running is None or running != self._unfinished:
            self._evaluator.reset()
        self._unfinished = None if compute_result else running
        for batch in batches_in(self._trainer, prediction, is_last=compute_result):
            self._evaluator.update(**arguments_of(batch, self._shift, self._step))
        if not compute_result:
            return {}
        self._report = self._evaluator.compute()  # each process was given the samples of all
        self._evaluator.reset()
        return {name: value for name, value in self._report.items() if is_number(value)}
