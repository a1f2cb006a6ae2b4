"""Print the table of ratios: `python -m benchmarks [--device cuda] [workload ...]`."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version

from benchmarks import harness
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument(
        "--frameworks", nargs="+", choices=["torch", "jax"], default=["torch", "jax"]
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--scale", type=int, default=1, help="multiplies each batch")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}: choose from {', '.join(WORKLOADS)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs the GPU too

    versions = ", ".join(f"{name} {version(name)}" for name in ["numpy", *options.frameworks])
    machine = f"{options.device}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"{machine}, {versions}\n")
    print(*harness.HEADER, sep="\n")
    for name in options.workloads or WORKLOADS:
        for framework in options.frameworks:
            peers = importlib.import_module(f"benchmarks.against_{framework}")
            race = peers.race(name, WORKLOADS[name](options.scale), options.device)
            print(*harness.run(race, options.rounds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
