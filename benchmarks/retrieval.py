"""`ByQuery(MAP)` against pytrec_eval, with string ids: `python -m benchmarks.retrieval`.

Both get the same flat rows. pytrec_eval takes nested dicts, so it is timed twice: with the building
of those dicts from the rows, and with dicts that were built before. Our time always includes a new
`Evaluator`, its updates and its result.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytrec_eval

import xutils as xu
from benchmarks.harness import HEADER, Contender, Race
from xutils import metrics as M

ROWS, BATCH_SIZE, DOCUMENTS = 200_000, 1_000, 1_000_000
IDS = {"short": "d{}", "25-character": "clueweb12-0000tw-{:08d}", "non-ASCII": "文書-é{}"}

Rows = dict[str, Any]
Nested = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Workload:
    queries: int = 2_000
    is_even: bool = True
    is_shuffled: bool = False
    ids: str = "short"
    lists: tuple[str, ...] = ("query", "document")
    """The columns that are lists. The others are NumPy arrays."""
    ties: str = "trec_eval"

    def __str__(self) -> str:
        shape = f"x {ROWS // self.queries:,}" if self.is_even else "uneven queries"
        form = {0: "arrays", 2: "ids in lists", 4: "all in lists"}[len(self.lists)]
        order = ", shuffled" if self.is_shuffled else ""
        return f"{self.queries:,} {shape}{order}, {self.ids} ids, {form}, ties={self.ties}"

    def rows(self) -> Rows:
        rng = np.random.default_rng(0)
        shares = rng.lognormal(size=self.queries)
        uneven = 1 + rng.multinomial(ROWS - self.queries, shares / shares.sum())
        sizes = np.full(self.queries, ROWS // self.queries) if self.is_even else uneven
        numbers = {
            "query": np.repeat(np.arange(self.queries), sizes),
            "document": np.concatenate([rng.choice(DOCUMENTS, n, replace=False) for n in sizes]),
        }
        rows = {name: np.array([*map(IDS[self.ids].format, x)]) for name, x in numbers.items()}
        # No two scores tie, so that both rules for ties give pytrec_eval's number.
        rows["pred"] = rng.permutation(ROWS) / ROWS
        rows["target"] = (rng.random(ROWS) < 0.2 * rows["pred"]).astype(int)
        order = rng.permutation(ROWS) if self.is_shuffled else slice(None)
        return {n: x[order].tolist() if n in self.lists else x[order] for n, x in rows.items()}


WORKLOADS = [
    Workload(),
    Workload(ties="mean"),
    Workload(queries=200),
    Workload(is_even=False),
    Workload(is_shuffled=True),
    Workload(lists=()),
    Workload(lists=("query", "document", "pred", "target")),
    Workload(ids="25-character"),
    Workload(ids="25-character", lists=()),
    Workload(ids="non-ASCII"),
    Workload(ids="non-ASCII", lists=()),
]


def nested(rows: Rows) -> tuple[Nested, Nested]:
    """Return pytrec_eval's judgments and run."""
    judgments, run = defaultdict(dict), defaultdict(dict)
    columns = [rows[name] for name in ("query", "document", "pred", "target")]
    lists = [column if isinstance(column, list) else column.tolist() for column in columns]
    for query, document, score, relevance in zip(*lists, strict=True):
        judgments[query][document], run[query][document] = relevance, score
    return judgments, run


def trec_map(judgments: Nested, run: Nested) -> float:
    by_query = pytrec_eval.RelevanceEvaluator(judgments, {"map"}).evaluate(run)
    return statistics.fmean(own["map"] for own in by_query.values())


def ours(name: str, rows: Rows, ties: str, size: int) -> Contender:
    batches = [{n: x[i : i + size] for n, x in rows.items()} for i in range(0, ROWS, size)]

    def score() -> float:
        evaluator = xu.Evaluator({"map": M.ByQuery(M.MAP(ties=ties))})
        for batch in batches:
            evaluator.update(**batch)
        return evaluator.compute()["map"]

    return Contender(name, score, score)


def races(workload: Workload) -> Iterator[Race]:
    rows = workload.rows()
    dicts = nested(rows)
    sizes = {"at once": ROWS, f"{BATCH_SIZE:,} a batch": BATCH_SIZE}
    for peer, score in {
        "pytrec_eval, building its dicts": lambda: trec_map(*nested(rows)),
        "pytrec_eval, given its dicts": lambda: trec_map(*dicts),
    }.items():
        each = [ours(label, rows, workload.ties, size) for label, size in sizes.items()]
        yield Race(str(workload), Contender(peer, score, score), each, rtol=1e-12)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retrieval")
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(*HEADER, sep="\n")
    for workload in WORKLOADS:
        for race in races(workload):
            race.run(rounds)
            print(*race.rows(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
