"""Peak memory and time of large jobs on a CPU: `python -m benchmarks.memory`.

It reads Linux's record of the peak resident size.
"""

import argparse
import ctypes
import gc
import itertools
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import xutils as xu
from benchmarks.workloads import WORKLOADS, make
from xutils import metrics as M
from xutils.backend import Arrays, backend_for

MODES = {"torch eager": ("torch", False), "torch compiled": ("torch", True), "JAX": ("jax", True)}
Job = tuple[list[Any], Callable[[], Any]]


def updates(ops: Arrays, jit: bool, metrics: Any, inputs: list[Any], times: int = 1) -> Job:
    evaluator, inputs = xu.Evaluator(metrics, jit=jit), list(map(ops.asarray, inputs))

    def run(times: int = times) -> None:
        for _ in range(times):
            evaluator.update(*inputs)
        evaluator.compute()
        evaluator.reset()

    run(1)  # compiling is not the job
    return inputs, run


def ssim_of_32_full_hd_frames(ops: Arrays, jit: bool) -> Job:
    frames = np.random.default_rng(0).random((2, 32, 3, 1080, 1920), np.float32)
    return updates(ops, jit, {"ssim": M.SSIM(data_range=1.0)}, list(frames))


def lpips_of(count: int, ops: Arrays, jit: bool) -> Job:
    images = np.random.default_rng(0).integers(0, 256, (2, count, 3, 512, 512), np.uint8)
    return updates(ops, jit, {"lpips": M.LPIPS("vgg")}, list(images))


def lpips_of_1_image_of_512_pixels_a_side(ops: Arrays, jit: bool) -> Job:
    return lpips_of(1, ops, jit)


def lpips_of_8_such_images(ops: Arrays, jit: bool) -> Job:
    return lpips_of(8, ops, jit)


def a_million_updates(ops: Arrays, jit: bool) -> Job:
    workload = make("small_top_k")
    return updates(ops, jit, workload.metrics, [workload.pred, workload.target], times=1_000_000)


def frechet_updates_of_2048_features(ops: Arrays, jit: bool) -> Job:
    inputs = [*map(ops.asarray, np.random.default_rng(0).random((2, 256, 2048), np.float32))]
    evaluator = xu.Evaluator({"frechet": M.FrechetDistance(2048)}, jit=jit)

    def run(times: int = 10) -> None:
        for _ in range(times):
            evaluator.update(*inputs)
        ops.wait()

    run(2)
    return inputs, run


def saving_512_mb(ops: Arrays, jit: bool) -> Job:
    weights = [ops.asarray(np.full((2048, 1024), i, np.float32)) for i in range(64)]

    def run() -> None:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            xu.serialization.save(Path(folder, "weights.safetensors"), weights)

    return weights, run


JOBS = {
    job.__name__: job
    for job in (
        ssim_of_32_full_hd_frames,
        lpips_of_1_image_of_512_pixels_a_side,
        lpips_of_8_such_images,
        a_million_updates,
        frechet_updates_of_2048_features,
        saving_512_mb,
    )
}


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def measure(name: str, mode: str, scale: int) -> str:
    ops, jit = backend_for(MODES[mode][0]).ops, MODES[mode][1]
    if name in JOBS:
        inputs, run = JOBS[name](ops, jit)
    else:
        workload = make(name, scale=scale)
        name = workload.title
        inputs, run = updates(ops, jit, workload.metrics, [workload.pred, workload.target])
    ops.wait([*inputs, ops.asarray(0.0)])  # JAX lets go of the set-up's arrays at its next call
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse, unseen, what the set-up freed
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    start = time.perf_counter()
    run()
    seconds, peak = time.perf_counter() - start, max(megabytes("VmHWM") - before, 0)
    size = sum(array.nbytes for array in inputs) / 2**20
    return f"| {name.replace('_', ' ')} | {mode} | {size:.0f} | {peak:.0f} | {seconds:.3g} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join([*JOBS, *WORKLOADS])}")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--scales", nargs="+", type=int, default=[1], help="of a workload's batch")
    options = parser.parse_args()
    print("| job | xutils | inputs, MB | peak beyond them, MB | seconds |\n|---|---|--:|--:|--:|")
    for case in itertools.product(options.jobs or JOBS, options.modes, options.scales):
        print(measure(*case), flush=True)


if __name__ == "__main__":
    main()
