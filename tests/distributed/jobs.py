"""Real processes that run test programs, and report each program's result or exception.

Starting a framework costs seconds, so a job runs many programs, and many tests read its outcome.
"""

import dataclasses
import gc
import importlib
import os
import pickle
import subprocess
import sys
import time
import traceback
import warnings
from pathlib import Path

from tests.distributed import loopback
from tests.libraries import ROOT, Library, environment, share_an_mlir_context
from xutils import distributed

CONFINED = [sys.executable, "-m", "tests.distributed.loopback"]
LIMIT = 500  # seconds, for a whole job


@dataclasses.dataclass(frozen=True)
class Process:
    """The context that a test program receives."""

    lib: Library
    rank: int
    size: int
    folder: Path


@dataclasses.dataclass(frozen=True)
class Raised:
    kinds: list[str]
    message: str
    trace: str

    def matches(self, kind, *phrases):
        return kind.__name__ in self.kinds and all(phrase in self.message for phrase in phrases)


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        return Raised(kinds, str(error), traceback.format_exc())


@dataclasses.dataclass(frozen=True)
class Job:
    backend: str
    size: int
    folder: Path
    codes: list[int]

    def __getitem__(self, program):
        """What `program` returned on each process."""
        return [self.result(program, rank) for rank in range(self.size)]

    def result(self, program, rank):
        path = self.folder / f"{program.__name__}-{rank}.pickle"
        assert path.exists(), self.log(rank)
        result = pickle.loads(path.read_bytes())
        assert not isinstance(result, Raised), result.trace
        return result

    def log(self, rank):
        return (self.folder / f"{rank}.log").read_text()


def job_environment(backend, port, **variables):
    return environment(
        **loopback.variables(backend, port),
        JAX_PLATFORMS="cpu",
        JAX_DISABLE_MOST_OPTIMIZATIONS="1",
        JAX_NUM_CPU_DEVICES="2",
        CUDA_VISIBLE_DEVICES="",
        OMP_NUM_THREADS="1",
        **variables,
    )


def run(backend, size, programs, folder, timeout=120):
    """Run `programs` in order on `size` processes, which wait `timeout` seconds for each other."""
    folder.mkdir(parents=True)
    names = [f"{program.__module__}:{program.__name__}" for program in programs]
    command = [*CONFINED, __name__, str(folder), str(timeout), *names]
    port, processes, deadline = loopback.free_port(), [], time.monotonic() + LIMIT
    try:
        for rank in range(size):
            place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size)}
            with (folder / f"{rank}.log").open("w") as log:
                env = job_environment(backend, port, **place)
                processes.append(
                    subprocess.Popen(command, env=env, cwd=ROOT, stdout=log, stderr=log)
                )
        codes = [process.wait(deadline - time.monotonic()) for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return Job(backend, size, folder, codes)


def _work(folder, timeout, *names):
    backend = os.environ["TEST_BACKEND"]
    parts = [name.split(":") for name in names]
    programs = [getattr(importlib.import_module(module), name) for module, name in parts]
    gc.set_threshold(100_000)  # as in conftest.py
    if backend == "jax":
        share_an_mlir_context()
    distributed.init(backend, timeout=float(timeout))
    process = Process(Library(backend), distributed.rank(), distributed.world_size(), Path(folder))
    warnings.simplefilter("error")
    # As in pyproject.toml: Orbax itself uses a name that JAX 0.12 deprecates.
    warnings.filterwarnings("ignore", "jax.sharding.SingleDeviceSharding", module="orbax")
    warnings.filterwarnings("ignore", "np.append converted", module="seqeval")
    warnings.filterwarnings("ignore", "TypedStorage is", module="torch.distributed")  # in 2.7
    for program in programs:
        result = pickle.dumps(attempt(program, process))
        (process.folder / f"{program.__name__}-{process.rank}.pickle").write_bytes(result)


if __name__ == "__main__":
    # Import this module by its real name, so that its pickled classes can be found.
    importlib.import_module("tests.distributed.jobs")._work(*sys.argv[1:])
