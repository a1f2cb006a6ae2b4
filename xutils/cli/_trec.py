"""TREC run files and relevance judgements (qrels), scored as by `trec_eval -c`."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from xutils._engine import parameters_of, registered
from xutils._util import pluralize, warn_caller
from xutils.cli._job import SUFFIX_FLAGS, TABLE_FLAGS, Batch, Inputs, Job
from xutils.cli._tables import Scratch

_CELLS_PER_BATCH = 2**18
_BEIR_HEADER = "query-id\tcorpus-id\tscore"
_RUN = ("query", "Q0", "document", "rank", "score", "tag")
_JUDGEMENTS = ("query", "0", "document", "relevance")


class TrecJob(Job):
    medium = "TREC runs"
    unit = "query"
    metric_names = tuple(name for name, cls in registered().items() if "ties" in parameters_of(cls))
    unused_flags = (*(flag for flag in TABLE_FLAGS if flag != "formats"), *SUFFIX_FLAGS)

    def prepare(self) -> None:
        self.metrics = {
            key: self.create(spec, ties="trec_eval") for key, spec in self.specs.items()
        }
        self._scratch = scratch = Scratch(self.resources)
        runs = [self._read(path, _RUN, "score") for path in self.systems]
        judged = self._read(self.targets[0], _JUDGEMENTS, "relevance")
        self._queries = scratch.array(f"SELECT DISTINCT query FROM {judged} ORDER BY 1").tolist()
        self.size = len(self._queries)
        pairs = zip(self.systems, runs, strict=True)
        self._candidates = [self._joined(path, run, judged) for path, run in pairs]

    def batches(self) -> Generator[Batch, None, None]:
        query = "SELECT count(*) FROM {} GROUP BY query ORDER BY query"
        sizes = np.array([self._scratch.array(query.format(table)) for table in self._candidates])
        starts = np.cumsum(sizes, axis=1) - sizes
        step = max(1, _CELLS_PER_BATCH // int(sizes.max()))
        for first in range(0, len(self._queries), step):
            part = slice(first, first + step)
            inputs = map(self._padded, self._candidates, starts[:, first], sizes[:, part])
            names = self._queries[part]
            yield Batch(names, [padded | {"unit": names} for padded in inputs])

    def _read(self, path: Path, fields: tuple[str, ...], value: str) -> str:
        """Load a file into a table with the columns query, document and value. Return its name."""
        scratch = self._scratch
        lines = scratch.lines(path)
        if fields == _JUDGEMENTS and scratch.first(f"SELECT text FROM {lines}") == (_BEIR_HEADER,):
            lines, fields = f"(FROM {lines} WHERE line > 1)", ("query", "document", "relevance")
        cells = f"""(SELECT line, text, string_split_regex(trim(text, ' \t'), '[ \t]+') AS cells
            FROM {lines} WHERE trim(text, ' \t') <> '')"""
        number = f"TRY_CAST(cells[{fields.index(value) + 1}] AS DOUBLE)"
        is_bad = f"len(cells) <> {len(fields)} OR coalesce(isnan({number}), true)"
        with scratch.reading(path, "text"):
            table = scratch.table(
                f"""SELECT line, cells[1] AS query, {number} AS value,
                cells[{fields.index("document") + 1}] AS document,
                CASE WHEN {is_bad} THEN text END AS bad FROM {cells}"""
            )
        if bad := scratch.first(f"SELECT line, bad FROM {table} WHERE bad IS NOT NULL"):
            raise ValueError(
                f"{path}, line {bad[0]}: {bad[1]!r:.60} is not {' '.join(fields)!r}. Give TREC's "
                "run first and then its judgements, or for a table, name its columns"
            )
        if not scratch.first(f"FROM {table}"):
            raise ValueError(f"{path} is empty")
        if twice := scratch.first(
            f"""SELECT max(line), query, document FROM {table}
            GROUP BY query, document HAVING count(*) > 1 ORDER BY 1"""
        ):
            line, query, document = twice
            raise ValueError(
                f"{path}, line {line}: query {query!r} has {document!r} twice. Keep one"
            )
        return table

    def _joined(self, path: Path, run: str, judged: str) -> str:
        """Join a run with the judgements. Documents are sorted by id, which is what breaks ties."""
        scratch, is_judged = self._scratch, f"query IN (SELECT query FROM {judged})"
        ((answered, unjudged),) = scratch.rows(
            f"""SELECT count(*) FILTER ({is_judged}), count(*) FILTER (NOT {is_judged})
            FROM (SELECT DISTINCT query FROM {run})"""
        )
        if not answered:
            raise ValueError(
                f"{path} answers no query of {self.targets[0]}, such as {self._queries[0]!r}: use "
                "the same ids in both"
            )
        if missing := len(self._queries) - answered:
            warn_caller(
                f"{path} does not answer {pluralize(missing, 'judged query')}: each scores 0"
            )
        if unjudged:
            warn_caller(f"left out {pluralize(unjudged, 'query')} of {path} without judgements")
        return scratch.table(
            f"""SELECT query, coalesce(run.value, '-inf') AS pred,
                greatest(coalesce(judged.value, 0), 0) AS target
            FROM (FROM {run} WHERE {is_judged}) run
            FULL JOIN {judged} judged USING (query, document) ORDER BY query, document"""
        )

    def _padded(self, table: str, start: int, sizes: np.ndarray[Any, Any]) -> Inputs:
        mask = np.arange(sizes.max()) < sizes[:, None]
        inputs = {"pred": np.zeros(mask.shape), "target": np.zeros(mask.shape)}
        for name, padded in inputs.items():
            rows = f"rowid >= {start} AND rowid < {start + sizes.sum()}"
            padded[mask] = self._scratch.array(f"SELECT {name} FROM {table} WHERE {rows}")
        return inputs | {"mask": mask}
