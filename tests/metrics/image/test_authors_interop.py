"""Values and gradients against the authors' packages, which `nox -s torchvision` installs."""

from functools import partial

import jax
import numpy as np
import pytest
import skimage.data
import torch

from tests.metrics.image.networks import weights_file
from xutils import metrics as M
from xutils.metrics.image._backbone_weights import _downloaded

authors = pytest.importorskip("tests.metrics.image.authors")

PHOTOS = np.stack(
    [skimage.data.astronaut()[60:135, 180:270], skimage.data.coffee()[90:165, 200:290]]
)
TARGET = np.float32(np.moveaxis(PHOTOS, -1, 1) / 255)
NOISY = np.float32(TARGET + np.random.default_rng(0).normal(0, 0.1, TARGET.shape))


def in_torch(function, images):
    tensors = [torch.tensor(x, requires_grad=True) for x in images]
    scores = function(*tensors)
    return [x.detach().numpy() for x in (scores, *torch.autograd.grad(scores.sum(), tensors))]


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 3), ("float64", 3), ("float64", 1)])
@pytest.mark.parametrize("name", ["vgg", "alex", "dists"])
def test_values_and_gradients_equal_the_authors(name, dtype, channels):
    """In float32, rounding flips a few ReLUs and maxima, in the authors' packages too.

    That moves the gradients of the pixels under them, so only float64 can hold every pixel.
    """
    net, path = ("alex", weights_file("alex")) if name == "alex" else ("vgg", _downloaded())
    weights = [x.astype(dtype) for x in M.perceptual_weights(net, path, like="numpy")]
    ours = M.dists if name == "dists" else partial(M.lpips, net=name)
    ours = partial(ours, weights=weights, data_range=1)
    images = [x[:, :channels].astype(dtype) for x in (NOISY, TARGET)]
    expected = in_torch(authors.score(name, path, getattr(torch, dtype)), images)
    with jax.enable_x64(dtype == "float64"):
        scores, backward = jax.vjp(ours, *map(jax.numpy.asarray, images))
        of_jax = list(map(np.asarray, [scores, *backward(np.ones(2, dtype))]))
    np.testing.assert_allclose(ours(*images), expected[0], atol=1e-5)
    for found in (in_torch(ours, images), of_jax):
        np.testing.assert_allclose(found[0], expected[0], atol=1e-5)
        for gradient, theirs in zip(found[1:], expected[1:], strict=True):
            errors = np.abs(gradient - theirs) / np.abs(theirs).max()
            assert errors.max() < 1e-4 if dtype == "float64" else np.median(errors) < 1e-5
