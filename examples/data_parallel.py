"""Train and evaluate a classifier on several processes, with either framework.

    torchrun --nproc-per-node 2 examples/data_parallel.py --backend torch
    torchrun --nproc-per-node 2 examples/data_parallel.py --backend jax

It also runs with plain `python`, and gives the same results. Started again with more epochs, on
any number of processes, it goes on from its last checkpoint.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import xutils as xu
from xutils import distributed, seeding
from xutils import metrics as M
from xutils.serialization import Checkpointer

FEATURES, CLASSES, BATCH, RATE = 8, 5, 48, 0.5
METRICS = {
    "acc": M.Accuracy(),
    "auroc": M.AUROC(CLASSES, from_logits=True),
    "loss": M.CrossEntropy(),
}


def make_data(name, size):
    centres = seeding.generator(0, "centres", like="numpy").normal(size=(CLASSES, FEATURES))
    rng = seeding.generator(0, name, like="numpy")
    labels = rng.integers(CLASSES, size=size)
    return (centres[labels] + rng.normal(size=(size, FEATURES))).astype(np.float32), labels


class TorchRun:
    """Each process has its own batches, and DDP averages the gradients."""

    def __init__(self):
        import torch

        self.device = "cuda" if torch.cuda.is_available() else "cpu"  # `init` chose which GPU
        self.model = torch.nn.Linear(FEATURES, CLASSES, device=self.device)
        for parameter in self.model.parameters():
            torch.nn.init.zeros_(parameter)
        if distributed.world_size() > 1:
            self.model = torch.nn.parallel.DistributedDataParallel(self.model)
        self.optimizer = torch.optim.SGD(self.model.parameters(), RATE)

    def train(self, *batch):
        import torch

        inputs, labels = (torch.as_tensor(array, device=self.device) for array in batch)
        self.optimizer.zero_grad()
        torch.nn.functional.cross_entropy(self.model(inputs), labels).backward()
        self.optimizer.step()

    def batches(self, inputs, labels):
        from torch.utils.data import DataLoader, StackDataset

        dataset = StackDataset(inputs, labels)
        return DataLoader(distributed.shard_indices(len(dataset)).of(dataset), BATCH)


class JaxRun:
    """The processes' batches are the shards of one global array."""

    def __init__(self):
        import jax
        import optax
        from flax import nnx

        explicit = jax.sharding.AxisType.Explicit
        self.mesh = jax.make_mesh((jax.device_count(),), ("data",), (explicit,))
        with jax.set_mesh(self.mesh):
            zeros = nnx.initializers.zeros
            self.model = nnx.Linear(FEATURES, CLASSES, kernel_init=zeros, rngs=nnx.Rngs(0))
            self.optimizer = nnx.Optimizer(self.model, optax.sgd(RATE), wrt=nnx.Param)

        def loss(model, inputs, labels):
            targets = jax.nn.one_hot(labels, CLASSES)
            return optax.softmax_cross_entropy(model(inputs), targets).mean()

        @nnx.jit
        def step(model, optimizer, *batch):
            optimizer.update(model, nnx.grad(loss)(model, *batch))

        self.step = step

    def joined(self, batch):
        import jax

        sharding = jax.NamedSharding(self.mesh, jax.P("data"))
        return jax.make_array_from_process_local_data(sharding, batch)

    def train(self, *batch):
        self.step(self.model, self.optimizer, *self.joined(batch))

    def batches(self, inputs, labels):
        indices, mask = distributed.shard_indices(len(labels))
        # Whole batches, which the devices divide.
        indices, mask = (np.pad(array, (0, -len(mask) % BATCH)) for array in (indices, mask))
        for rows, kept in zip(indices.reshape(-1, BATCH), mask.reshape(-1, BATCH), strict=True):
            yield self.joined((inputs[rows], labels[rows], kept))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = "torch" if find_spec("torch") else "jax"
    parser.add_argument("--backend", choices=["torch", "jax"], default=default)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("runs/data_parallel"))
    options = parser.parse_args()

    distributed.init(options.backend)
    if BATCH % distributed.world_size():
        parser.error(f"the number of processes must divide the batch size, {BATCH}")
    run = TorchRun() if options.backend == "torch" else JaxRun()
    inputs, labels = make_data("train", 10 * BATCH)
    validation = make_data("validation", 203)

    parts = {"model": run.model, "optimizer": run.optimizer}
    checkpoints = Checkpointer(options.folder / options.backend, keep=1)
    start = checkpoints.restore(parts) if checkpoints.steps() else 0
    for epoch in range(start + 1, options.epochs + 1):
        order = seeding.generator(0, "order", epoch, like="numpy").permutation(len(labels))
        for rows in order.reshape(-1, BATCH):
            own = rows[distributed.shard_indices(BATCH).indices]
            run.train(inputs[own], labels[own])
        report = xu.evaluate(run.model, run.batches(*validation), METRICS, sync=True)
        checkpoints.save(epoch, parts, metrics=report)
        if distributed.is_main():
            print(f"epoch {epoch}:", *(f"{name}={value:.6f}" for name, value in report.items()))


if __name__ == "__main__":
    main()
