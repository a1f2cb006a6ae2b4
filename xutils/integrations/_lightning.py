"""Metrics in a LightningModule."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from xutils._engine import Collection, Metric, describe
from xutils._util import args_from
from xutils.integrations._tally import Tally
from xutils.reports import Report


class LightningMetrics:
    """Logs metrics at the end of each of Lightning's epochs, as `train/acc`, `val/acc`, `test/acc`.

    Call `update` in the steps, and return `callback` from `configure_callbacks`. Each stage and
    dataloader has its own state, which is reset, synced, and saved in Lightning's checkpoints. The
    samples that a `DistributedSampler` repeats are left out.

    Results are logged in float64 if the device has that dtype. With several loaders, a result is
    logged as `val/acc/dataloader_idx_1`, and its report is `reports["val/dataloader_idx_1"]`. A
    `Bootstrap` or `Interval` logs `val/acc` beside `val/acc/value` or `val/acc/mean`. The sanity
    check logs nothing. To use other metrics in another stage, make a second `LightningMetrics`. The
    callback may also be passed to the `Trainer`, beside the module's own callbacks. The package
    `pytorch_lightning` works too. A step that takes `dataloader_iter` raises an error.

    Several processes. If the processes do not divide the dataset, the repeated rows are cut
    from the arguments of `update`. Each argument then needs the samples as its first axis, and a
    batch's mean loss raises an error because it includes the repeat. Per-sample results come in the
    order of the processes, not of the dataset.

    An `IterableDataset`, combined loaders, your own batch sampler, and your own sampler with
    `use_distributed_sampler=False` all need `sharded=True`. A process may then have no batch.
    Repeated samples raise an error in combined loaders, in your own batch sampler, and with
    `in_order=False`. Tensor parallelism, XLA and
    `allow_zero_length_dataloader_with_multiple_devices` raise an error too.

    Resuming. A checkpoint from within an epoch holds the training metrics of all processes, and
    loads with `weights_only=True`. With a loader that resumes, such as `StatefulDataLoader`, the
    epoch's results equal those of an unbroken run. Any other loader starts again, and the results
    cover the batches that were trained on, some of them twice. If a checkpoint was saved within a
    validation, that whole validation runs again.

    If the checkpoint lacks the epoch's first batches, that epoch's training metrics are not logged,
    and you get a warning. This happens after a change of the metrics, and after an exception that
    came within a batch or under several processes.

    Args:
        metrics: The metrics by name, as a dict or a `Collection`.
        sharded: Pass True to confirm that loaders without a plain `DistributedSampler`, such as
            those of an `IterableDataset`, give each sample to only one process. With several
            processes, such loaders are otherwise an error.
        prog_bar: Whether the progress bar shows the results too.
    """

    def __init__(
        self, metrics: Mapping[str, Metric], *, sharded: bool = False, prog_bar: bool = False
    ) -> None:
        collection = Collection(metrics)
        from xutils_torch.trainers.lightning_hooks import MetricsCallback

        key = ", ".join(f"{name}={describe(collection[name])}" for name in sorted(collection))
        self._callback = MetricsCallback(partial(Tally, collection), key, sharded, prog_bar)

    @property
    def callback(self) -> Any:
        """The Lightning `Callback` to return from `configure_callbacks`, or give the `Trainer`."""
        return self._callback

    @property
    def reports(self) -> dict[str, Report]:
        """The latest results, arrays included, under "val" or "val/dataloader_idx_0", and so on."""
        return dict(self._callback.reports)

    @args_from(Collection.update)
    def update(
        self,
        pred: Any = None,
        target: Any = None,
        *,
        mask: Any = None,
        weights: Any = None,
        **extras: Any,
    ) -> None:
        """Add the batch of the running `training_step`, `validation_step` or `test_step`."""
        given = {"pred": pred, "target": target, "mask": mask, "weights": weights, **extras}
        self._callback.update(given)
