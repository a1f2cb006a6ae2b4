"""Where the networks' weights come from, and how a state is tied to them."""

import hashlib
import os
import pickle
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import xutils as xu
from tests.libraries import environment
from tests.metrics.image.networks import random_weights, weights_file
from xutils import metrics as M
from xutils._engine import describe
from xutils.metrics.image import _backbone_weights

ALEX = weights_file("alex")
PRED, TARGET = np.random.default_rng(0).integers(0, 256, (2, 2, 3, 32, 32), np.uint8)


def fed(weights, wrap=lambda metric: metric):
    evaluator = xu.Evaluator({"m": wrap(M.LPIPS("alex", weights=weights))})
    evaluator.update(PRED, TARGET)
    return evaluator


def test_the_same_weights_in_another_file_or_a_folder_are_the_same_metric(tmp_path):
    weights = load_file(ALEX)
    save_file(weights | {"classifier.1.bias": np.ones(4)}, tmp_path / "model.safetensors")
    np.savez(tmp_path / "features.npz", **{name[9:]: np.float64(x) for name, x in weights.items()})
    xu.serialization.save(tmp_path / "run", {"state_dict": {"module": weights}, "epoch": 3})
    for source in (tmp_path, tmp_path / "features.npz", tmp_path / "run"):
        assert M.LPIPS("alex", weights=source) == M.LPIPS("alex", weights=ALEX)
        fed(source).load_state_dict(fed(ALEX).state_dict())


@pytest.mark.torch
@pytest.mark.parametrize("is_zip", [True, False])
def test_torchvisions_file_is_read_where_torch_can_do_so_safely(tmp_path, is_zip):
    import torch

    tensors = {name: torch.nn.Parameter(torch.tensor(x)) for name, x in load_file(ALEX).items()}
    torch.save(tensors, tmp_path / "alex.pth", _use_new_zipfile_serialization=is_zip)
    if torch.__version__ >= "2.10":
        assert M.LPIPS("alex", weights=tmp_path / "alex.pth") == M.LPIPS("alex", weights=ALEX)
    else:
        with pytest.raises(ValueError, match="safetensors"):
            M.LPIPS("alex", weights=tmp_path / "alex.pth")


@pytest.mark.parametrize("wrap", [lambda metric: metric, M.Interval, M.Bootstrap])
def test_a_state_does_not_go_on_under_other_weights(wrap):
    other = weights_file("alex", 1)
    with pytest.raises(ValueError, match="<weights "):
        fed(other, wrap).load_state_dict(fed(ALEX, wrap).state_dict())
    first, second = (wrap(M.LPIPS("alex", weights=file)) for file in (ALEX, other))
    with pytest.raises(ValueError, match="another metric's"):
        second.merge(second.init(), first.init())


def test_a_file_that_is_overwritten_is_read_again(tmp_path):
    path = shutil.copy(ALEX, tmp_path / "alex.safetensors")
    before, metric = M.lpips(PRED, TARGET, "alex", weights=path), M.LPIPS("alex", weights=path)
    shutil.copy(weights_file("alex", 1), path)
    os.utime(path, (0, 0))
    assert not np.allclose(M.lpips(PRED, TARGET, "alex", weights=path), before)
    assert metric.compute(metric.update(metric.init(), PRED, TARGET)) == pytest.approx(
        before.mean()
    )


def test_a_pickle_opens_without_its_file_and_goes_on_only_with_it(tmp_path, monkeypatch):
    path = shutil.copy(ALEX, tmp_path / "alex.safetensors")
    stored, expected = pickle.dumps(fed(path)), fed(path).compute()
    assert len(stored) < 10_000
    monkeypatch.setattr(_backbone_weights, "_READ", {})  # as in a new process
    path.unlink()
    evaluator = pickle.loads(stored)
    assert evaluator.compute() == expected
    with pytest.raises(ValueError, match="No such file"):
        evaluator.update(PRED, TARGET)
    shutil.copy(weights_file("alex", 1), path)
    with pytest.raises(ValueError, match="does not have the weights"):
        evaluator.update(PRED, TARGET)
    shutil.copy(ALEX, path)
    os.utime(path, (0, 0))
    evaluator.update(PRED, TARGET)
    assert (evaluator.compute().samples, evaluator.compute()) == (4, expected)


