"""Fréchet and kernel distances, precision and recall of DINOv2's features. It downloads 88 MB.

Crops of scikit-image's photos stand in for real images, and spoilt crops for generated ones.

pip install ".[torch,examples]" transformers && python examples/generative.py
"""

import argparse

import numpy as np
import skimage
import torch
from transformers import AutoModel

import xutils as xu
from xutils import coords
from xutils import metrics as M

MODEL, CROP, BATCH_SIZE = "facebook/dinov2-small", 128, 16
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
PHOTOS = skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()
GENERATORS = {
    "other crops": lambda images: images,
    "blurred": lambda images: coords.resize(coords.resize(images, scale=1 / 4), scale=4),
    "noise": torch.rand_like,
}


def crops(rng: np.random.Generator) -> torch.Tensor:
    """A batch of shape (N, 3, H, W), from 0 to 1."""
    batch = []
    for index in rng.integers(len(PHOTOS), size=BATCH_SIZE):
        top, left = rng.integers(np.subtract(PHOTOS[index].shape[:2], CROP))
        batch.append(PHOTOS[index][top : top + CROP, left : left + CROP])
    return torch.from_numpy(np.stack(batch)).movedim(-1, 1) / 255


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batches", type=int, default=8, help=f"of {BATCH_SIZE} images a side")
    parser.add_argument("--size", type=int, default=224, help="of the network's input")
    options = parser.parse_args()
    network, rng = AutoModel.from_pretrained(MODEL), np.random.default_rng(0)
    torch.manual_seed(0)

    def features(images: torch.Tensor) -> torch.Tensor:
        resized = coords.resize(images, (options.size, options.size)).clamp(0, 1)
        return network((resized - MEAN) / STD).pooler_output

    width = network.config.hidden_size
    metrics = {
        "frechet": M.FrechetDistance(width),
        "kernel": M.KernelDistance(width),
        "prdc": M.PRDC(width, k=3),
    }
    real = xu.Evaluator(metrics)
    for _ in range(options.batches):
        real.update(target=features(crops(rng)))

    for name, generate in GENERATORS.items():
        evaluator = xu.Evaluator(metrics)
        evaluator.load_state_dict(real.state_dict())  # the real images go through the network once
        for _ in range(options.batches):
            evaluator.update(pred=features(generate(crops(rng))))
        report = evaluator.compute()
        print(
            f"{name}: Fréchet {report['frechet']:.0f}, kernel {report['kernel']:.2f}, "
            f"precision {report['prdc/precision']:.2f}, recall {report['prdc/recall']:.2f}"
        )


if __name__ == "__main__":
    main()
