"""The whole evaluation loop."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from xutils import distributed
from xutils._tree import is_array
from xutils.backend import Arrays, backend_for, imported_backends
from xutils.backend.models import SplitModel
from xutils.evaluation._evaluator import Evaluator, world_to_sync
from xutils.evaluation._forward import AsItIs, Step
from xutils.evaluation._report import Report
from xutils.evaluation._runner import Runner
from xutils.metrics import Metric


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

    `model` is a torch or NNX module, or with `variables`, a Linen module or a function of
    `(variables, inputs)`. These compile together with the metrics, once for all later calls. Any
    other callable is called as it is. `jit=None` compiles on JAX and not on torch.

    A batch is `(inputs, target)` or `(inputs, target, mask)`. With `step(model, batch)`, which
    returns the arguments of `Evaluator.update` as a dict, it is any tree of arrays.

    Under several processes `sync` must be given: True for the result of all, False for this one's.
    `group` is a torch subgroup to sync with. The main process shows a progress bar on a terminal,
    unless `progress` says otherwise.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> batches = [(np.eye(3), np.array([0, 1, 2])), (np.eye(3)[:1], np.array([2]))]
    >>> evaluate(lambda inputs: 2 * inputs, batches, {"acc": M.Accuracy()})
    {'acc': 0.75}
    """
    evaluator = Evaluator(metrics, jit=jit)
    if isinstance(model, type):
        raise ValueError(f"model is the class {model.__name__}: pass an instance of it")
    if not callable(model) and step is None:
        raise ValueError(
            f"model must be callable, got a {type(model).__name__}; the order is "
            "evaluate(model, batches, metrics)"
        )
    _check_sync(sync, group)
    with ExitStack() as stack:
        for backend in imported_backends():
            stack.enter_context(backend.models.evaluating(model))
        runner = Runner(*_take_apart(model, variables), step, evaluator)
        for batch in stack.enter_context(_progress_bar(batches, progress)):
            if step is None:
                _check_plain(batch)
            runner.feed(batch)
    if not runner.has_run and not sync:
        logging.getLogger("xutils").warning("evaluate got no batches: is the iterator used up?")
    return evaluator.compute(sync=bool(sync), group=group)


def _check_sync(sync: bool | None, group: Any) -> None:
    """Before the loop, so that no work is lost."""
    world_to_sync(bool(sync), group)
    if sync is None and distributed.world_size() > 1:
        raise ValueError(
            f"there are {distributed.world_size()} processes, so sync must be given: True for the "
            "result of all their batches, or False for that of this one's alone"
        )


def _take_apart(model: Any, variables: Any) -> tuple[SplitModel, Arrays | None]:
    backend = backend_for(getattr(model, "__self__", model))
    if backend.name == "numpy":
        backend = backend_for(variables)
    split = backend.models.split(model, variables) or SplitModel(AsItIs(), model, None)
    return split, None if backend.name == "numpy" else backend.arrays


def _check_plain(batch: Any) -> None:
    if not isinstance(batch, (tuple, list)) or len(batch) not in (2, 3):
        size = f" of length {len(batch)}" if isinstance(batch, (tuple, list)) else ""
        hint = (
            "for a single batch, pass [(inputs, target)]"
            if is_array(batch)
            else "for any other, pass step="
        )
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
