"""The tests that matter on a GPU, and then the benchmarks, within ten minutes."""

import argparse
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
TESTS = [
    "tests/accelerators",
    "tests/backend/test_kernels.py",
    "tests/engine/test_precision.py",
    "tests/evaluation/test_buffering.py",
    "tests/metrics/image/test_perceptual.py",
    "tests/metrics/test_table.py",
    "tests/training/test_timing.py",
]
TEST_SECONDS, ALL_SECONDS = 240, 570


def passes(module: list[str], seconds: float, **variables: str) -> bool:
    """Run a module from the checkout. If its time runs out, it is stopped with all it started."""
    path = [str(ROOT), str(ROOT / "backends"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(path), **variables}
    command = [sys.executable, "-u", "-m", *module]
    with subprocess.Popen(command, cwd=ROOT, env=variables, start_new_session=True) as process:
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"\n{module[0]} did not finish in {seconds:.0f} s", flush=True)
            return False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.on_gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    device, started = ["--device", parser.parse_args().device], time.monotonic()
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") else []
    chosen = ["-q", "--tb=short", "-m", "(torch or jax) and not slow", *TESTS]
    tested = passes(["pytest", *chosen, *workers, *device], TEST_SECONDS, OMP_NUM_THREADS="1")
    left = ALL_SECONDS - (time.monotonic() - started)
    measured = passes(["benchmarks", "--rounds", "3", *device], left)
    sys.exit(0 if tested and measured else 1)


if __name__ == "__main__":
    main()
