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
        A `Report` of all batches. If there is no batch, as from a generator that is used up, a
        single process raises an error.

    Notes:
        Calling the model. An Equinox module or another pytree is called on the whole batch, so
        pass a model of one sample as `eqx.filter_vmap(model)`. A Linen module is applied with
        `train=False`, `deterministic=True` or a similar flag if it takes one, and its `variables`
        may be a `TrainState`. A `step` receives a Linen module or a function with its variables
        bound, and may pass `rngs=` to the Linen module. Buffers and NNX variables that a call
        changes carry over from batch to batch and stay changed, but NNX's random streams are
        restored. Inside `torch.autocast`, the weights are cast anew for each `evaluate` and
        `swap_state`.

        Eval mode also applies to each module that a callable model or a `step` holds
        in a closure, a global, a `functools.partial`, a container, or an attribute that its code
        names. So `lambda x: model(x)` gives the same result as `model`. Each submodule's mode is
        restored afterwards, also after an exception. If evaluations overlap, the mode is restored
        after the last one. For Monte Carlo dropout, call `model.train()` in the `step`. A module
        that your code builds anew in each call keeps the mode that your code gives it. Three kinds
        of module cannot be switched, and raise an error if they are in training mode:

        - An Equinox module that a callable holds. Hold `eqx.nn.inference_mode(module)` instead.
        - An NNX `GraphDef` that a callable holds. Call `eval()` before `nnx.split` or after
          `nnx.merge`.
        - A torch or NNX module that your code loads at its first call. Call its `eval()`.

        Dtypes. A module receives NumPy's float64 as float32, unless its weights are float64.
        The metrics receive the targets as an `Evaluator` would. A `step` also receives float32, but
        an array that it returns unchanged reaches the metrics with all its digits. If float32 would
        blur an array's values, as it does timestamps, the step receives that array in 64 bits, and
        in NumPy if the device has no float64. Such a step runs uncompiled, and a torch module in it
        still receives float32 arguments.

        Padding. If a dict batch has a one-dimensional bool "mask", the `step` must return a
        "mask" too. A single loss for such a batch may include the padding, so it raises an error
        unless the step also returns the `count` of the rows that the loss averages.

        Compiling. For a plain callable, only the metrics are compiled, because compiling would
        freeze the weights in its closure. Otherwise the weights are arguments of the compiled step,
        so a later call with new weights compiles nothing. On JAX, a later call traces the model
        again, and traces the metrics again only if they run your code or the batches are on a mesh.
        Each call sees your step, model, hooks and metrics as they are at that time, with all that
        they read from closures and globals. JAX's own caches still apply to a function that you
        jitted or that you scan over. A torch model that cannot be traced whole is compiled in
        pieces, with a warning.

        Text. A compiled step passes a batch's text and lists through unchanged. Test for text
        with `isinstance`, not with `type`. A step that JAX cannot trace, such as one that reads the
        text or decodes its outputs, runs uncompiled and logs a warning.

        A short last batch runs at its own length, which costs one more compilation. On a mesh
        whose devices do not divide it, pass it unsharded: it runs whole on each device, and counts
        once. Only if a compiled step fails at that length, as a `shard_map` in the model does, is
        the batch padded, and the padding is then left out of the metrics. The step runs with two
        different paddings. An error is raised if the padding changes the outputs of the real rows,
        or if the rows are not the first axis of every input of the metrics.

        Several processes. Under DDP, `sync=True` first gives every process the buffers of the
        first process, as DDP's next call would. With `sync=False` no process waits for another, so
        one process may evaluate alone, with its own buffers. Each call of an FSDP model is a
        collective, so all processes then need the same number of batches.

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
