"""Metrics for Hugging Face's Trainer."""

from collections.abc import Callable, Mapping
from typing import Any

from xutils._engine import Collection, Metric
from xutils._util import is_number
from xutils.evaluation import Evaluator
from xutils.integrations._directions import higher_is_better
from xutils.reports import Report


class TransformersMetrics:
    """A `compute_metrics` for Hugging Face's `Trainer`: assign it to `trainer.compute_metrics`.

    With `batch_eval_metrics=True` it keeps no logits. Labels of -100 are left out, and so are the
    samples that are repeated to fill the last batch of several processes.

    Args:
        trainer: The `Trainer` or `Seq2SeqTrainer`, whose loader tells which samples are repeats.
        metrics: The metrics by name, as a dict or a `Collection`.
        shift: True if each position predicts the next label, as in a causal language model, and
            False if it predicts its own label. It is required if the labels are sequences, unless
            the predictions are generated.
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
        self._metrics = Collection(metrics)
        self._evaluator = Evaluator(self._metrics)
        self._unfinished: object = None
        self._report: Report | None = None
        _check_direction(trainer, self._metrics)

    @property
    def report(self) -> Report | None:
        """The results of the latest evaluation, arrays included."""
        return self._report

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Add an `EvalPrediction`. After the last one, return the scalar results."""
        from xutils_torch.trainers.transformers_batches import batches_in, running_pass

        running = running_pass(self._trainer)
        if running is None or running != self._unfinished:
            self._evaluator.reset()
        self._unfinished = None if compute_result else running
        for batch in batches_in(self._trainer, prediction, is_last=compute_result):
            self._evaluator.update(**self._arguments_of(batch))
        if not compute_result:
            return {}
        self._report = self._evaluator.compute()  # each process was given the samples of all
        return {name: value for name, value in self._report.items() if is_number(value)}

    def _arguments_of(self, batch: dict[str, Any]) -> dict[str, Any]:
        from xutils_torch.trainers import transformers_tokens as tokens
        from xutils_torch.trainers.transformers_labels import arguments_of

        trainer, shift = self._trainer, self._shift
        batch = tokens.with_usual_padding(trainer, batch)
        # A custom step, or a function that routes `pred` to a metric, does its own alignment.
        routes = self._metrics.pipeline.routes
        is_routed = any(route.name == "pred" and callable(route.source) for route in routes)
        if tokens.generates(trainer) and self._step is None and not is_routed:
            batch, shift = tokens.aligned(trainer, batch, shift), False
        return arguments_of(batch, shift, self._step)


def _check_direction(trainer: Any, metrics: Collection) -> None:
    """Check `greater_is_better`: the Trainer assumes True unless the name ends in "loss"."""
    args, datasets = trainer.args, trainer.eval_dataset
    name = (args.metric_for_best_model or "").removeprefix("eval_")
    for dataset in datasets if isinstance(datasets, dict) else ():
        name = name.removeprefix(f"{dataset}_")
    is_higher = higher_is_better(metrics, name)
    if is_higher is not None and is_higher != bool(args.greater_is_better):
        raise ValueError(
            f"a {'higher' if is_higher else 'lower'} {name!r} is better, so the Trainer would keep "
            f"the worst checkpoint: pass greater_is_better={is_higher} to its arguments"
        )
