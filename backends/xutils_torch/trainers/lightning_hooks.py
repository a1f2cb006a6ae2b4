"""The callback that resets, syncs, logs and saves metrics in Lightning's loops."""

import inspect
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
import torch.distributed as dist

from xutils._util import (
    check_mode,
    is_array,
    is_number,
    tree_leaves,
    tree_map,
    warn_caller,
    with_plain_names,
)
from xutils_torch.kernels import KERNELS
from xutils_torch.trainers.repeats import without_repeats

# Lightning is published under two names. Each package's Trainer accepts the other's callbacks.
if TYPE_CHECKING or not (sys.modules.get("pytorch_lightning") or find_spec("lightning") is None):
    from lightning.pytorch import Callback
elif find_spec("pytorch_lightning"):
    from pytorch_lightning import Callback
else:
    raise ImportError("LightningMetrics needs Lightning: pip install lightning")

_IN_CHECKPOINT = "xutils"
_STEPS = {"train": "training_step", "val": "validation_step", "test": "test_step"}
_LOGGED_NAME = re.compile(r"(?:train|val)/(.+?)(?:/dataloader_idx_\d+)?")


class StageMetrics(Protocol):
    """The metric states of one stage, such as validation, for each data loader."""

    def update(self, loader: str, arguments: Mapping[str, Any]) -> None: ...
    def higher_is_better(self, result: str) -> bool | None: ...
    def reports(self, sync: bool) -> Mapping[str, Any]: ...
    def states(self, sync: bool) -> list[dict[str, Any]]: ...
    def take_over(self, states: list[dict[str, Any]]) -> None: ...


@dataclass
class _Batch:
    stage: str
    index: int
    loader: int | None = None  # None for a single loader, or for a batch of combined loaders
    is_updated: bool = False
    is_closed: bool = False


