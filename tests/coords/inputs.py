"""Seeded inputs."""

import numpy as np


def noise(*shape, dtype=np.float32):
    """Values from 0 to 1, or over all of uint8."""
    values = np.random.default_rng(shape).random(shape)
    return (values * 256 if dtype == np.uint8 else values).astype(dtype)


def queries(*shape, reach=1.4, dtype=np.float32):
    """(*shape, 2) coordinates, by default with some outside the image."""
    return (2 * noise(*shape, 2, dtype=dtype) - 1) * reach
