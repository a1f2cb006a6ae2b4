"""A run that is killed mid-epoch and resumed ends with the same bits as one that never stopped.

    python examples/resume.py [--backend torch] [--folder runs/resume]

Each run is a process of its own that trains a small network with dropout, shuffling and Adam.
docs/resuming.md has the recipes for loaders with workers, torchdata and Grain.
"""

import argparse
import multiprocessing
import os
import signal
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from xutils import seeding
from xutils.serialization import Checkpointer, save

SEED, SAMPLES, BATCH = 0, 128, 16
EPOCHS, SAVE_EVERY, KILL_AT = 3, 5, 13  # an epoch has 8 steps
STEPS = EPOCHS * SAMPLES // BATCH


class Shuffled:
    """The least that a loader is: each loop over it is an epoch in a new order."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        for batch in np.random.permutation(SAMPLES).reshape(-1, BATCH):
            yield self.x[batch], self.y[batch]


def torch_run(x, y):
    """A loader, the other parts of a run, and the function that trains them on one batch."""
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    loader = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), BATCH, shuffle=True)
    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(0.2), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def train_on(x, y):
        loss = ((model(x) - y) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        return loss.item()

    return loader, {"model": model, "optimizer": optimizer, "scheduler": scheduler}, train_on


def jax_run(x, y):
    import optax
    from flax import nnx

    rngs = nnx.Rngs(seeding.generator(SEED, "model", like="jax"))
    model = nnx.Sequential(
        nnx.Linear(8, 32, rngs=rngs),
        nnx.BatchNorm(32, rngs=rngs),
        nnx.Dropout(0.2, rngs=rngs),
        nnx.Linear(32, 1, rngs=rngs),
    )
    adam = optax.adam(optax.cosine_decay_schedule(0.01, STEPS))
    optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)

    @nnx.jit
    def update(model, optimizer, x, y):
        loss, grads = nnx.value_and_grad(lambda model: ((model(x) - y) ** 2).mean())(model)
        optimizer.update(model, grads)
        return loss

    def train_on(x, y):
        return float(update(model, optimizer, x, y))

    return Shuffled(x, y), {"model": model, "optimizer": optimizer}, train_on


def train(backend, folder, kill_at=None):
    seeding.set_seed(SEED, deterministic=True, backends=[backend])
    x = seeding.generator(SEED, "data", like="numpy").standard_normal((SAMPLES, 8), np.float32)
    y = x.sum(axis=1, keepdims=True)
    loader, parts, train_on = {"torch": torch_run, "jax": jax_run}[backend](x, y)
    batches, losses = seeding.ResumableLoader(loader), []
    parts |= {"batches": batches, "losses": losses, "random": seeding}

    checkpoints = Checkpointer(folder, keep=2)
    step = checkpoints.restore(parts) if checkpoints.steps() else 0
    print(f"{backend}: {folder.name} run starts at step {step}", flush=True)
    for _ in range(batches.epoch, EPOCHS):
        for batch in batches:
            if step == kill_at:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
            losses.append(train_on(*batch))
            step += 1
            if step % SAVE_EVERY == 0:
                checkpoints.save(step, parts)
    save(folder / "final.safetensors", parts)


def in_new_process(*arguments):
    process = multiprocessing.get_context("spawn").Process(target=train, args=arguments)
    process.start()
    process.join()


def main():
    installed = [name for name in ("torch", "jax") if find_spec(name)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", choices=["torch", "jax"], help="default: those installed")
    parser.add_argument("--folder", type=Path, default=Path("runs/resume"))
    options = parser.parse_args()
    if not installed:
        parser.error("this example needs torch or JAX")
    options.folder.mkdir(parents=True, exist_ok=True)

    for backend in [options.backend] if options.backend else installed:
        root = Path(tempfile.mkdtemp(prefix=f"{backend}-", dir=options.folder))
        steady, killed = root / "steady", root / "killed"
        in_new_process(backend, steady)
        in_new_process(backend, killed, KILL_AT)
        in_new_process(backend, killed)
        first, second = ((run / "final.safetensors").read_bytes() for run in (steady, killed))
        if first != second:
            raise SystemExit(f"{backend}: the runs in {root} differ")
        print(f"{backend}: both runs ended with the same {len(first):,} bytes", flush=True)


if __name__ == "__main__":
    main()
