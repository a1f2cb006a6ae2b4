"""Running `xutils`, and the files that it is given."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.libraries import environment
from xutils.cli._commands import xutils


def run(*arguments):
    return CliRunner().invoke(xutils, list(map(str, arguments)), catch_exceptions=False)


def printed(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def scores(*arguments):
    return json.loads(printed("score", *arguments, "--json"))


def refusal(*arguments):
    result = run(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    return line


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce ulimit -v")


def capped_refusal(*arguments, limits="ulimit -v 2500000"):
    command = [sys.executable, "-m", "xutils", "score", *arguments]
    done = subprocess.run(
        ["sh", "-c", f'{limits} && exec "$@"', "sh", *command],
        capture_output=True,
        text=True,
        env=environment(OPENBLAS_NUM_THREADS="1"),
    )
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


def rows_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def noisy_pair(seed, shape=(24, 32, 3), dtype=np.uint8, noise=0.03):
    rng, white = np.random.default_rng(seed), np.iinfo(dtype).max
    target = rng.random(shape)
    pred = np.clip(target + noise * rng.normal(size=shape), 0, 1)
    return (white * pred).astype(dtype), (white * target).astype(dtype)


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def save_pair(name, pair):
    for folder, pixels in zip(("pred", "target"), pair, strict=True):
        save(f"{folder}/{name}", pixels)


def scikit_image(pred, target, data_range=None):
    options = {"data_range": data_range or np.iinfo(pred.dtype).max}
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    channels = -1 if pred.ndim == 3 else None
    return {
        "psnr": peak_signal_noise_ratio(target, pred, **options),
        "ssim": structural_similarity(target, pred, channel_axis=channels, **window, **options),
    }
