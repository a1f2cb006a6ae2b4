"""Pairing files, and what `xutils score` makes of their scores."""

import os
import shlex
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import xutils as xu
from tests.cli.command import (
    noisy_pair,
    printed,
    refusal,
    rows_of,
    run,
    save,
    save_pair,
    scikit_image,
    scores,
)
from tests.libraries import environment
from xutils import metrics as M

PSNR = ("pred", "target", "-m", "psnr")
COMMAND = [sys.executable, "-m", "xutils", "score", *PSNR]


def mean_psnr(pairs):
    return pytest.approx(np.mean([scikit_image(*pair)["psnr"] for pair in pairs]), rel=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        [("a.png", "a.BMP"), ("b.PNG", "b.tif")],
        [("x/a.png", "x/a.png"), ("y/a.png", "y/a.png")],
        [("a.1.png", "a.1.bmp"), ("a.2.png", "a.2.bmp")],
        [("Baby.png", "baby.png"), ("cafe\u0301.png", "caf\xe9.png")],
        [("a.png", "a.png"), ("A.png", "A.png"), ("B.png", "b.png")],
    ],
    ids=["extensions", "subfolders", "dots", "case and accents", "told apart by case"],
)
def test_files_pair_by_their_path_without_the_extension(names):
    pairs = [noisy_pair(seed, noise=0.02 * (seed + 1)) for seed in range(len(names))]
    for (own, true), (pred, target) in zip(names, pairs, strict=True):
        save(f"pred/{own}", pred)
        save(f"target/{true}", target)
    assert scores(*PSNR)["psnr"] == mean_psnr(pairs)


@pytest.mark.parametrize(
    "pred,target,flags",
    [
        ("{}x4.png", "{}.png", "--pred-suffix x4"),
        ("{}_x4_SR.png", "{}.bmp", "--pred-suffix _x4_SR"),
        ("{}.png", "{}-gt.png", "--target-suffix -gt"),
        ("{}_gen.png", "{}_gt.png", "--pred-suffix _gen --target-suffix _gt"),
        ("{}/out.png", "{}/truth.png", "--pred-suffix out --target-suffix truth"),
        ("{} (1).png", "{}.png", "--pred-suffix ' (1)'"),
    ],
)
@pytest.mark.parametrize("stems", [["0001"], ["0001", "0011", "baby"]])
def test_the_suffixes_that_the_error_proposes_pair_the_files(stems, pred, target, flags):
    pairs = [noisy_pair(seed, noise=0.02 * (seed + 1)) for seed in range(len(stems))]
    for stem, pair in zip(stems, pairs, strict=True):
        save(f"pred/{pred.format(stem)}", pair[0])
        save(f"target/{target.format(stem)}", pair[1])
    assert refusal("score", *PSNR).endswith(f"pair them with {flags}")
    assert scores(*PSNR, *shlex.split(flags))["psnr"] == mean_psnr(pairs)


@pytest.mark.parametrize("suffix", ["x4", "X4", "x4.png"])
@pytest.mark.parametrize("other", ["{}x4.png", "{}.png"])
def test_the_pred_suffix_is_dropped_from_each_system_that_has_it(suffix, other):
    old, new = ([noisy_pair(seed, noise=noise) for seed in range(3)] for noise in (0.05, 0.02))
    for number in range(3):
        save(f"pred/{number}x4.png", old[number][0])
        save(f"new/{other.format(number)}", new[number][0])
        save(f"target/{number}.png", old[number][1])
    found = scores(*PSNR, "--compare", "new", "--pred-suffix", suffix, "--csv", "each.csv")
    assert (found["psnr/a"], found["psnr/b"]) == (mean_psnr(old), mean_psnr(new))
    assert rows_of("each.csv")[0]["file"] == "0x4.png"


