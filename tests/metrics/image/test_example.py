"""A real network's features. It downloads 88 MB, once."""

import re

import pytest

from tests.metrics.text.test_examples import output_of

pytestmark = [pytest.mark.slow, pytest.mark.torch]


def test_worse_images_lie_further_from_the_real_ones():
    output = output_of("generative.py", "--batches=3", "--size=98")
    for distances in (re.findall(rf"{name} (-?[\d.]+)", output) for name in ("Fréchet", "kernel")):
        other_crops, blurred, noise = map(float, distances)
        assert other_crops < blurred < noise
