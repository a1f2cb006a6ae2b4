"""Past a limit, and when memory runs out, the command gives one line that names the file."""

import json
import math
import os
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tifffile

from tests.cli.command import capped_refusal, noisy_pair, on_linux, refusal, save, save_pair, scores
from tests.cli.test_audio import claim_length, clips, write
from tests.cli.test_images import png
from tests.cli.test_tiff import retag

MASKS = ("found.json", "truth.json", "-m", "mask_ap")
SQUARE = [0, 0, 0, 9, 9, 9, 9, 0]


def tiff_that_claims(shape=(16, 16), options=None, **tags):
    tifffile.imwrite("a.tif", np.zeros(shape, "u1"), metadata=None, **options or {})
    if "ImageLength" in tags:
        tags["RowsPerStrip"] = tags["ImageLength"]
    retag("a.tif", **tags)


def jpeg_that_claims(side, **options):
    save("a.jpg", noisy_pair(0)[0], **options)
    content = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(content.replace(b"\0\x18\0\x20", struct.pack(">HH", side, side), 1))


IMAGES = [
    ("a.png", "250,000,000", lambda: Path("a.png").write_bytes(png(16_000, 16_000, 8, 2, []))),
    ("a.pgm", "250,000,000", lambda: Path("a.pgm").write_bytes(b"P5 99999 99999 255\n")),
    ("a.jpg", "250,000,000", lambda: jpeg_that_claims(60_000)),
    ("a.tif", "250,000,000", lambda: tiff_that_claims(ImageWidth=16_000, ImageLength=16_000)),
    (
        "a.tif",
        "250,000,000",
        lambda: tiff_that_claims(options={"tile": (16, 16)}, TileWidth=2**15, TileLength=2**15),
    ),
    (
        "a.tif",
        "1,000,000,000 values",
        lambda: tiff_that_claims(
            (2, 2, 300), {"planarconfig": "contig"}, ImageWidth=2000, ImageLength=2000
        ),
    ),
]


@pytest.mark.parametrize("name,limit,write_header", IMAGES)
def test_an_image_past_the_limit_is_refused_from_its_header(name, limit, write_header):
    write_header()
    line = refusal("score", name, name, "-m", "psnr")
    assert f"cannot read {name}" in line and f"the limit is {limit}" in line


def test_a_photo_of_200_million_pixels_is_within_the_limit():
    Path("a.png").write_bytes(png(16_320, 12_240, 1, 0, [bytes(9)]))
    assert "truncated" in refusal("score", "a.png", "a.png", "-m", "psnr")


def test_audio_past_the_limit_is_refused_from_its_header():
    write("a.flac", clips(0, (9000, 2))[0])
    claim_length("a.flac", 6 * 10**10)
    line = refusal("score", "a.flac", "a.flac", "-m", "snr")
    assert "a.flac: its header claims 120,000,000,000" in line and "limit is 1,000,000,000" in line


def test_audio_of_unknown_length_is_read_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr("xutils.cli._media.audio._MAX_SAMPLES", 1000)
    write("a.flac", clips(0, 10**6)[0])
    claim_length("a.flac", 0)
    assert "a.flac: it has at least 262,144" in refusal("score", "a.flac", "a.flac", "-m", "snr")


def write_coco(segmentation, height=20, width=30):
    record = {"image_id": 7, "category_id": 1, "segmentation": segmentation}
    images = [{"id": 7, "height": height, "width": width}]
    truth = {"images": images, "categories": [{"id": 1}], "annotations": [record]}
    Path("truth.json").write_text(json.dumps(truth))
    Path("found.json").write_text(json.dumps([{**record, "score": 1}]))


SEGMENTATIONS = [
    ("coordinate nan", [[*SQUARE, math.nan, 1]], {}),
    ("coordinate None", [[*SQUARE, None, 1]], {}),
    ("coordinate -inf", [SQUARE, [*SQUARE, 1, -math.inf]], {}),
    ("coordinate 200000000.0, and the limit is 1,000,000", [[*SQUARE, 2e8, 1]], {}),
    ("too large", [[*SQUARE, 10**400, 1]], {}),
    ("flat list", [[[1, 2]] * 6], {}),
    ("vertices, and the limit is 100,000", [SQUARE * 25_001], {}),
    ("pixels long, and the limit is 1,000,000", [[0, 0, 900_000, 5] * 1000], {}),
    ("limit is 500,000,000", [SQUARE, SQUARE], {"height": 70_000, "width": 70_000}),
    ("positive whole numbers", [SQUARE], {"height": -1}),
    ("positive whole numbers", [SQUARE], {"width": None}),
    ("limit is 500,000,000", {"size": [2**16, 2**16], "counts": [0, 2**32]}, {}),
    ("positive whole numbers", {"size": [math.inf, 30], "counts": "0"}, {}),
    ("do not add up", {"size": [20, 30], "counts": [0, 2**40]}, {}),
    ("do not add up", {"size": [20, 30], "counts": [-1, 601]}, {}),
    ("do not add up", {"size": [20, 30], "counts": "0oooo1"}, {}),
]


