"""The estimates of the real TPU and H100 compilers. `nox -s accelerators` sets up each one."""

import functools
import os
import re
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.accelerators.programs_jax import HAND_OVERS, specs_of, update_of
from xutils import metrics as M
from xutils._engine import compensated_sum
from xutils_jax.kernels import KERNELS

TARGET = os.environ.get("XUTILS_TEST_COMPILER")
H100 = {  # SXM5
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("block", "core")},
    **{f"block_dim_limit_{axis}": 2 ** (31 if axis == "x" else 16) - 1 for axis in "xyz"},
    "cuda_compute_capability": "{major: 9}",
}

pytestmark = pytest.mark.skipif(TARGET is None, reason="run by nox -s accelerators")
for_tpu = pytest.mark.skipif(TARGET != "tpu", reason="only the TPU's compiler estimates cycles")
for_h100 = pytest.mark.skipif(TARGET != "h100", reason="it reads the H100's program")


@functools.cache
def one_device():
    # libtpu would ask a cloud's metadata server.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under unshare -rn"
    if TARGET == "tpu":
        topology = topologies.get_topology_desc("v5e:2x2", "tpu")
    else:
        figures = " ".join(f"{name}: {value}" for name, value in H100.items())
        config = (
            f'platform_name: "CUDA" dnn_version_info {{major: 9}} gpu_device_info {{{figures}}}'
        )
        topology = topologies.get_topology_desc("", "cuda", topology="1x1x1", target_config=config)
    return NamedSharding(Mesh(topology.devices[:1], "device"), PartitionSpec())


@functools.cache
def compiled(name):
    update, arguments = update_of(name, one_device())
    return update.lower(*arguments).compile()


def megacycles(executable):
    found = re.findall(r'"estimated_cycles":\s*"?(\d+)', executable.as_text())
    assert found
    return sum(map(int, found)) / 1e6


@pytest.mark.parametrize(
    ("name", "mib"), [("top-1", 64), ("top-5", 64), ("perplexity", 64), ("MSE", 1), ("PSNR", 1)]
)
def test_no_temporary_is_near_the_size_of_the_inputs(name, mib):
    temporaries = compiled(name).memory_analysis().temp_size_in_bytes / 2**20
    print(f"{name}: {temporaries:.2f} MiB")
    assert temporaries <= mib


@pytest.mark.parametrize("name", ["SSIM", "SNR", "confusion"])
def test_no_loop_sort_or_convolution_is_compiled(name):
    text, memory = compiled(name).as_text(), compiled(name).memory_analysis()
    print(f"{name}: {memory.temp_size_in_bytes / 2**20:.2f} MiB")
    assert " fusion(" in text
    assert re.findall(r" (while|sort|convolution)\(", text) == []


@for_tpu
@pytest.mark.parametrize(("name", "budget"), [("SSIM", 12), ("MSE", 0.7)])
def test_the_cycles_are_within_budget(name, budget):
    assert megacycles(compiled(name)) <= budget


@for_tpu
def test_top_1_costs_little_more_than_argmax():
    logits = update_of("top-1", one_device())[1][1]
    bare = jax.jit(lambda scores: scores.argmax(-1)).lower(logits).compile()
    assert megacycles(compiled("top-1")) <= 1.2 * megacycles(bare)


# Formulas that rely on a rounding, which a compiler may remove.


def spec(shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=one_device())


def program(function, *arguments):
    return jax.jit(function).lower(*specs_of(arguments, one_device())).compile()


def operands_of(operation, dtype, text):
    """For each such operation in the compiled text, the names of its operands."""
    found = re.findall(rf"= {dtype}\[[^ ]* {operation}\(([^)]*)\)", text)
    return [operands.split(", ") for operands in found]


@for_h100
@pytest.mark.parametrize("way", HAND_OVERS)
def test_a_language_models_logits_are_not_copied(way):
    suite = M.Collection({"accuracy": M.Accuracy((1, 5)), "perplexity": M.Perplexity()})

    def step(state, hidden, table, labels):
        return suite.update(state, *HAND_OVERS[way](hidden @ table.T, labels))

    arrays = spec((8, 1024, 64), jnp.bfloat16), spec((32_000, 64), jnp.bfloat16)
    memory = program(step, suite.init("jax"), *arrays, spec((8, 1024), jnp.int32)).memory_analysis()
    assert memory.temp_size_in_bytes <= 1.05 * (8 * 1024 * 32_000 * 2)


