"""`xutils metrics` and `xutils inspect`."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.cli.command import printed, refusal
from tests.libraries import ROOT
from xutils import metrics as M
from xutils.serialization import Checkpointer, save


def cells(*arguments):
    return [re.split(" {2,}", line.strip()) for line in printed(*arguments).splitlines() if line]


def test_every_metric_is_listed_with_the_options_that_the_files_leave_open():
    rows = {row[0]: row[1:] for row in cells("metrics")}
    assert set(M.registered()) <= set(rows)
    assert rows["psnr"] == ["data_range=None, luma=False, crop=0, quantize=False"]
    assert rows["stoi"] == ["extended=False"]
    assert "crop: The number of pixels to drop" in printed("metrics", "psnr")
    assert "did you mean 'psnr'" in refusal("metrics", "PSNR")


def test_the_help_of_score_describes_every_format():
    options, _, reference = printed("score", "--help").partition("\nFile formats:\n")
    formats = re.search(r"--format \[(\S+)\]", options)[1].split("|")
    described = ", ".join(re.findall(r"\n\n  ([a-z]+(?:, [a-z]+)?)(?::| \()", reference))
    assert set(formats) <= set(described.split(", "))


def test_a_tree_shows_its_arrays_values_and_ties():
    weight = np.ones((2, 3), np.float32)
    tree = {"layers": [{"w": weight}], "head": weight, "betas": (0.9, 0.99), "a\nb": "\x1b[2J"}
    save("tree.safetensors", tree)
    assert cells("inspect", "tree.safetensors") == [
        ["tree.safetensors"],
        ["format version", "1"],
        ["layers.0.w", "float32", "(2, 3)"],
        ["betas", "(0.9, 0.99)"],
        ["a\\nb", "'\\x1b[2J'"],
        ["head", "the same as layers.0.w"],
        ["1 array with 6 values"],
    ]


def test_a_run_shows_its_steps_and_the_last_one():
    checkpoints = Checkpointer("run")
    for step in (1, 2):
        checkpoints.save(step, {"w": np.ones(step)}, metrics={"loss": 1 / step})
    rows = cells("inspect", "run")
    assert rows[:2] == [["step 1", "loss 1"], ["step 2", "loss 0.5"]]
    assert rows[2:] == cells("inspect", "run/step-00000002")
    assert ["w", "float64", "(2,)"] in rows


def test_another_tools_arrays_are_not_read():
    Path("model").mkdir()
    save_file({"w": np.zeros((4000, 4000), np.int8)}, "model/model.safetensors", {"format": "pt"})
    assert ["format", "pt"] in cells("inspect", "model/model.safetensors")
    tracemalloc.start()
    try:
        rows, peak = cells("inspect", "model"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows[1:] == [["w", "int8", "(4000, 4000)"], ["1 array with 16,000,000 values"]]
    assert peak < 1_000_000


def test_every_stored_fixture_is_shown():
    paths = list((ROOT / "tests/serialization/fixtures").iterdir())
    assert paths and all(re.search(r"arrays? with", cells("inspect", x)[-1][0]) for x in paths)
    model = cells("inspect", ROOT / "tests/serialization/fixtures/model.safetensors")
    assert model[2][0] == "class" and model[3][0].startswith("init.")


@pytest.mark.torch
def test_a_file_of_torch():
    import torch

    torch.save({"state_dict": torch.nn.Linear(3, 2).half().state_dict()}, "model.pth")
    assert cells("inspect", "--trust-pickle", "model.pth")[1] == [
        "state_dict.weight",
        "float16",
        "(2, 3)",
    ]
    Path("model.pth").rename("last.ckpt")
    assert cells("inspect", "--trust-pickle", ".")[1][0] == "state_dict.weight"


@pytest.mark.jax
def test_a_file_of_flax():
    from flax.serialization import to_bytes

    Path("model.msgpack").write_bytes(to_bytes({"dense": {"kernel": np.ones((3, 2), "f")}}))
    assert cells("inspect", "model.msgpack")[1] == ["dense.kernel", "float32", "(3, 2)"]


def test_what_is_no_checkpoint_is_named():
    save("cut", {"w": np.ones(100)})
    Path("cut").write_bytes(Path("cut").read_bytes()[:-1])
    Path("notes").write_text("no weights")
    Path("empty").mkdir()
    causes = {"cut": "truncated", "notes": "no known kind", "empty": "has no", "gone": "No such"}
    for name, cause in causes.items():
        assert re.search(f"{name}: .*{cause}", refusal("inspect", name))
