"""A LightningModule whose batches are indices of known logits, and a quiet Trainer."""

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader

from tests.integrations.samples import LABELS, LOGITS, METRICS
from xutils.integrations import LightningMetrics

# Lightning's advice on these tiny runs, and its use of a name that torch deprecates.
IGNORED = [
    ".*does not have many workers",
    ".*isinstance.treespec, LeafSpec.",
    "You're resuming from a checkpoint that ended before",
    "Using `DistributedSampler` with the dataloaders",
    "Checkpoint directory .* exists and is not empty",
    "The dirpath has changed",
    ".*but have no `val_dataloader`",
]


class Steps:
    def __init__(self, metrics=METRICS, extras=None, **options):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.metrics, self.extras = LightningMetrics(metrics, **options), extras
        self.trained, self.history = [], []

    def configure_callbacks(self):
        return self.metrics.callback

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def measure(self, batch):
        extras = self.extras(batch) if self.extras else {}
        self.metrics.update(
            torch.as_tensor(LOGITS)[batch], torch.as_tensor(LABELS)[batch], **extras
        )

    def training_step(self, batch, batch_idx):
        self.measure(batch)
        self.trained += batch.tolist()
        return self.weight.square()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.measure(batch)

    test_step = validation_step

    def on_validation_end(self):
        self.history.append(logged(self.trainer, "val"))


class Module(Steps, pl.LightningModule):
    pass


class Resumable(DataLoader):
    """Goes on after the batches that it had given."""

    given = skipped = 0

    def __iter__(self):
        skipped, self.skipped = self.skipped, 0
        for self.given, batch in enumerate(super().__iter__(), 1):
            if self.given > skipped:
                yield batch

    def state_dict(self):
        return {"given": self.given % len(self)}

    def load_state_dict(self, state):
        self.skipped = state["given"]


def loader(indices, batch_size=4, kind=DataLoader, **options):
    return kind(list(indices), batch_size=batch_size, **options)


def trainer(package=pl, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"accelerator": "cpu", "max_epochs": 1, "enable_checkpointing": "callbacks" in options}
    return package.Trainer(**quiet | usual | options)


def every_step(folder):
    return pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)


def logged(trainer, stage=""):
    results = trainer.callback_metrics.items()
    return {name: value.item() for name, value in results if name.startswith(stage)}
