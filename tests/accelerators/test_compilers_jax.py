"""The estimates of the real TPU and H100 compilers. `nox -s accelerators` sets up each one."""

import functools
import os
import re
import socket

import jax
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.accelerators.programs_jax import update_of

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
