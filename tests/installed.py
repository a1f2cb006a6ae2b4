"""The main job, for an installed xutils that has at most one extra: `installed.py [EXTRA]`."""

import json
import re
import subprocess
import sys
import tempfile
from importlib.metadata import metadata
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import xutils as xu
from xutils import metrics as M

extras = set(sys.argv[1:])
absent = {"torch", "jax"} - extras
assert "site-packages" in xu.__file__
assert not any(map(find_spec, absent))
assert files("xutils").joinpath("py.typed").is_file()
assert metadata("xutils-ml")["Version"] == xu.__version__
assert not re.findall(r"\]\((?!#|\w+:).*", metadata("xutils-ml").json["description"])  # dead links

if "torch" in extras:
    import torch

    model = torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.LayerNorm(3))
elif "jax" in extras:
    from flax import nnx

    model = nnx.Sequential(nnx.Dropout(0.9, rngs=nnx.Rngs(0)), nnx.LayerNorm(3, rngs=nnx.Rngs(0)))
else:
    model = np.tanh

batches = [(np.eye(3), np.array([0, 1, 2])), (np.eye(3)[:1], np.array([2]))]
report = xu.evaluate(model, batches, {"accuracy": M.Accuracy()}, jit=True)
assert report == {"accuracy": 0.75}

with tempfile.TemporaryDirectory() as folder:
    xu.serialization.save(f"{folder}/report.safetensors", dict(report))
    assert xu.serialization.load(f"{folder}/report.safetensors") == report

# The wheel has the authors' weights for each channel, and their licences.
calibration = Path(M.__file__).parent / "image/calibration"
assert "lpips_vgg" in xu.serialization.load(calibration / "weights.safetensors")
assert len([*calibration.glob("LICENSE-*")]) == 2

forgotten = {name: lambda name=name: M.Mean().init(name) for name in absent}
forgotten["plot"] = lambda: xu.plot.confusion_matrix(np.eye(2))
for extra, use in forgotten.items():
    try:
        use()
    except ModuleNotFoundError as error:
        message = str(error)
    else:
        message = ""
    assert f"'{extra}' extra" in message, extra

for name, value in (("pred.pgm", 0), ("target.pgm", 51)):
    Path(name).write_bytes(b"P5 1 1 255\n" + bytes([value]))
for command in ([Path(sys.executable).with_name("xutils")], [sys.executable, "-m", "xutils"]):
    arguments = ["score", "pred.pgm", "target.pgm", "--metric", "psnr", "--json"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    if "cli" in extras:
        assert np.isclose(json.loads(done.stdout)["psnr"], 20 * np.log10(5))
    else:
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and "'cli' extra" in line

if "cli" in extras:
    Path("t.csv").write_text("p,t\na,a\nb,a\n")
    flags = ["--pred-column", "p", "--target-column", "t", "-m", "accuracy", "--json"]
    assert json.loads(subprocess.check_output([*command, "score", "t.csv", *flags])) == {
        "accuracy": 0.5
    }

print(report)
