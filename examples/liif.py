"""Fit a small LIIF-style model to half of a photo, and enlarge the other half beside bicubic.

    python examples/liif.py [--frameworks torch flax] [--steps 2000] [--out runs/liif]

This file has the data and the scoring. The model is in liif_torch.py and in liif_flax.py.
"""

import argparse
import importlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import skimage.data
from matplotlib.figure import Figure

from xutils import coords
from xutils import metrics as M

SCALE = 4  # of the test; training draws any scale from 2 to 4
BATCH, PATCH, QUERIES = 8, 20, 512
DETAILS = [np.s_[64:176, 168:280], np.s_[128:240, 356:468]]  # the face and the shuttle


def training_pair(photo, rng):
    """A shrunken patch, and the coordinates, cells and colours of some of its original pixels."""
    side = rng.integers(2 * PATCH, 4 * PATCH + 1)
    top, left = (rng.integers(size - side + 1) for size in photo.shape[:2])
    patch = photo[top : top + side, left : left + side]
    patch = np.rot90(patch, rng.integers(4))[:: rng.choice([-1, 1]), :, rng.permutation(3)]
    low = coords.resize(patch, (PATCH, PATCH), channel_axis=-1)
    coord, colours = coords.to_pixel_samples(patch, channel_axis=-1)
    cell = coords.make_cell((side, side))
    chosen = rng.choice(side * side, QUERIES, replace=False)
    return low, coord[chosen], cell[chosen], colours[chosen]


def training_batches(photo, steps):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        pairs = [training_pair(photo, rng) for _ in range(BATCH)]
        yield [np.stack(parts) for parts in zip(*pairs, strict=True)]


def score(image, original):
    """PSNR and SSIM as the Set5 tables have them: 8 bits, luma, and without the border."""
    options = {"data_range": 1.0, "channel_axis": -1, "quantize": True}
    options |= M.benchmark_options("set5", SCALE)
    psnr, ssim = M.psnr(image, original, **options), M.ssim(image, original, **options)
    return f"PSNR {psnr:.2f} dB, SSIM {ssim:.4f}"


def draw(panels, path):
    """One column for each titled image: all of it, and two details below."""
    figure = Figure(figsize=(4 * len(panels), 4.7), layout="constrained")
    figure.suptitle(f"Enlarging {SCALE} times, on the half of the photo that training never saw")
    for column, (title, image) in zip(
        figure.subfigures(1, len(panels)), panels.items(), strict=True
    ):
        axes = column.subplot_mosaic("AA;BC")
        axes["A"].set_title(title)
        for axis, part in zip(axes.values(), [..., *DETAILS], strict=True):
            axis.imshow(image[part].clip(0, 1), interpolation="nearest")
            axis.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=140)


def main():
    installed = [name for name in ("torch", "flax") if find_spec(name)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--frameworks", nargs="+", choices=installed, default=installed)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--out", type=Path, default=Path("runs/liif"))
    args = parser.parse_args()
    if not installed:
        parser.error("install xutils with its 'torch' or 'jax' extra")
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    original, training_half = np.split(skimage.data.astronaut().astype(np.float32) / 255, 2)
    size = original.shape[:2]
    low = coords.resize(original, scale=1 / SCALE, channel_axis=-1)
    results = {"Bicubic": coords.resize(low, size, channel_axis=-1)}
    for name in args.frameworks:
        print(f"Training in {name} for {args.steps} steps")
        framework = importlib.import_module(f"liif_{name}")
        model = framework.fit(training_batches(training_half, args.steps), args.steps)
        results[f"LIIF in {name}"] = framework.enlarge(model, low, size)

    panels = {f"Input\n{low.shape[1]} x {low.shape[0]}": low.repeat(SCALE, 0).repeat(SCALE, 1)}
    for name, image in results.items():
        scores = score(image, original)
        print(f"{name}: {scores}")
        panels[f"{name}\n{scores}"] = image
    panels[f"Original\n{size[1]} x {size[0]}"] = original
    draw(panels, args.out / "comparison.png")
    print(f"Saved {args.out / 'comparison.png'}")


if __name__ == "__main__":
    main()