def test_a_suffix_drops_no_file():
    for name in ("pred/1x4.png", "target/1.png", "target/2.png"):
        save(name, noisy_pair(0)[0])
    assert refusal("score", *PSNR, "--pred-suffix", "x2").endswith("with --pred-suffix x4")
    assert "target/2.png has no partner" in refusal("score", *PSNR, "--pred-suffix", "x4")
    save("pred/1.png", noisy_pair(0)[0])
    assert "would have the same partner" in refusal("score", *PSNR, "--pred-suffix", "x4")


@pytest.mark.parametrize("pred,target", [("cat", "dog"), ("img1", "img2"), ("10", "1")])
def test_no_suffix_is_proposed_for_other_files(pred, target):
    save(f"pred/{pred}.png", noisy_pair(0)[0])
    save(f"target/{target}.png", noisy_pair(0)[1])
    assert "partners have the same path" in refusal("score", *PSNR)


def test_hidden_files_are_skipped_and_links_are_followed():
    save_pair("a.png", noisy_pair(0))
    for name in ("._a.png", ".ipynb_checkpoints/a.png", "__MACOSX/._a.png"):
        save(f"pred/{name}", noisy_pair(1)[0])
    Path("target/Thumbs.db").touch()
    save_pair("linked/b.png", noisy_pair(2))
    Path("target/linked").rename("elsewhere")
    Path("target/linked").symlink_to("../elsewhere")
    assert scores(*PSNR)["psnr"] == mean_psnr([noisy_pair(0), noisy_pair(2)])


def test_files_of_another_type_are_named():
    save_pair("a.png", noisy_pair(0))
    Path("pred/log.txt").touch()
    result = run("score", *PSNR)
    assert result.stderr == "Warning: left out 1 file of another type in pred: log.txt\n"
    assert result.stdout.split() == [
        "psnr",
        f"{mean_psnr([noisy_pair(0)]).expected:.6g}",
        "1",
        "file",
    ]


