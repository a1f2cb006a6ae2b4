"""Checking that paired rows describe the same sample, using columns that both files have.

`base` is the table that the other is paired with, usually the targets.
"""

import enum
import functools
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from xutils.cli._tables.cells import Cells, blocks
from xutils.cli._tables.scratch import Scratch
from xutils.cli._tables.source import Column, Source, is_index, normalize
from xutils.cli._tables.table import Table

_MAX_COMPARED = 8
_ROUNDING = 1e-3
_TARGET_NAME = re.compile(r"(?!.*pred).*(true|truth|gold|label|target).*")


class _Evidence(enum.IntEnum):
    """How strongly a column suggests that two files are in different orders."""

    NONE = 0
    WEAK = 1
    TARGETS = 2
    IDS = 3


class _Checksums(NamedTuple):
    values: int
    """A checksum that ignores the order of the rows."""
    order: int
    """A checksum that depends on the order of the rows."""
    distinct: int
    """An estimate of the number of distinct values."""
    size: int

    @property
    def tells_rows_apart(self) -> bool:
        return 2 * self.distinct > self.size


def comparable_columns(
    columns: Sequence[Column], scored: Sequence[Column], base_columns: Sequence[Column]
) -> list[tuple[Column, Column]]:
    """Choose pairs of columns that may reveal the row order, with equally named pairs first."""
    left_out = set(map(_key, scored))
    by_name = {_key(column): column for column in columns if _key(column) not in left_out}
    base_by_name = {_key(column): column for column in base_columns}

    def first(names: Collection[str]) -> list[str]:
        names = [name for name in names if "rank" not in name]  # each file has its own ranks
        return sorted(names, key=lambda name: (not name.endswith("id"), name))[:_MAX_COMPARED]

    both = by_name.keys() & base_by_name.keys()
    others = first(by_name.keys() - both - {"index"}), first(base_by_name.keys() - {"index"})
    pairs = [(name, name) for name in first(both)]
    return [
        (by_name[a], base_by_name[b]) for a, b in itertools.chain(pairs, itertools.product(*others))
    ]


def counts_rows(scratch: Scratch, source: Source, column: Column) -> bool:
    """Whether a column just numbers the rows from 0 or from 1, judging by its first 100 values."""
    with scratch.reading(source.path, source.format_name):
        head = scratch.rows(f"SELECT {column.text} FROM {source.relation} LIMIT 100")
    head = head[:-1] if source.is_end else head
    return any(all(x == str(i) for i, (x,) in enumerate(head, start)) for start in (0, 1))


def check_order(table: Table, base: Table, pairs: Sequence[tuple[Column, Column]]) -> None:
    """Raise if a pair of columns shows that the two tables are in different orders.

    A column that identifies the rows and agrees in both tables overrules all other evidence. Plain
    row numbers may have been added after a shuffle, so they overrule only weak evidence.
    """
    checksums = functools.cache(_checksums)
    findings: list[tuple[_Evidence, Column]] = []
    weakest = _Evidence.WEAK
    for column, base_column in pairs:
        found, wanted = checksums(table, column.name), checksums(base, base_column.name)
        if found.order != wanted.order:
            findings.append((_evidence(table, base, column, base_column, found, wanted), column))
        elif wanted.tells_rows_apart and not is_index(column):
            if not counts_rows(base.scratch, base.source, base_column):
                return
            weakest = _Evidence.TARGETS
    if not any(evidence >= weakest for evidence, _ in findings):
        return
    evidence, column = max(findings, key=lambda pair: pair[0])
    name = "index" if is_index(column) else column.name
    if evidence == _Evidence.IDS:
        cure = f"If it identifies the samples, give it one name in both and pass --id {name}"
    elif is_index(column):
        cure = "If both indices are the dataset's own, and neither was reset, pass --id index"
    else:
        cure = "Otherwise pass --id, once for each column of the dataset's own ids"
    raise ValueError(
        f"the rows of {table.path} and {base.path} seem to be in different orders, as the column "
        f"{name!r} shows. If the rows do pair in order, save one file without that column. {cure}"
    )


