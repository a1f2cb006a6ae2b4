"""A digit classifier under Lightning. With --devices 2, each image still counts once."""

import argparse

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset, random_split

from xutils import metrics as M
from xutils.integrations import LightningMetrics


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(64, 10)
        self.metrics = LightningMetrics({"acc": M.Accuracy(), "f1": M.F1(10), "loss": M.Loss()})

    def configure_callbacks(self):
        return self.metrics.callback

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.03)

    def training_step(self, batch):
        images, labels = batch
        logits = self.net(images)
        losses = cross_entropy(logits, labels, reduction="none")
        self.metrics.update(logits, labels, loss=losses)
        return losses.mean()

    def validation_step(self, batch):
        self.training_step(batch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--folder", default="runs/lightning")
    options = parser.parse_args()

    L.seed_everything(0)
    images, labels = load_digits(return_X_y=True)
    dataset = TensorDataset(torch.tensor(images / 16).float(), torch.tensor(labels))
    train, val = random_split(dataset, [1400, 397])

    best = L.pytorch.callbacks.ModelCheckpoint(options.folder, monitor="val/f1", mode="max")
    trainer = L.Trainer(
        devices=options.devices,
        max_epochs=3,
        callbacks=[best],
        logger=False,
        enable_progress_bar=False,
    )
    model = Classifier()
    trainer.fit(model, DataLoader(train, 32, shuffle=True), DataLoader(val, 32))
    if trainer.is_global_zero:
        print(model.metrics.reports["val"])


if __name__ == "__main__":
    main()
