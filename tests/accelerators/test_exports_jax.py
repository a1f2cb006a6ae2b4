"""The programs that JAX hands to an accelerator's compiler, which needs no plugin."""

import re

import jax
import pytest

from tests.accelerators.programs_jax import UPDATES, update_of
from xutils import metrics as M


def program(name, platform):
    update, arguments = update_of(name)
    return jax.export.export(update, platforms=[platform])(*arguments).mlir_module()


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("name", UPDATES)
def test_an_accelerator_gets_the_whole_batch_and_no_convolution(name, platform):
    hidden_branch = r"optimization_barrier \S+ : tensor<i1>"  # by which a CPU's forms stop fusion
    found = re.findall(rf"stablehlo\.(while|{hidden_branch}|convolution)", program(name, platform))
    assert found == []


@pytest.mark.parametrize("name", ["SSIM", "perplexity", "confusion"])
def test_a_cpu_gets_its_blocks(name):
    assert "stablehlo.while" in program(name, "cpu")


@pytest.mark.parametrize("name", ["top-5", "perplexity"])
def test_a_tpu_is_spared_the_gather(name):
    assert "stablehlo.gather" in program(name, "cuda")
    assert "stablehlo.gather" not in program(name, "tpu")


def test_top_1_reads_the_logits_once_as_argmax_does():
    assert len(re.findall(r"stablehlo\.reduce\(.*x128256x", program("top-1", "tpu"))) == 1


@pytest.mark.parametrize("name", ["MSE", "PSNR"])
def test_a_tpu_gets_channels_last_images_in_their_own_shape(name):
    reshape = r"stablehlo\.reshape.*\(tensor<16x512x512x3x"
    assert re.search(reshape, program(name, "cpu"))
    assert not re.search(reshape, program(name, "tpu"))


def test_only_a_tpu_fits_sdrs_filter_without_float64():
    clips = jax.ShapeDtypeStruct((4, 1000), "float32")
    for platform in ("cpu", "cuda", "tpu"):
        text = jax.export.export(jax.jit(M.sdr), platforms=[platform])(clips, clips).mlir_module()
        assert ("xf64>" in text) == (platform != "tpu")