@pytest.mark.parametrize("cause,segmentation,size", SEGMENTATIONS)
def test_a_segmentation_past_the_limits_names_its_image(cause, segmentation, size):
    write_coco(segmentation, **size)
    line = refusal("score", *MASKS)
    assert "truth.json" in line and "image 7" in line and cause in line


def test_a_polygon_may_reach_outside_a_large_image():
    write_coco([[-50, -50, -50, 20_050, 20_050, 9], SQUARE], 20_000, 20_000)
    assert scores(*MASKS)["mask_ap/ap"] == pytest.approx(1)


def test_json_past_the_limit_is_refused_unread():
    write_coco([SQUARE])
    os.truncate("found.json", 4 * 2**30 + 1)
    assert "found.json is larger than the limit of 4 GiB" in refusal("score", *MASKS)


def long_wav():
    """An hour of silence, which takes no room on the disk."""
    size = 3600 * 48_000 * 4
    soundfile.write("a.wav", np.zeros((1, 2)), 48_000)
    header = Path("a.wav").read_bytes()[:40]
    Path("a.wav").write_bytes(header + struct.pack("<I", size))
    os.truncate("a.wav", 44 + size)


def large_png(bits):
    rows = [b"\1" * (13_000 * 3 * bits // 8)] * 13_000
    Path("a.png").write_bytes(png(13_000, 13_000, bits, 2, rows))


def large_tiff():
    tifffile.imwrite("a.tif", shape=(15_000, 15_000, 3), dtype="f4", photometric="rgb")


def large_json():
    write_coco([SQUARE])
    os.truncate("found.json", 3 * 2**30)


TOO_LARGE = {
    "png": ("a.png", "psnr", lambda: large_png(8)),
    "16-bit png": ("a.png", "ssim", lambda: large_png(16)),
    "jpeg": ("a.jpg", "psnr", lambda: jpeg_that_claims(15_000, progressive=True)),
    "tiff": ("a.tif", "mae", large_tiff),
    "wav": ("a.wav", "snr", long_wav),
    "json": ("found.json", "mask_ap", large_json),
    "polygons": ("truth.json", "mask_ap", lambda: write_coco([SQUARE] * 2, 22_000, 22_000)),
}


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("kind", TOO_LARGE)
def test_a_file_within_the_limits_is_named_when_memory_runs_out(kind):
    name, metric, write_file = TOO_LARGE[kind]
    write_file()
    arguments = MASKS if metric == "mask_ap" else (name, name, "-m", metric)
    limits = f"ulimit -v {1_500_000 if kind == 'polygons' else 2_500_000}"
    assert f"out of memory at {name}" in capped_refusal(*arguments, limits=limits)


@on_linux
def test_a_thread_that_cannot_start_is_one_line():
    save_pair("a.png", noisy_pair(0))
    limits = "ulimit -v 2500000 && ulimit -s 3000000"  # each thread's stack has that size
    line = capped_refusal("pred", "target", "-m", "psnr", limits=limits)
    assert "out of memory or of threads at pred/a.png" in line


def test_large_files_are_scored_one_at_a_time(monkeypatch):
    monkeypatch.setattr("xutils.cli._media.threads._THREADS", 8)
    monkeypatch.setattr("xutils.cli._media.memory._MAX_VALUES_HELD", 10**6)
    pred, target = clips(0, 10**6)
    for number in range(8):
        write(f"pred/{number}.wav", pred)
        write(f"target/{number}.wav", target)
    peaks = []
    for folders in [("pred/0.wav", "target/0.wav")] * 2 + [("pred", "target")]:
        tracemalloc.start()
        try:
            scores(*folders, "-m", "snr")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]
