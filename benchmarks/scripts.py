"""Print the ratios for the calls of ordinary training scripts: `python -m benchmarks.scripts`."""

import argparse
import importlib

from benchmarks import harness

SCORES = [(64, 10), (33, 7), (128, 37)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scripts", description=__doc__)
    parser.add_argument(
        "--frameworks", nargs="+", choices=["torch", "jax"], default=["torch", "jax"]
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--neighbours", action="store_true", help="other shapes too")
    options = parser.parse_args()
    print(*harness.HEADER, sep="\n")
    for framework in options.frameworks:
        for make, shapes in importlib.import_module(f"benchmarks.scripts_{framework}").races(
            SCORES
        ):
            for shape in shapes if options.neighbours else shapes[:1]:
                race = make(shape)
                race.workload += f", {' x '.join(f'{size:,}' for size in shape)}"
                race.run(options.rounds)
                print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
