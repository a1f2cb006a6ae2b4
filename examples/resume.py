"""A run that is killed mid-epoch and resumed ends with the same bits as one that never stopped.

    python examples/resume.py [--backend torch] [--folder runs/resume]

Each run is a process of its own that trains a small network with dropout, shuffling and Adam.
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
STEPS, SAVE_EVERY, KILL_AT = 24, 5, 13  # an epoch has 8 steps


def torch_run():
    """The parts of a run, and the function that trains them on one batch."""
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(0.2), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def train_on(x, y):
        loss = ((model(torch.from_numpy(x)) - torch.from_numpy(y)) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        return loss.item()

    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}, train_on


def jax_run():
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

    return {"model": model, "optimizer": optimizer}, lambda x, y: float(
        update(model, optimizer, x, y)
    )


def train(backend, folder, kill_at=None):
    seeding.set_seed(SEED, deterministic=True, backends=[backend])
    x = seeding.generator(SEED, "data", like="numpy").standard_normal((SAMPLES, 8), np.float32)
    y = x.sum(axis=1, keepdims=True)
    parts, train_on = {"torch": torch_run, "jax": jax_run}[backend]()
    losses = []
    parts |= {"losses": losses, "random": seeding}  # torch's dropout uses the global generator

    checkpoints = Checkpointer(folder, keep=2)
    start = checkpoints.restore(parts) if checkpoints.steps() else 0
    print(f"{backend}: {folder.name} run starts at step {start}", flush=True)
    for step in range(start, STEPS):
        if step == kill_at:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        # The order follows from the epoch's number, so a resumed run finds its place in it.
        epoch, position = divmod(step * BATCH, SAMPLES)
        order = seeding.generator(SEED, "shuffle", epoch, like="numpy").permutation(SAMPLES)
        batch = order[position : position + BATCH]
        losses.append(train_on(x[batch], y[batch]))
        if (step + 1) % SAVE_EVERY == 0:
            checkpoints.save(step + 1, parts)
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
