"""A paper's table of PSNR, SSIM and LPIPS, for three ways to enlarge photos four times.

    python examples/restoration.py [--side 256]

It needs no framework. The first run downloads VGG16, which is 553 MB.
"""

import argparse

import numpy as np
import skimage.data
from PIL import Image

import xutils as xu
from xutils import metrics as M

SCALE, BATCH_SIZE = 4, 4
PHOTOS = """astronaut brick camera chelsea coffee coins grass gravel hubble_deep_field
    immunohistochemistry page rocket""".split()  # noqa: SIM905
METHODS = {
    "nearest": Image.Resampling.NEAREST,
    "bicubic": Image.Resampling.BICUBIC,
    "Lanczos": Image.Resampling.LANCZOS,
}
PROTOCOL = M.benchmark_options("set5", SCALE)  # luma, and a border as wide as the scale
METRICS = {
    "PSNR": M.Bootstrap(M.PSNR(**PROTOCOL)),
    "SSIM": M.Bootstrap(M.SSIM(**PROTOCOL)),
    "LPIPS": M.Bootstrap(M.LPIPS("vgg", crop=PROTOCOL["crop"])),
}


def original(name, side):
    """One of scikit-image's photos, shrunk to fit a square. Their shapes differ."""
    photo = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    photo.thumbnail((side, side))
    return photo.crop((0, 0, photo.width // SCALE * SCALE, photo.height // SCALE * SCALE))


def restored(photo, method):
    small = photo.resize((photo.width // SCALE, photo.height // SCALE), Image.Resampling.BICUBIC)
    return small.resize(photo.size, method)


def padded(photos):
    return xu.data.pad_images([np.moveaxis(np.array(photo), -1, 0) for photo in photos])


def evaluated(method, photos):
    evaluator = xu.Evaluator(METRICS)
    for start in range(0, len(photos), BATCH_SIZE):
        batch = photos[start : start + BATCH_SIZE]
        pred, sizes = padded([restored(photo, method) for photo in batch])
        evaluator.update(pred, padded(batch)[0], sizes=sizes)
    return evaluator.compute()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=256, help="the photos' longer side")
    side = parser.parse_args().side
    photos = [original(name, side) for name in PHOTOS]
    reports = {name: evaluated(method, photos) for name, method in METHODS.items()}
    print(xu.table(reports, baseline="bicubic"))


if __name__ == "__main__":
    main()