FAULTS = {
    "pred/c.png has no partner in target": lambda: shutil.copy("pred/a.png", "pred/c.png"),
    "target/b.png has no partner in pred": lambda: Path("pred/b.png").unlink(),
    "pred/new\\nline.png has no partner": lambda: shutil.copy("pred/a.png", "pred/new\nline.png"),
    "pred/a.jpg and pred/a.png would have the same": lambda: Path("pred/a.jpg").touch(),
    "target: No such file": lambda: shutil.rmtree("target"),
    "pred has no file that ends in .png": lambda: [p.unlink() for p in Path("pred").iterdir()],
    "pred is a file beside a folder": lambda: [shutil.rmtree("pred"), Path("pred").touch()],
    "cannot read pred/b.png: No such file": lambda: [
        Path("pred/b.png").unlink(),
        Path("pred/b.png").symlink_to("gone"),
    ],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_of_the_folders_is_one_line_and_keeps_an_older_csv(cause):
    for name in ("a.png", "b.png"):
        save_pair(name, noisy_pair(0))
    Path("each.csv").write_text("older")
    FAULTS[cause]()
    assert cause in refusal("score", *PSNR, "--csv", "each.csv")
    assert Path("each.csv").read_text() == "older"


@pytest.mark.parametrize(
    "arguments,cause",
    [
        (["-m", "psrn"], "unknown metric 'psrn'; did you mean 'psnr'?"),
        (["-m", "psnr(crop=4"], "cannot read 'psnr(crop=4'"),
        (["-m", "psnr(border=4)"], "Error: psnr has no option 'border'"),
        (["-m", "psnr(quantize=no)"], "quantize must be True or False"),
        (["-m", "psnr,ssim"], "give -m once per metric"),
        (["--csv", "pred/a.png/each.csv"], "cannot write pred/a.png/each.csv"),
        (["--csv", "-"], "name a file"),
        (["-m", "psnr(crop=-1)"], "crop must be a whole number"),
        (["-m", "psnr(crop=a)"], "crop must be a whole number"),
        (["-m", "psnr(channel_axis=-1)"], "channel_axis is -3 for these files"),
        (["-m", "psnr(spatial_dims=3)"], "spatial_dims is 2 for these files"),
        (["-m", "wer"], "psnr scores images, and wer tables and text"),
        (["-m", "grad_norm"], "grad_norm scores only arrays in Python"),
        (["target"], "psnr takes one TARGET, got 2"),
    ],
)
def test_a_bad_request_is_one_line(arguments, cause):
    save_pair("a.png", noisy_pair(0))
    assert cause in refusal("score", *PSNR, *arguments)


def test_names_stay_text_in_the_csv():
    names = ["-1.png", "001.png", "=1+1.png", "@a.png", 'a,"b"\r\n.png', "\u4e2d\u6587.png"]
    for name in [*names, os.fsdecode(b"\xff.png")]:
        save_pair(name, noisy_pair(0))
    scores(*PSNR, "--csv", "new/each.csv")
    expected = [f"'{name}" if name[0] in "-=@" else name for name in names]
    assert [row["file"] for row in rows_of("new/each.csv")] == [*expected, "\\udcff.png"]


def test_intervals_and_comparisons_are_the_librarys():
    old, new = (xu.Evaluator({"psnr": M.Bootstrap(M.PSNR(channel_axis=-1))}) for _ in range(2))
    for seed in range(12):
        pred, target = noisy_pair(seed, noise=0.02 + seed / 100)
        better = noisy_pair(seed, noise=0.019 + seed / 100)[0]
        save_pair(f"{seed:02}.png", (pred, target))
        save(f"new/{seed:02}.bmp", better)
        old.update(pred[None], target[None])
        new.update(better[None], target[None])
    assert scores(*PSNR, "--interval") == pytest.approx(old.compute(), rel=1e-5)
    found = scores(*PSNR, "--compare", "new", "--csv", "each.csv")
    assert found == pytest.approx(xu.compare(old, new), rel=1e-5)
    assert np.mean([float(row["psnr/b"]) for row in rows_of("each.csv")]) == pytest.approx(
        found["psnr/b"]
    )
    table = printed("score", *PSNR, "--compare", "new").splitlines()
    assert table[:2] == str(xu.compare(old, new)).splitlines()[:2]
    assert table[2:] == [
        "",
        "12 files",
        "Two-sided paired permutation test over the test set.",
        "a: pred",
        "b: new",
    ]


def test_an_error_keeps_to_its_bounds_and_is_no_proportion():
    for seed, noise in enumerate([0.001, 0.002, 0.3]):
        save_pair(f"{seed}.png", noisy_pair(seed, noise=noise))
    assert scores("pred", "target", "-m", "mae", "--interval")["mae/low"] == 0
    assert scores("target", "target", "-m", "mae", "--interval")["mae/high"] is None


def test_one_file_has_no_interval():
    save_pair("a.png", noisy_pair(0))
    assert "one file gives no interval" in run("score", *PSNR, "--interval").stderr


def test_memory_does_not_grow_with_the_files(monkeypatch):
    monkeypatch.setattr("xutils.cli._media.threads._THREADS", 2)
    pair = noisy_pair(0, (200, 200, 3))
    for number in range(100):
        save_pair(f"{number}.bmp", pair)
    scores("pred/0.bmp", "target/0.bmp", "-m", "psnr")  # which imports all
    tracemalloc.start()
    try:
        scores(*PSNR, "--csv", "each.csv")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * pair[0].nbytes * 2 / 3


def test_a_process_shows_progress_on_a_terminal_and_imports_no_framework():
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    for name in ("a.png", "b.png"):
        save_pair(name, noisy_pair(0))
    options = {"stdout": subprocess.PIPE, "text": True, "check": True}
    piped = subprocess.run(
        COMMAND, stderr=subprocess.PIPE, env=environment(PYTHONPROFILEIMPORTTIME="1"), **options
    )
    imported = {line.rpartition("|")[2].strip() for line in piped.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "jax"} and "0/2" not in piped.stderr

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    shown = subprocess.run(COMMAND, stderr=terminal, env=environment(), **options)
    assert b"0/2" in os.read(screen, 1000) and shown.stdout == piped.stdout
    os.close(screen), os.close(terminal)
