"""Known figures of real data, through the compiled engine."""

import csv
import wave

import numpy as np
import pytest
from PIL import Image

import xutils as xu
from tests.libraries import TORCH_COMPILERS, params
from xutils import metrics as M

pytestmark = pytest.mark.parametrize(
    "backend", params("numpy", "strict", "torch", *TORCH_COMPILERS, "jax", "jax-x64"), indirect=True
)


def evaluator_on(backend, metrics):
    return xu.Evaluator(metrics, jit=backend.name != "torch")


def test_cifar10(backend, data):
    scores = np.load(data / "cifar10" / "probabilities.npy")
    labels = np.load(data / "cifar10" / "labels.npy")
    halves = np.float16(scores).astype(np.float32 if backend.name == "strict" else np.float16)
    metrics = {
        "acc": M.Accuracy((1, 2, 5)),
        "ap": M.AveragePrecision(10),
        "auroc": M.AUROC(10),
        "f1": M.F1(10),
        "ap16": M.AveragePrecision(10).on(pred="halves"),
    }
    evaluator = evaluator_on(backend, metrics)
    for start in range(0, 10_000, 3000):
        part = slice(start, start + 3000)
        evaluator.update(backend(scores[part]), backend(labels[part]), halves=backend(halves[part]))
    expected = {"acc/top1": 0.9294, "acc/top2": 0.9776, "acc/top5": 0.9974, "ap": 0.9776665}
    expected |= {"auroc": 0.9964491, "f1": 0.9294905, "ap16": 0.9773404}
    assert evaluator.compute() == pytest.approx(expected, abs=1e-7)


def test_speech(backend, data):
    def read(name):
        with wave.open(str(data / "speech" / name)) as file:
            return backend(np.frombuffer(file.readframes(file.getnframes()), np.int16))

    evaluator = evaluator_on(backend, {"snr": M.SNR(), "si_sdr": M.SISDR(), "si_snr": M.SISNR()})
    evaluator.update(read("speech_bab_0dB.wav"), read("speech.wav"))
    expected = {"snr": 0.0135, "si_sdr": 0.1396, "si_snr": 0.1038}
    assert evaluator.compute() == pytest.approx(expected, abs=5e-5)


@pytest.mark.slow
def test_set5_scores_as_in_matlab(backend, data):
    with (data / "set5" / "bicubic.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["scale"] == "4"]
    options = {"channel_axis": -1, "luma": "rounded", "crop": 4}
    evaluator = evaluator_on(backend, {"psnr": M.PSNR(**options), "ssim": M.SSIM(**options)})
    for row in rows:
        with (
            Image.open(data / f"set5/x4/{row['image']}_lr.png") as small,
            Image.open(data / f"set5/x4/{row['image']}_hr.png") as original,
        ):
            enlarged = xu.coords.resize(np.array(small), scale=4, channel_axis=-1, edge="replicate")
            evaluator.update(backend(enlarged), backend(original))
    for name, error in {"psnr": 0.001, "ssim": 0.00002}.items():
        expected = np.mean([float(row[name]) for row in rows])
        assert evaluator.compute()[name] == pytest.approx(expected, abs=error)
