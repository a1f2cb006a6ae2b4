"""Train a small denoiser on synthetic voices, in torch and in Flax, with one training loop.

    python examples/denoiser.py [--framework torch] [--samples 8000] [--out runs/denoiser]

Stop it at any time: the same command continues from the last checkpoint. Watch it with
`tensorboard --logdir runs/denoiser`.
"""

import argparse
import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import xutils as xu
from xutils import data, seeding, serialization, training
from xutils import metrics as M

SAMPLE_RATE, CLIP_LENGTH, BATCH_SIZE = 8000, 512, 16
CHANNELS, KERNEL = 16, 15
OPTIMIZER = {"name": "adamw", "args": {"lr": 3e-3}}
WEIGHT_DECAY = 0.01


def utterance(rng):
    """A voiced sound of random pitch and length: its noisy and its clean form, stacked."""
    time = np.arange(rng.integers(400, 1200)) / SAMPLE_RATE
    pitch, harmonics = rng.uniform(100, 220), np.arange(1, 5)[:, None]
    phases = 2 * np.pi * (pitch * harmonics * time + rng.random((4, 1)))
    clean = np.hanning(len(time)) * np.sum(np.sin(phases) / harmonics, axis=0)
    noisy = clean + rng.normal(scale=0.3, size=len(time))
    return np.stack([noisy, clean]).astype(np.float32)


def batch(*name):
    """The (noisy, clean) batch of that name: always the same, so a resumed run sees the same."""
    rng = seeding.generator(0, *name, like="numpy")
    pairs = [data.crop_or_pad(utterance(rng), CLIP_LENGTH, rng) for _ in range(BATCH_SIZE)]
    return data.collate([tuple(pair) for pair in pairs])


def optimizer_for(model):
    return training.make_optimizer(training.weight_decay_groups(model, WEIGHT_DECAY), OPTIMIZER)


def in_torch():
    """The model, its optimizer, and a step that returns the loss and the gradient's norm."""
    import torch
    from torch import nn

    seeding.set_seed(0)
    model = nn.Sequential(
        nn.Unflatten(1, (1, -1)),
        nn.Conv1d(1, CHANNELS, KERNEL, padding="same"),
        nn.GELU(),
        nn.Conv1d(CHANNELS, 1, KERNEL, padding="same"),
        nn.Flatten(),
    )
    optimizer = optimizer_for(model)

    def step(noisy, clean):
        optimizer.zero_grad()
        loss = -M.snr(model(torch.from_numpy(noisy)), clean).mean()
        loss.backward()
        optimizer.step()
        return loss.detach(), training.global_norm(model)

    return model, optimizer, step


def in_flax():
    """As `in_torch`."""
    from flax import nnx

    rngs = nnx.Rngs(seeding.generator(0, "weights", like="jax"))
    model = nnx.Sequential(
        lambda clips: clips[..., None],
        nnx.Conv(1, CHANNELS, KERNEL, rngs=rngs),
        nnx.gelu,
        nnx.Conv(CHANNELS, 1, KERNEL, rngs=rngs),
        lambda clips: clips[..., 0],
    )
    optimizer = optimizer_for(model)

    @nnx.jit
    def step(model, optimizer, noisy, clean):
        loss, grads = nnx.value_and_grad(lambda model: -M.snr(model(noisy), clean).mean())(model)
        optimizer.update(model, grads)
        return loss, training.global_norm(grads)

    return model, optimizer, lambda noisy, clean: step(model, optimizer, noisy, clean)


FRAMEWORKS = {"torch": in_torch, "jax": in_flax}


def evaluate(model, split):
    batches = (batch(split, index) for index in range(4))
    return xu.evaluate(model, batches, {"snr": M.SNR(), "si_sdr": M.SISDR()})


def train(framework, run, samples, evaluate_every):
    model, optimizer, step = FRAMEWORKS[framework]()
    run.log(f"{framework}: {training.count_parameters(model)} parameters")
    counter = training.StepCounter(samples, every={"evaluate": evaluate_every})
    best = {"snr": -math.inf, "state": serialization.copy_state(model)}

    parts = {"model": model, "optimizer": optimizer, "counter": counter, "best": best}
    checkpoints = serialization.Checkpointer(run.path / "checkpoints", keep=2)
    if checkpoints.steps():
        run.log(f"Resuming after {checkpoints.restore(parts)} samples")
    run.rewind(counter.samples)

    timer = training.SectionTimer()
    averages = xu.Evaluator({"loss": M.Loss(), "grad_norm": M.GradNorm()})
    steps = range(counter.steps, math.ceil(samples / BATCH_SIZE))
    progress = training.LogProgress(run.logger, steps, name="Train")
    for index in progress:
        with timer.section("data"):
            noisy, clean = batch("train", index)
        with timer.section("step"):
            loss, grad_norm = step(noisy, clean)
        counter.advance(len(noisy))
        averages.update(loss=loss, grad_norm=grad_norm)
        progress.update(loss=f"{float(loss):.2f}")

        if counter.due("evaluate") or counter.done:
            report = evaluate(model, "valid")
            values = {"train": averages.compute(), "valid": report, "seconds": timer.seconds}
            run.record(values, counter.samples)
            averages.reset()
            if report["snr"] > best["snr"]:
                best.update(snr=report["snr"], state=serialization.copy_state(model))
            checkpoints.save(counter.samples, parts)

    with serialization.swap_state(model, best["state"]):
        denoised = evaluate(model, "test")
    untouched = evaluate(lambda noisy: noisy, "test")
    run.log(f"Test SNR: {untouched['snr']:.2f} dB noisy, {denoised['snr']:.2f} dB denoised")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--framework", choices=FRAMEWORKS, help="by default, each installed one")
    parser.add_argument("--samples", type=int, default=8000, help="clips to train on")
    parser.add_argument("--evaluate-every", type=int, default=1000, help="in clips")
    parser.add_argument("--out", type=Path, default=Path("runs/denoiser"))
    options = parser.parse_args(arguments)

    frameworks = [options.framework] if options.framework else [*filter(find_spec, FRAMEWORKS)]
    if not frameworks:
        parser.error("this example needs torch or JAX")
    has_tensorboard = find_spec("tensorboardX") is not None
    for framework in frameworks:
        with training.RunFolder(options.out / framework, tensorboard=has_tensorboard) as run:
            train(framework, run, options.samples, options.evaluate_every)


if __name__ == "__main__":
    main()