class MetricsCallback(Callback):
    """Runs metrics in Lightning's loops. `key` identifies these metrics in a checkpoint."""

    _logged: dict[str, Any]
    """The reports of the current run only, since a Trainer keeps earlier modules' callbacks."""

    def __new__(cls, *_: Any) -> "MetricsCallback":
        # Lightning replaces callbacks of the same class, so each instance gets its own subclass.
        own = type(cls.__name__, (MetricsCallback,), {"__module__": __name__})
        callback: MetricsCallback = super().__new__(own)
        callback._logged = {}
        return callback

    def __init__(
        self, new_tally: Callable[[], StageMetrics], key: str, sharded: bool, prog_bar: bool
    ) -> None:
        self._new_tally, self._key = new_tally, key
        self._sharded, self._prog_bar = sharded, prog_bar
        self.reports: dict[str, Any] = {}
        self._tallies = {stage: new_tally() for stage in _STEPS}
        self._trainer: weakref.ref[Any] | None = None
        self._batch: _Batch | None = None
        self._has_failed = False
        self._trained: int | None = 0  # batches counted this epoch; None if some are missing
        self._resumed_at: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**vars(self), "_trainer": None, "_batch": None}
        return MetricsCallback.__new__, (MetricsCallback,), state

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(self, arguments: Mapping[str, Any]) -> None:
        trainer, batch = self._trainer() if self._trainer else None, self._batch
        if trainer is not None and self not in trainer.callbacks:
            return  # Lightning's tuner sets the callbacks aside for its trial steps
        if trainer is None or batch is None:
            raise RuntimeError(
                "update belongs in training_step, validation_step or test_step, under a Trainer "
                "that has the callback: return metrics.callback from configure_callbacks"
            )
        step = getattr(trainer.lightning_module, _STEPS[batch.stage])
        if "dataloader_iter" in inspect.signature(step).parameters:
            raise ValueError(
                "a step that takes dataloader_iter hides its batch index and loader: make the step "
                "take the batch, or use an Evaluator"
            )
        if batch.is_closed:
            return
        real = arguments if trainer.world_size == 1 else self._unique(trainer, batch, arguments)
        if real is not None:
            suffix = "" if batch.loader is None else f"/dataloader_idx_{batch.loader}"
            self._tallies[batch.stage].update(suffix, real)
        batch.is_updated = True

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._trainer, self._batch, self._has_failed = weakref.ref(trainer), None, False
        self._logged = {}
        if stage == "fit":
            self._start_training_epoch()
            for other in trainer.callbacks:
                self._check_monitor(getattr(other, "monitor", None), other)
        if trainer.world_size > 1:
            _check_that_all_can_sync(trainer, pl_module)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        for config in trainer.lr_scheduler_configs:  # they do not exist yet in `setup`
            self._check_monitor(config.monitor, config.scheduler)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._trainer = None

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._batch is not None and self._batch.stage == "train" and self._batch.is_updated:
            self._trained = None  # Lightning will run this batch again
        self._trainer, self._batch, self._has_failed = None, None, True

    # Training. A resumed run may skip the epoch-start hooks, so batch 0 marks an epoch's start.

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._resumed_at = None

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            self._start_training_epoch()
        if batch_idx == 0 or self._resumed_at is None:
            self._resumed_at = batch_idx
        if batch_idx != self._trained:
            self._trained = None
        self._batch = _Batch("train", batch_idx)

    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Any) -> None:
        # An optimizer such as LBFGS now runs the step again on the same batch.
        if self._batch is not None and pl_module.automatic_optimization:
            self._batch.is_closed = self._batch.is_updated

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._batch = None
        if self._trained is not None:
            self._trained += 1

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        reports = self._tallies["train"].reports(trainer.world_size > 1)
        if self._trained is not None:
            self._log(trainer, "train", reports)
        elif reports:
            warn_caller(
                "this epoch's training metrics are not logged, since the checkpoint lacks its "
                "first batches: it was saved after an exception, or with other metrics"
            )
        if trainer.is_last_batch:  # an epoch that max_steps cut short may yet be resumed
            self._start_training_epoch()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        sync = trainer.world_size > 1
        # After an exception the other processes may never sync, but saving must not hang.
        if not self._trained or (sync and (self._has_failed or not dist.is_initialized())):
            return
        if any(states := self._tallies["train"].states(sync)):
            # Loading with weights_only takes tensors, but no NumPy arrays.
            states = tree_map(lambda x: torch.tensor(np.array(x)) if is_array(x) else x, states)
            saved = {"batches": self._trained, "processes": states}
            checkpoint.setdefault(_IN_CHECKPOINT, {})[self._key] = saved

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._start_training_epoch()
        if saved := checkpoint.get(_IN_CHECKPOINT, {}).get(self._key):
            self._trained = saved["batches"]
            own = saved["processes"][trainer.global_rank :: trainer.world_size]
            self._tallies["train"].take_over(own)

    # Validation and testing

    def on_validation_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._tallies[_eval_stage(trainer)] = self._new_tally()
        if trainer.state.fn == "fit" and trainer.validating:
            _reset_progress(trainer.fit_loop.epoch_loop.val_loop)

    def on_validation_batch_start(
        self,
        trainer: Any,
        pl_module: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        self._batch = _Batch(_eval_stage(trainer), batch_idx, dataloader_idx)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._batch = None

    def on_validation_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        stage = _eval_stage(trainer)
        if not trainer.sanity_checking:
            self._log(trainer, stage, self._tallies[stage].reports(trainer.world_size > 1))
        self._tallies[stage] = self._new_tally()

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _start_training_epoch(self) -> None:
        self._tallies["train"], self._trained = self._new_tally(), 0

    def _check_monitor(self, name: object, monitor: Any) -> None:
        """Reject a callback or scheduler with the wrong mode. They all default to "min"."""
        if isinstance(name, str) and (logged := _LOGGED_NAME.fullmatch(name)):
            is_higher = self._tallies["val"].higher_is_better(logged[1])
            mode = getattr(monitor, "mode", None)
            check_mode(name, is_higher, mode, type(monitor).__name__, 'give it mode="{}"')

    def _unique(
        self, trainer: Any, batch: _Batch, arguments: Mapping[str, Any]
    ) -> Mapping[str, Any] | None:
        is_training, position = batch.stage == "train", batch.index
        name = "train_dataloader" if is_training else f"{batch.stage}_dataloaders"
        loaders = tree_leaves(getattr(trainer, name))
        if is_training and not all(hasattr(loader, "load_state_dict") for loader in loaders):
            position -= self._resumed_at or 0  # the loader restarted, but batch_idx did not
        own = loaders if batch.loader is None else [loaders[batch.loader]]
        return without_repeats(arguments, own, position, self._sharded)

    def _log(self, trainer: Any, stage: str, reports: Mapping[str, Any]) -> None:
        module = trainer.lightning_module
        dtype = KERNELS.widest_float(torch.empty(0, device=module.device))
        for suffix, report in reports.items():
            self.reports[stage + suffix] = self._logged[stage + suffix] = report
            for other in trainer.callbacks:
                if other is not self and isinstance(other, MetricsCallback):
                    _check_names_differ(stage, report, other._logged.get(stage + suffix, {}))  # noqa: SLF001
            for name, value in with_plain_names(report).items():
                if is_number(value):
                    module.log(
                        f"{stage}/{name}{suffix}",
                        torch.tensor(value, dtype=dtype, device=module.device),
                        prog_bar=self._prog_bar,
                        add_dataloader_idx=False,
                        # Lightning warns without sync_dist. The max of equal values is exact.
                        sync_dist=True,
                        reduce_fx="max",
                    )


def _eval_stage(trainer: Any) -> str:
    return "test" if trainer.testing else "val"


def _reset_progress(loop: Any) -> None:
    """Reset an interrupted validation, which Lightning restarts but would end too early."""
    if done := loop.batch_progress.current.ready:
        loop._data_fetcher.fetched -= done  # noqa: SLF001
        loop.batch_progress.reset_on_run()


def _check_names_differ(stage: str, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
    if common := sorted(with_plain_names(ours).keys() & with_plain_names(theirs).keys()):
        raise ValueError(f"two LightningMetrics log {stage}/{common[0]}: rename the metric in one")


def _check_that_all_can_sync(trainer: Any, module: Any) -> None:
    if not dist.is_initialized():
        raise ValueError(
            f"metrics are synced over torch.distributed, which {type(trainer.strategy).__name__} "
            "does not start: use DDP or FSDP, or one device"
        )
    option = "allow_zero_length_dataloader_with_multiple_devices"
    if any(getattr(owner, option, False) for owner in (module, trainer.datamodule)):
        raise ValueError(
            f"with {option}, a process without a batch skips the hooks that sync metrics, and the "
            "others hang: turn that off, and let a DistributedSampler give each process a batch"
        )
