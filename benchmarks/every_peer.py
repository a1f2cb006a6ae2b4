"""Times each row of docs/from-torchmetrics.md: `python -m benchmarks.every_peer [name ...]`."""

import argparse
import statistics
import warnings

from benchmarks import harness
from benchmarks.harness import Contender, Race
from tests.metrics import peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="torchmetrics' classes; all by default")
    parser.add_argument("--wide", action="store_true", help="200 classes and 768 features")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    sizes = peers.WIDE if options.wide else peers.NARROW
    warnings.filterwarnings("ignore", module="torchmetrics")
    ratios = {}
    print(*harness.HEADER, sep="\n")
    for row in peers.listed():
        if not row.ours or row.name not in (options.names or [row.name]):
            continue
        case = peers.CASES[row.name]
        if options.wide and not case.takes(sizes):
            continue
        if case.lacks_torchvision:
            print(f"| {row.name} | not run: torchmetrics needs torchvision |")
            continue
        batches = min(case.batches, 20) if options.wide else case.batches
        theirs, ours = peers.contenders(row, batches, sizes)
        is_comparable = not (options.wide and row.name == "DaviesBouldinScore")  # see the page
        own = Contender("torch eager", ours, ours if is_comparable else None)
        race = Race(row.name, Contender("torchmetrics", theirs, theirs), [own], case.rtol)
        race.run(rounds=options.rounds)
        print(*race.rows(), flush=True)
        ratios[row.name] = race.ratio(own)
    slower = [f"{name} {ratio:.2f}" for name, ratio in ratios.items() if ratio < 1]
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    print(f"\nOf {len(ratios)} ratios the geometric mean is {mean:.2f}, the median {median:.2f}.")
    print(f"The lowest is {min(ratios.values()):.2f}. Below 1: {', '.join(slower) or 'none'}.")


if __name__ == "__main__":
    main()
