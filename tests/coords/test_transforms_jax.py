import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.ndimage import map_coordinates
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

from tests.coords.inputs import noise, queries
from tests.coords.programs import energy, every_function
from tests.libraries import environment
from xutils.coords import make_coord, sample_at

SHARDED = """
import jax
from numpy.testing import assert_allclose
from tests.coords.inputs import noise, queries
from tests.coords.programs import every_function

jax.config.update("jax_num_cpu_devices", 2)
images = noise(2, 3, 8, 7)
for axis_type in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("batch",), (axis_type,))
    shard = lambda array: jax.device_put(array, jax.NamedSharding(mesh, jax.P("batch")))
    for coord, place in [(queries(9), jax.numpy.asarray), (queries(2, 9), shard)]:
        outputs = jax.jit(every_function)(shard(images), place(coord))
        for output, expected in zip(outputs, every_function(images, coord), strict=True):
            assert_allclose(output, expected, atol=2e-6)
"""


def test_a_batch_may_be_sharded_over_devices():
    command = [sys.executable, "-c", SHARDED]
    run = subprocess.run(
        command, env=environment(JAX_PLATFORMS="cpu"), capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_compiled_results_are_those_of_numpy():
    inputs = noise(2, 3, 8, 7), queries(2, 9)
    with jax.numpy_rank_promotion("raise"):
        outputs = jax.jit(every_function)(*inputs)
    for output, expected in zip(outputs, every_function(*inputs), strict=True):
        assert_allclose(output, expected, atol=2e-6, strict=True)


def test_compiled_gradients_agree_with_finite_differences():
    @jax.jit
    def loss(images, coord):
        return energy(every_function(images, coord))

    with jax.enable_x64():
        inputs = noise(2, 3, 8, 7, dtype=float), queries(2, 9, dtype=float)
        check_grads(loss, inputs, order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize(("padding", "outside"), [("border", "nearest"), ("zeros", "constant")])
def test_gradients_are_those_of_map_coordinates(padding, outside):
    def theirs(image, coord):
        position = (coord + 1) / 2 * jnp.array(image.shape[1:]) - 0.5
        return energy([map_coordinates(image[0], list(position.T), 1, outside)])

    def ours(image, coord):
        return energy([sample_at(image, coord, padding=padding)])

    inputs = noise(1, 5, 7), queries(60)
    gradients = [jax.jit(jax.grad(loss, (0, 1)))(*inputs) for loss in (ours, theirs)]
    for gradient, expected in zip(*gradients, strict=True):
        assert_allclose(gradient, expected, atol=1e-5)


def test_vmap_over_images_gives_each_back_exactly_when_compiled():
    def own_values(image):
        return sample_at(image, make_coord(image.shape[1:], flatten=False, like=image))

    images = noise(2, 3, 7, 3833)
    assert_array_equal(jax.jit(jax.vmap(own_values))(images), np.moveaxis(images, 1, -1))
