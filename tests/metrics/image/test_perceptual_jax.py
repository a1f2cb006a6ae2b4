"""The networks in JAX's programs."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xutils as xu
from tests.libraries import compiled_steps, environment, forget_compiled_steps
from tests.metrics.image import networks
from xutils import metrics as M
from xutils_jax import compiler

ALEX = networks.weights_file("alex")
PRED, TARGET = np.random.default_rng(0).random((2, 2, 3, 35, 42), np.float32)
METRIC = M.LPIPS("alex", weights=ALEX, data_range=1)
SMALL_PROGRAM = 200_000  # characters; AlexNet's weights would take a hundred times as many


def loss(weights, pred, target):
    return M.lpips(pred, target, "alex", weights=weights, data_range=1).sum()


@pytest.mark.parametrize("way", ["update", "source function", "evaluate"])
def test_the_weights_are_arguments_of_a_step(way, monkeypatch):
    programs = []

    def recording(function):
        def step(*arguments):
            programs.append((jax.jit(function).lower(*arguments).as_text(), arguments))
            return jax.jit(function)(*arguments)

        return step

    monkeypatch.setattr(compiler, "_jit", recording)
    forget_compiled_steps()
    pred, target = jnp.asarray(PRED), jnp.asarray(TARGET)
    if way == "evaluate":
        report = xu.evaluate(
            lambda one, x: one * x, [(pred, target)], {"m": METRIC}, variables=jnp.ones(())
        )
    else:
        evaluator = xu.Evaluator({"m": METRIC if way == "update" else METRIC.on(pred=jnp.abs)})
        evaluator.update(pred, target)
        report = evaluator.compute()
    forget_compiled_steps()
    ((text, arguments),) = programs
    assert len(text) < SMALL_PROGRAM
    assert (11, 11, 3, 64) in [leaf.shape for leaf in jax.tree.leaves(arguments)]
    assert report["m"] == pytest.approx(networks.lpips(PRED, TARGET, "alex").mean(), rel=1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_loss_takes_its_weights_as_arguments_and_convolves_at_full_precision(platform):
    weights = M.perceptual_weights("alex", ALEX, like="jax")
    traced = jax.jit(jax.value_and_grad(loss, 1)).trace(weights, PRED.astype(jnp.bfloat16), TARGET)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert len(text) < SMALL_PROGRAM
    convolutions = re.findall(r"stablehlo\.convolution.*", text)
    assert len(convolutions) == 3 * 5
    assert all(line.count("HIGHEST") == 2 and "bf16" not in line for line in convolutions)


def test_a_batch_takes_little_more_memory_than_an_image():
    weights = M.perceptual_weights("vgg", networks.weights_file("vgg"), like="jax")

    def temporaries(count):
        images = jax.ShapeDtypeStruct((count, 3, 512, 512), jnp.uint8)
        score = jax.jit(lambda weights, *x: M.lpips(*x, "vgg", weights=weights, crop=4))
        return score.lower(weights, images, images).compile().memory_analysis().temp_size_in_bytes

    assert temporaries(32) < 1.2 * temporaries(1)


def test_images_of_many_sizes_compile_once():
    rng, evaluator = np.random.default_rng(0), xu.Evaluator({"m": M.PerSample(METRIC)})
    sizes = rng.integers(31, 36, (5, 2, 2))
    forget_compiled_steps()
    with compiled_steps() as steps:
        for own in sizes:
            evaluator.update(jnp.asarray(PRED), jnp.asarray(TARGET), sizes=jnp.asarray(own))
        last = evaluator.compute()["m"][-1]
    assert len(steps) == 1
    alone = [x[1:, :, : sizes[-1, 1, 0], : sizes[-1, 1, 1]] for x in (PRED, TARGET)]
    assert last == pytest.approx(networks.lpips(*alone, "alex")[0], rel=1e-5)


ON_A_MESH = """
import sys, jax, numpy as np
from xutils import metrics as M

images = np.random.default_rng(0).random((2, 8, 3, 400, 400), np.float32)
images[0] *= np.arange(1, 9)[:, None, None, None] / 8
score = lambda *pair: M.lpips(*pair, "alex", weights=sys.argv[1], data_range=1)
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    rows = jax.NamedSharding(jax.make_mesh((4,), ("data",), (kind,)), jax.P("data"))
    pair = jax.device_put([*images], rows)
    compiled = jax.jit(score).lower(*pair).compile()
    np.testing.assert_allclose(compiled(*pair), score(*images), rtol=1e-5)
    print([word for word in ("all-gather", "all-to-all", "while") if word in compiled.as_text()])
"""


@pytest.mark.slow
def test_each_device_scores_its_own_images_in_turn():
    variables = environment(JAX_NUM_CPU_DEVICES="4")
    output = subprocess.check_output(
        [sys.executable, "-c", ON_A_MESH, ALEX], env=variables, text=True
    )
    assert output.splitlines() == ["['while']"] * 2
