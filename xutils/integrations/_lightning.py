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
