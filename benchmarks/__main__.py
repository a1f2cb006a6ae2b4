"""Print the table of ratios: `python -m benchmarks [--device cuda] [workload ...]`."""

import argparse
import importlib
import os
import platform
import statistics
from importlib.metadata import version

from benchmarks import harness, workloads
from benchmarks.workloads import WORKLOADS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument(
        "--frameworks", nargs="+", choices=["torch", "jax"], default=["torch", "jax"]
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--scale", type=int, default=1, help="multiplies each batch")
    parser.add_argument("--neighbours", action="store_true", help="other shapes and layouts too")
    parser.add_argument("--plain", action="store_true", help="as if no peer were installed")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}: choose from {', '.join(WORKLOADS)}")
    return options


def ratios_of(name: str, framework: str, options: argparse.Namespace) -> list[list[float]]:
    """Print the rows of a workload, and give each of our contenders' ratio at each shape."""
    peers, by_shape = importlib.import_module(f"benchmarks.against_{framework}"), []
    for neighbour in range(len(WORKLOADS[name][1]) if options.neighbours else 1):
        workload = workloads.make(name, scale=options.scale, neighbour=neighbour)
        race = peers.race(name, workload, options.device, options.plain)
        race.run(options.rounds)
        print(*race.rows(), sep="\n", flush=True)
        by_shape.append([race.ratio(ours) for ours in race.others])
    return [list(ratios) for ratios in zip(*by_shape, strict=True)]


def main() -> None:
    options = parse_options()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs the GPU too
    versions = ", ".join(f"{name} {version(name)}" for name in ["numpy", *options.frameworks])
    machine = f"{options.device}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"{machine}, {versions}\n", *harness.HEADER, sep="\n")
    rows = [
        ratios
        for name in options.workloads or WORKLOADS
        for framework in options.frameworks
        for ratios in ratios_of(name, framework, options)
    ]
    print(f"\nThe geometric mean is {statistics.geometric_mean(row[0] for row in rows):.2f}.")
    if options.neighbours:
        print(f"At each one's worst shape it is {statistics.geometric_mean(map(min, rows)):.2f}.")


if __name__ == "__main__":
    main()