def changed(name, value):
    return lambda path: save_file(load_file(ALEX) | {name: np.float32(value)}, path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(Path(ALEX).read_bytes()[:-9]), "truncated"),
        (lambda path: path.write_text("<html>Sign in</html>"), "no known kind"),
        (lambda path: path.write_text("version https://git-lfs.github.com"), "Git LFS"),
        (lambda path: shutil.copy(weights_file("vgg"), path), "not of net='alex'"),
        (changed("features.10.weight", np.zeros((256, 256, 3, 3))), "10.weight is all zeros"),
        (changed("lin0.model.1.weight", [1]), "LPIPS's channels"),
        (changed("features.0.bias", [np.nan] * 64), "not finite"),
    ],
)
def test_a_bad_file_is_refused_at_once_with_the_cure(tmp_path, write, message):
    write(tmp_path / "alex.safetensors")
    with pytest.raises(ValueError, match=f"{message}.*torchvision's alexnet"):
        M.LPIPS("alex", weights=tmp_path / "alex.safetensors")


def test_alexnet_needs_a_path():
    for weights in (None, random_weights("alex"), "https://127.0.0.1/alexnet.pth"):
        with pytest.raises(ValueError, match="path of torchvision's alexnet"):
            M.LPIPS("alex", weights=weights)


def test_loaded_weights_serve_only_their_own_net():
    weights = M.perceptual_weights("alex", ALEX, like="numpy")
    expected = M.lpips(PRED, TARGET, "alex", weights=ALEX)
    np.testing.assert_equal(M.lpips(PRED, TARGET, "alex", weights=weights), expected)
    with pytest.raises(ValueError, match="perceptual_weights"):
        M.dists(PRED, TARGET, weights=weights)
    with pytest.raises(ValueError, match="perceptual_weights"):
        M.lpips(PRED, TARGET, "alex", weights=weights[:-1])
    with pytest.raises(ValueError, match="not float32"):
        M.lpips(PRED, TARGET, "alex", weights=[np.float16(x) for x in weights])


def test_with_no_network_the_error_names_the_file_to_bring(tmp_path):
    code = (
        "import time; time.sleep = lambda _: None\n"  # the hub's client retries for 23 seconds
        "import numpy as np; from xutils import metrics as M\n"
        "metric, images = M.LPIPS('vgg'), np.ones((1, 3, 16, 16), 'uint8'); print('made')\n"
        "metric.update(metric.init(), images, images)"
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        variables = environment(HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path), NO_PROXY="*")
        run = subprocess.run(
            [sys.executable, "-c", code], env=variables, capture_output=True, text=True
        )
    assert run.stdout == "made\n"
    assert "cannot download VGG16" in (last := run.stderr.splitlines()[-1])
    assert "timm/vgg16.tv_in1k" in last
    assert "weights=" in last


def test_what_a_state_says_of_the_published_weights_stays_as_it_is():
    assert describe(M.LPIPS("vgg")) == "LPIPS(net='vgg')"
    assert "weights_1ef09489b43274f5" in M.DISTS().init()


@pytest.mark.slow
def test_the_hubs_file_serves_as_the_default_does_unless_a_bit_of_it_is_wrong(tmp_path, caplog):
    path = _backbone_weights._downloaded()
    with Path(path).open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest().startswith("57b026918159a6bf")
    evaluator = xu.Evaluator({"m": M.DISTS(weights=path)})
    evaluator.load_state_dict(xu.Evaluator({"m": M.DISTS()}).state_dict())
    assert "calibrated" not in caplog.text
    weights = {name: x for name, x in load_file(path).items() if name.startswith("features")}
    weights["features.17.weight"].view(np.uint32)[9, 9, 1, 1] ^= 1 << 25
    save_file(weights, tmp_path / "damaged.safetensors")
    with pytest.raises(ValueError, match=r"features\.17\.weight is damaged"):
        M.DISTS(weights=tmp_path / "damaged.safetensors")
    M.DISTS(weights=shutil.copy(weights_file("vgg"), tmp_path))
    assert "calibrated" in caplog.text
