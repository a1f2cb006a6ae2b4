"""Random weights for VGG16 and AlexNet, and LPIPS and DISTS as their papers define them."""

import functools
import getpass
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from tests.libraries import ROOT

# torchvision's `features`: (channels, size, stride, padding) of a convolution, or a pool's size.
RELU, COMPARED = "relu", "compared"
LAYERS = {
    "vgg": [
        layer
        for channels, count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
        for layer in [2, *[(channels, 3, 1, 1), RELU] * (count - 1), (channels, 3, 1, 1), COMPARED]
    ][1:],
    "alex": [
        *[(64, 11, 4, 2), COMPARED, 3, (192, 5, 1, 2), COMPARED, 3],
        *[(384, 3, 1, 1), COMPARED, (256, 3, 1, 1), COMPARED, (256, 3, 1, 1), COMPARED],
    ],
}
CALIBRATIONS = load_file(ROOT / "xutils/metrics/image/calibration/weights.safetensors")


def random_weights(net, seed=0):
    """Stored states name these weights, so they come from the generator that NumPy has frozen."""
    rng, weights, inputs = np.random.RandomState(seed), {}, 3
    for place, layer in enumerate(LAYERS[net]):
        if isinstance(layer, tuple):
            shape = layer[0], inputs, layer[1], layer[1]
            scale = np.float32(np.sqrt(6 / np.prod(shape[1:])) / 127)
            weights[f"features.{place}.weight"] = rng.randint(-127, 128, shape, np.int8) * scale
            weights[f"features.{place}.bias"] = np.float32(
                rng.uniform(-0.1, 0.1, inputs := layer[0])
            )
    return weights


@functools.cache
def weights_file(net, seed=0):
    """A file that all processes share, since the tables of metrics need it at import."""
    folder = Path(tempfile.gettempdir(), f"xutils-tests-{getpass.getuser()}")
    if not (path := folder / f"{net}-{seed}.safetensors").exists():
        folder.mkdir(exist_ok=True)
        save_file(random_weights(net, seed), draft := path.with_suffix(f".{os.getpid()}"))
        draft.replace(path)
    return str(path)


def windows(images, size, stride, padding):
    padded = np.pad(images, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def features(net, images, pool):
    weights = load_file(weights_file(net))
    for place, layer in enumerate(LAYERS[net]):
        if isinstance(layer, tuple):
            filters, bias = (weights[f"features.{place}.{name}"] for name in ("weight", "bias"))
            images = np.tensordot(windows(images, *layer[1:]), filters, ([1, 4, 5], [1, 2, 3]))
            images = np.moveaxis(images + bias, -1, 1)
        else:
            images = pool(images, layer) if isinstance(layer, int) else np.maximum(images, 0)
        if layer == COMPARED:
            yield images


def by_channel(*values):
    return np.reshape(values, (3, 1, 1))


def lpips(pred, target, net):
    """Of `(N, 3, H, W)` in [0, 1]."""
    images = 2 * np.concatenate([pred, target], dtype=np.float64) - 1
    images = (images - by_channel(-0.030, -0.088, -0.188)) / by_channel(0.458, 0.448, 0.450)
    maps = features(net, images, lambda x, size: windows(x, size, 2, 0).max((-2, -1)))
    units = [np.split(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-10), 2) for x in maps]
    gaps = np.concatenate([((x - y) ** 2).mean((2, 3)) for x, y in units], axis=1)
    return gaps @ CALIBRATIONS[f"lpips_{net}"]


def dists(pred, target):
    """Of `(N, 3, H, W)` in [0, 1]."""

    def l2_pool(x, _):
        return np.sqrt(np.tensordot(windows(x**2, 3, 2, 1), hann / hann.sum()) + 1e-12)

    hann = np.outer(*[np.hanning(5)[1:-1]] * 2)
    images = np.concatenate([pred, target], dtype=np.float64)
    standard = (images - by_channel(0.485, 0.456, 0.406)) / by_channel(0.229, 0.224, 0.225)
    similarities = []
    for maps in itertools.chain([images], features("vgg", standard, l2_pool)):
        x, y = np.split(maps.reshape(*maps.shape[:2], -1), 2)
        mx, my, product = x.mean(-1), y.mean(-1), (x * y).mean(-1)
        texture = (2 * mx * my + 1e-6) / (mx**2 + my**2 + 1e-6)
        structure = (2 * (product - mx * my) + 1e-6) / (x.var(-1) + y.var(-1) + 1e-6)
        similarities.append(np.stack([texture, structure], 1))
    weights = np.float64(CALIBRATIONS["dists_vgg"])
    return 1 - np.tensordot(np.concatenate(similarities, -1), weights / weights.sum())
