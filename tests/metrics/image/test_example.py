"""The examples that run real networks. They download 640 MB, once."""

import re

import pytest

from tests.metrics.text.test_examples import output_of


@pytest.mark.slow
@pytest.mark.torch
def test_worse_images_lie_further_from_the_real_ones():
    output = output_of("generative.py", "--batches=3", "--size=98")
    for distances in (re.findall(rf"{name} (-?[\d.]+)", output) for name in ("Fréchet", "kernel")):
        other_crops, blurred, noise = map(float, distances)
        assert other_crops < blurred < noise


@pytest.mark.slow
@pytest.mark.once
def test_the_table_of_restorations_has_intervals_and_marks():
    header, _, nearest, bicubic, lanczos = output_of("restoration.py", "--side=64").splitlines()[:5]
    assert re.findall(r"\w+ [↑↓]", header) == ["PSNR ↑", "SSIM ↑", "LPIPS ↓"]
    assert [row.count("[") for row in (nearest, bicubic, lanczos)] == [3, 3, 3]
    psnr = [row.split("|")[2] for row in (nearest, bicubic, lanczos)]
    assert [("**" in cell, "†" in cell) for cell in psnr] == [(0, 1), (0, 0), (1, 1)]