def check_same_samples(cells: Cells, base: Cells) -> None:
    """Raise if two systems' files disagree about a sample, for example about its target."""
    for rows in blocks(base.size, base.width):
        found, wanted = cells.texts(rows), base.texts(rows)
        for row, cell, other in zip(rows, found, wanted, strict=True) if found != wanted else ():
            if cell is not None and not _is_alike(cell, other):
                raise ValueError(
                    f"{cells.place(row)}: {cells.names[0]!r} is {cell!r:.40}, but {other!r:.40} in "
                    f"{base.place(row)}. Compare two runs on the same samples, or if the samples "
                    f"are the same, save {cells.path} without that column"
                )


def _key(column: Column) -> str:
    return "index" if is_index(column) else normalize(column.name)


def _checksums(table: Table, name: str) -> _Checksums:
    column = table.hashes[name]
    sums = f"sum({column}), sum(hash(xor({column}, hash(rowid)))), approx_count_distinct({column})"
    return _Checksums(*table.scratch.rows(f"SELECT {sums}, count(*) FROM {table.name}")[0])


def _evidence(
    table: Table, base: Table, ours: Column, theirs: Column, found: _Checksums, wanted: _Checksums
) -> _Evidence:
    """Weigh the evidence from two columns that differ in at least one row."""
    is_shuffled = found.values == wanted.values
    if is_index(ours):  # an index with other values may just count from 1, or have been reset
        return _Evidence.WEAK if is_shuffled else _Evidence.NONE
    if (is_shuffled and wanted.tells_rows_apart) or _key(ours) == _key(theirs) == "id":
        return _Evidence.IDS
    same_name = _key(ours) == _key(theirs)
    is_target = "target" in base.cells and theirs.name in base.cells["target"].names
    # The column is taken for the targets if two of these three hints agree.
    if is_shuffled and bool(_TARGET_NAME.fullmatch(_key(ours))) + same_name + is_target > 1:
        # Predicted labels can look like shuffled targets, but they agree more often than chance.
        is_chance = _Overlap.of(table, base, ours, theirs).is_chance
        return _Evidence.TARGETS if is_chance else _Evidence.NONE
    # A file of predictions may have columns that describe its system instead of the sample.
    is_about_sample = "pred" not in base.cells or theirs.name in base.used
    if is_shuffled:
        is_evidence = same_name and (is_about_sample or wanted.distinct > 2)
    else:
        is_comparable = same_name and is_about_sample
        is_evidence = is_comparable and _Overlap.of(table, base, ours, theirs).is_shifted
    return _Evidence.WEAK if is_evidence else _Evidence.NONE


class _Overlap(NamedTuple):
    """Counts from comparing a column with a column of the base table, row by row."""

    size: int
    differing: int
    moved: int
    """The number of differing rows whose value occurs in another row of the base table."""
    distinct: int
    differing_by_chance: float

    @classmethod
    def of(cls, table: Table, base: Table, column: Column, other: Column) -> "_Overlap":
        ours, true = f"own.{table.hashes[column.name]}", f"base.{base.hashes[other.name]}"
        ((differing, moved),) = base.scratch.rows(
            f"""SELECT count_if({ours} <> {true}),
                count_if({ours} <> {true} AND {ours} IN (SELECT {true} FROM {base.name} base))
            FROM {table.name} own JOIN {base.name} base ON own.rowid = base.rowid"""
        )
        ((distinct, squares),) = base.scratch.rows(
            f"""SELECT count(*), sum(n * n)
            FROM (SELECT count(*) AS n FROM {base.name} base GROUP BY {true})"""
        )
        return cls(base.size, differing, moved, distinct, base.size - squares / base.size)

    @property
    def is_chance(self) -> bool:
        return self.differing > 0.75 * self.differing_by_chance

    @property
    def is_shifted(self) -> bool:
        """Whether values moved to other rows, as with offset dates or overlapping random splits."""
        if self.distinct == self.size > 2:
            return 10 * self.moved > self.differing
        # Predicted labels also occur in other rows, but would match in at least one row.
        return self.distinct > 2 and self.differing == self.size < 2 * self.moved


def _is_alike(first: Any, second: Any) -> bool:
    """Whether two cells, or lists of cells, are equal apart from case, spacing and rounding."""
    if isinstance(first, list) or isinstance(second, list):
        first, second = (x if isinstance(x, list) else [x] for x in (first, second))
        return len(first) == len(second) and all(map(_is_alike, first, second))
    if normalize(first) == normalize(second):
        return True
    try:
        a, b = (float(cell.replace(",", ".")) for cell in (first, second))
    except ValueError:
        return False
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=_ROUNDING)
