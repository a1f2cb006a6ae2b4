"""`evaluate`: the loop that runs a model over batches and reports the metrics."""

from collections.abc import Iterable, Mapping
from typing import Any

from xutils import distributed
from xutils._engine import Collection, Metric
from xutils._util import is_array
from xutils.backend import adapter_for, eval_mode
from xutils.evaluation._forward import Step
from xutils.evaluation._reporting import communicator, report_of
from xutils.evaluation._runner import Runner
from xutils.evaluation._updater import Updater
from xutils.reports import Report


def evaluate(
    model: Any,
    batches: Iterable[Any],
    metrics: Mapping[str, Metric],
    *,
    step: Step | None = None,
    variables: Any = None,
    jit: bool | None = None,
    sync: bool | None = None,
    progress: bool | None = None,
    group: Any = None,
) -> Report:
    """Run `model` over `batches`, in eval mode and without gradients, and report `metrics`.

    Args:
        model: A torch, NNX or Equinox module, or another callable pytree. With `variables`, a
            Linen module or a function of `(variables, inputs)`. Such models compile together with
            the metrics. Any other callable is called as it is, with the modules that it holds in
            eval mode.
        batches: Tuples `(inputs, target)` or `(inputs, target, mask)`. With `step`, a batch may be
            any tree. If `inputs` is a dict that the model rejects as one argument, its entries are
            passed as keyword arguments.
        metrics: The metrics by name, as a dict or a `Collection`.
        step: A function of `(model, batch)` that gives the arguments of `Evaluator.update` as a
            dict.
        variables: The weights of a Linen module or of a function.
        jit: Whether to compile. The default is True on JAX and False on torch.
        sync: True to report the batches of all processes, or False for only this process's batches.
            It is required if there are several processes.
        progress: Whether the main process shows a progress bar. By default it does on a terminal.
        group: A torch subgroup to sync with, in place of all processes.

    Returns:
        A `Report` of all batches.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> batches = [(np.eye(3), np.array([0, 1, 2])), (np.eye(3)[:1], np.array([2]))]
    >>> evaluate(lambda inputs: 2 * inputs, batches, {"acc": M.Accuracy()})
    {'acc': 0.75}
    """
    updater = Updater(metrics, jit)
    if isinstance(model, type):
        raise ValueError(f"model is the class {model.__name__}: pass an instance of it")
    if isinstance(model, (Metric, Collection)) or (not callable(model) and step is None):
        raise ValueError(
            f"model must be callable, got a {type(model).__name__}; the order is "
            "evaluate(model, batches, metrics)"
        )
    _check_sync(sync, group)
    with eval_mode(model, step, variables) as modules, _progress_bar(batches, progress) as bar:
        for module in modules if sync else ():
            adapter_for(module).align_replicas(module, group)
        runner = Runner(model, variables, step, updater)
        for batch in bar:
            if step is None:
                _check_tuple_batch(batch)
            runner.feed(batch)
        runner.finish()
    report = report_of(updater, communicator(bool(sync), group))
    # One of several processes may have no batch. Raise after the sync, so that no process hangs.
    if not runner.has_run and (report.samples == 0 if sync else distributed.world_size() == 1):
        raise ValueError(
            "evaluate got no batches. An iterator or a generator gives its batches only once: make "
            "a new one for each call, or pass a list or a DataLoader"
        )
    return report


def _check_sync(sync: bool | None, group: Any) -> None:
    """Validate `sync` and `group` before the loop, so that a mistake wastes no work."""
    communicator(bool(sync), group)
    if sync is None and distributed.world_size() > 1:
        raise ValueError(
            f"there are {distributed.world_size()} processes, so sync must be given: True to "
            "report the batches of all processes, or False for only this process's batches"
        )


def _check_tuple_batch(batch: Any) -> None:
    if not isinstance(batch, (tuple, list)) or len(batch) not in (2, 3):
        size = f" of length {len(batch)}" if isinstance(batch, (tuple, list)) else ""
        hint = "for other batches, pass step="
        if is_array(batch):
            hint = "for a single batch, pass [(inputs, target)]"
        raise ValueError(
            f"a batch must be (inputs, target) or (inputs, target, mask), got a "
            f"{type(batch).__name__}{size}: {hint}"
        )


def _progress_bar(batches: Iterable[Any], progress: bool | None) -> Any:
    from tqdm import tqdm

    # With disable=None, tqdm shows only on a terminal.
    disable = None if progress is None else not progress
    disable = disable if distributed.is_main() else True
    return tqdm(batches, desc="evaluate", unit="batch", leave=False, disable=disable)