@for_h100
def test_the_pairs_of_sources_are_not_written_out():
    metric, clips = M.PermutationInvariant(), [spec((16, 4, 64_000))] * 2
    memory = program(metric.update, metric.init("jax"), *clips).memory_analysis()
    assert memory.temp_size_in_bytes < 16 * 4 * 64_000 * 4


@for_h100
@pytest.mark.parametrize("rows", [256, 2**17], ids=["small", "huge"])
def test_each_use_of_the_logits_reads_them_rounded(rows):
    metric = M.Accuracy((1, 5))

    def step(state, hidden, scale, labels):
        return metric.update(state, hidden * scale, labels)

    arrays = spec((rows, 1000), jnp.bfloat16), spec((rows, 1000), jnp.bfloat16)
    text = program(step, metric.init("jax"), *arrays, spec((rows,), jnp.int32)).as_text()
    fusions = [part for part in text.split("\n\n") if re.search(r"multiply\(.*/mul\"", part)]
    assert fusions
    for fusion in fusions:  # which either stores the product, or takes its bits
        assert re.search(r"ROOT \S+ = bf16|= u16\S+ xor\(", fusion), fusion


@for_h100  # a TPU has no float64
def test_a_covariance_keeps_what_float32_lacks():
    metric = M.FrechetDistance(16)
    text = program(metric.update, metric.init("jax"), spec((32, 16))).as_text()
    ((products, rounded),) = operands_of("subtract", "f64", text)
    assert products != rounded
    assert re.search(rf"{rounded} = f64\S+ convert\(", text)


SUMS = {
    "add": lambda pairs: compensated_sum.add(KERNELS, pairs, pairs[:, ::-1]),
    "add a count": lambda pairs: compensated_sum.add(
        KERNELS, pairs, compensated_sum.widen(KERNELS, jnp.full(512, 999))
    ),
    "add to a constant": lambda pairs: compensated_sum.add(
        KERNELS, np.float32([1e6, 0]), pairs[:, 0]
    ),
    "total": lambda pairs: compensated_sum.total(KERNELS, pairs, 2),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_compensated_sum_keeps_its_subtractions(name):
    subtractions = operands_of("subtract", "f32", program(SUMS[name], spec((2, 512))).as_text())
    assert len(subtractions) >= 5  # of six: subtracting a constant becomes an addition
    assert all(first != second for first, second in subtractions)


def test_an_integer_is_split_before_it_is_rounded():
    text = program(
        functools.partial(compensated_sum.split, KERNELS), spec((8,), jnp.int32)
    ).as_text()
    assert operands_of("subtract", "s32", text)
    assert not operands_of("subtract", "f32", text)


def test_a_sum_by_segment_rounds_each_digit():
    def total(values, index):
        return compensated_sum.segment_total(KERNELS, values, index, 4)

    text = program(total, spec((4096,)), spec((4096,), jnp.int32)).as_text()
    assert len(operands_of("round-nearest-even", "f32", text)) >= 3
    assert operands_of("scatter", "s32", text)


@for_h100
def test_ties_are_those_of_float32_for_trec_eval():
    metric = M.MAP(ties="trec_eval")
    with jax.enable_x64(True):
        arguments = metric.init("jax"), spec((4, 8), jnp.float64), spec((4, 8), jnp.int32)
        assert re.search(r"= \(f32\[4,8\].* sort\(", program(metric.update, *arguments).as_text())


def test_half_precision_images_are_quantised_in_float32():
    images = [spec((2, 3, 8, 8), jnp.bfloat16)] * 2
    text = program(functools.partial(M.psnr, data_range=1.0, quantize=True), *images).as_text()
    assert len(operands_of("floor", "f32", text)) == 2
    assert not operands_of("multiply", "bf16", text)
