"""Metrics for Hugging Face's Trainer."""

from collections.abc import Callable, Mapping
from typing import Any

from xutils._engine import Collection, Metric
from xutils._util import check_mode, is_number, with_plain_names
from xutils.evaluation import Evaluator
from xutils.reports import Report, direction_among


class TransformersMetrics:
    """A `compute_metrics` for Hugging Face's `Trainer`: assign it to `trainer.compute_metrics`.

    With `batch_eval_metrics=True` it keeps no logits. Labels of -100 are left out, and so are the
    samples that are repeated to fill the last batch of several processes.

    Each evaluation and each dataset starts afresh, also after an interrupted evaluation. The
    Trainer's losses are means of batches, so they are not passed to the metrics: use `CrossEntropy`
    for an exact loss. If the model has several outputs, choose one with `.on(pred=lambda outputs:
    outputs[0])` or in `step`. If `preprocess_logits_for_metrics` takes an argmax, `Accuracy`
    compares the predicted tokens.

    Padding. If the labels are floats or several tensors, -100 might be a real value, so it
    raises an error unless `step` returns a "mask", which may be None. A "mask" from `step` replaces
    the mask of the labels that are -100. `step` receives labels that are already shifted and padded
    with -100. Predicted tokens and inputs are padded with the model's pad token, so that they can
    be decoded.

    Generation. With `predict_with_generate=True`, the pad tokens after a row's labels become
    -100. If the pad token also ends a text, the first one is kept. The decoder's start token is
    dropped, so that each token is compared with its own label, unless there is a `step` or a metric
    takes `pred` from a function.

    Several processes. Every process is given the samples of all processes. Leaving out the
    repeats, including those that `Seq2SeqTrainer` keeps, needs the samples on the first axis, a
    fixed batch size and a sampler of the whole dataset. Tensor parallelism,
    `eval_use_gather_object`, batches out of order, and an `IterableDataset` with
    `dispatch_batches=False` raise an error. With `dataloader_drop_last=True`, the Trainer drops
    samples in evaluation too.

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
        shifting = [name for name, plan in self._metrics.plans.items() if plan.inputs.shifts_labels]
        if shift and shifting:
            raise ValueError(
                f"{shifting[0]!r} has shift=True too, so the labels would be shifted twice: leave "
                "it out of the metric"
            )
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
        _check_direction(self._trainer, self._metrics)  # its arguments or datasets may have changed
        self._report = self._evaluator.compute()  # each process was given the samples of all
        return with_plain_names({name: x for name, x in self._report.items() if is_number(x)})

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
    """Check the two directions in which the Trainer follows `metric_for_best_model`.

    `greater_is_better` chooses the best checkpoint and stops early, and defaults to True unless the
    name ends in "loss". A scheduler that waits for a plateau has its own mode, by default "min".
    """
    args, scheduler = trainer.args, trainer.lr_scheduler
    mode, cure = getattr(scheduler, "mode", None), 'give it mode="{}"'
    if args.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
        cure = 'pass lr_scheduler_kwargs={"mode": "{}"} to the arguments'
        if scheduler is None:  # the Trainer makes it when training starts
            mode = (args.lr_scheduler_kwargs or {}).get("mode", "min")
    tags = {name: metric.higher_is_better for name, metric in metrics.items()}
    for name in _monitored_names(trainer):
        if (is_higher := direction_among(tags, name)) is not None:
            own = "max" if args.greater_is_better else "min"
            check_mode(name, is_higher, own, "the Trainer", f"pass greater_is_better={is_higher}")
            check_mode(name, is_higher, mode, "the learning rate's scheduler", cure)


def _monitored_names(trainer: Any) -> list[str]:
    """List the names of the results that the Trainer would log as `metric_for_best_model`."""
    if (monitored := trainer.args.metric_for_best_model) is None:
        return []
    logged, datasets = "eval_" + monitored.removeprefix("eval_"), trainer.eval_dataset
    prefixes = [f"eval_{name}_" for name in datasets] if isinstance(datasets, dict) else []
    names = [logged.removeprefix(own) for own in prefixes if logged.startswith(own)]
    # The Trainer adds no prefix to a name that has it already.
    return [*(names or [logged.removeprefix("eval_")]), logged]
