"""Times each row of docs/from-torchmetrics.md: `python -m benchmarks.every_peer [name ...]`."""

import statistics
import sys
import warnings

from benchmarks import harness
from benchmarks.harness import Contender, Race
from tests.metrics.statistics import peers


def main() -> None:
    warnings.filterwarnings("ignore", module="torchmetrics")
    ratios = {}
    print(*harness.HEADER, sep="\n")
    for row in peers.listed():
        if not row.ours or row.name not in (sys.argv[1:] or [row.name]):
            continue
        case = peers.CASES[row.name]
        if case.lacks_torchvision:
            print(f"| {row.name} | not run: torchmetrics needs torchvision |")
            continue
        theirs, ours = peers.contenders(row, case.batches)
        own = Contender("torch eager", ours, ours)
        race = Race(row.name, Contender("torchmetrics", theirs, theirs), [own], case.rtol)
        race.run(rounds=7)
        print(*race.rows(), flush=True)
        ratios[row.name] = race.ratio(own)
    slower = [f"{name} {ratio:.2f}" for name, ratio in ratios.items() if ratio < 1]
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    print(f"\nOf {len(ratios)} ratios the geometric mean is {mean:.2f}, the median {median:.2f}.")
    print(f"The lowest is {min(ratios.values()):.2f}. Below 1: {', '.join(slower) or 'none'}.")


if __name__ == "__main__":
    main()
