"""Checking that rows which are paired are of one sample, by other columns that both files have."""

import enum
import functools
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from xutils.cli._tables.cells import Cells, blocks
from xutils.cli._tables.scratch import Scratch
from xutils.cli._tables.source import Column, Source, is_index, plain
from xutils.cli._tables.table import Table

_MOST_COMPARED = 8
_ROUNDING = 1e-3
_TRUTH = re.compile(r"(?!.*pred).*(true|truth|gold|label|target).*")


class _Sign(enum.IntEnum):
    """How surely a column shows that two files are in different orders."""

    NONE = 0
    WEAK = 1
    TARGETS = 2
    IDS = 3


class _Checksums(NamedTuple):
    values: int
    order: int
    distinct: int
    """An estimate of how many values differ."""
    size: int

    @property
    def tells_rows_apart(self) -> bool:
        return 2 * self.distinct > self.size


def comparable_columns(
    columns: Sequence[Column], scored: Sequence[Column], of_base: Sequence[Column]
) -> list[tuple[Column, Column]]:
    """Pairs that may show whether two files are in one order: namesakes, and then the others."""
    left_out = set(map(_key, scored))
    own = {_key(column): column for column in columns if _key(column) not in left_out}
    theirs = {_key(column): column for column in of_base}

    def first(names: Collection[str]) -> list[str]:
        names = [name for name in names if "rank" not in name]  # each file has its own ranks
        return sorted(names, key=lambda name: (not name.endswith("id"), name))[:_MOST_COMPARED]

    both = own.keys() & theirs.keys()
    others = first(own.keys() - both - {"index"}), first(theirs.keys() - {"index"})
    pairs = [(name, name) for name in first(both)]
    return [(own[a], theirs[b]) for a, b in itertools.chain(pairs, itertools.product(*others))]


def counts_rows(scratch: Scratch, source: Source, column: Column) -> bool:
    """Whether a column's first values count from 0 or from 1."""
    with scratch.reading(source.path, source.format_name):
        head = scratch.rows(f"SELECT {column.text} FROM {source.relation} LIMIT 100")
    head = head[:-1] if source.is_end else head
    return any(all(x == str(i) for i, (x,) in enumerate(head, start)) for start in (0, 1))


def check_order(table: Table, base: Table, pairs: Sequence[tuple[Column, Column]]) -> None:
    """Refuse two tables whose rows are to pair in order, if a pair of columns shows another.

    A column that tells the rows apart, and agrees in each, outweighs all others. A mere count of
    the rows may have been added after a shuffle, so it outweighs only weak signs.
    """
    checksums = functools.cache(_checksums)
    signs: list[tuple[_Sign, Column]] = []
    weakest = _Sign.WEAK
    for own, theirs in pairs:
        found, wanted = checksums(table, own.name), checksums(base, theirs.name)
        if found.order != wanted.order:
            signs.append((_sign(table, base, own, theirs, found, wanted), own))
        elif wanted.tells_rows_apart and not is_index(own):
            if not counts_rows(base.scratch, base.source, theirs):
                return
            weakest = _Sign.TARGETS
    if not any(sign >= weakest for sign, _ in signs):
        return
    sign, column = max(signs, key=lambda pair: pair[0])
    name = "index" if is_index(column) else column.name
    if sign == _Sign.IDS:
        cure = f"If it identifies the samples, give it one name in both and pass --id {name}"
    elif is_index(column):
        cure = "If both indices are the dataset's own, and neither was reset, pass --id index"
    else:
        cure = "Otherwise pass --id, once for each column of the dataset's own ids"
    raise ValueError(
        f"the rows of {table.path} and {base.path} seem to be in different orders, as the column "
        f"{name!r} shows. If row n belongs to row n all the same, save one file without that "
        f"column. {cure}"
    )


def check_same_samples(cells: Cells, base: Cells) -> None:
    """Refuse two systems' files that disagree about a sample, as in its target."""
    for rows in blocks(base.size, base.width):
        found, wanted = cells.texts(rows), base.texts(rows)
        for row, own, theirs in zip(rows, found, wanted, strict=True) if found != wanted else ():
            if own is not None and not _is_alike(own, theirs):
                raise ValueError(
                    f"{cells.place(row)}: {cells.names[0]!r} is {own!r:.40}, but {theirs!r:.40} in "
                    f"{base.place(row)}. Compare two runs on the same samples, or if these are, "
                    f"save {cells.path} without that column"
                )


def _key(column: Column) -> str:
    return "index" if is_index(column) else plain(column.name)


def _checksums(table: Table, name: str) -> _Checksums:
    column = table.hashes[name]
    sums = f"sum({column}), sum(hash(xor({column}, hash(rowid)))), approx_count_distinct({column})"
    return _Checksums(*table.scratch.rows(f"SELECT {sums}, count(*) FROM {table.name}")[0])


def _sign(
    table: Table, base: Table, own: Column, theirs: Column, found: _Checksums, wanted: _Checksums
) -> _Sign:
    """Of two columns that differ in some row."""
    is_shuffled = found.values == wanted.values
    if is_index(own):  # with other values, it may count from 1 or have been reset
        return _Sign.WEAK if is_shuffled else _Sign.NONE
    if (is_shuffled and wanted.tells_rows_apart) or _key(own) == _key(theirs) == "id":
        return _Sign.IDS
    are_namesakes = _key(own) == _key(theirs)
    is_target = "target" in base.cells and theirs.name in base.cells["target"].names
    # Two of a column's name, its namesake and the targets must say that it holds the truth.
    if is_shuffled and bool(_TRUTH.fullmatch(_key(own))) + are_namesakes + is_target > 1:
        # Predicted labels may have such a name and these counts too, but they beat chance.
        return _Sign.TARGETS if _Overlap.of(table, base, own, theirs).is_chance else _Sign.NONE
    # A file of predictions may have columns about its system, such as whether it was right.
    is_of_sample = "pred" not in base.cells or theirs.name in base.used
    if is_shuffled:
        is_sign = are_namesakes and (is_of_sample or wanted.distinct > 2)
    else:
        is_sign = (
            are_namesakes and is_of_sample and _Overlap.of(table, base, own, theirs).is_shifted
        )
    return _Sign.WEAK if is_sign else _Sign.NONE


class _Overlap(NamedTuple):
    """How a column compares with one of the base, row by row."""

    size: int
    differing: int
    moved: int
    """The rows that differ, and have the value of another row of the base."""
    distinct: int
    differing_by_chance: float

    @classmethod
    def of(cls, table: Table, base: Table, own: Column, theirs: Column) -> "_Overlap":
        ours, true = f"own.{table.hashes[own.name]}", f"base.{base.hashes[theirs.name]}"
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
        """As when dates start a day later, or two random splits share some samples."""
        if self.distinct == self.size > 2:
            return 10 * self.moved > self.differing
        # Predicted labels are other rows' values too, but some of them are right.
        return self.distinct > 2 and self.differing == self.size < 2 * self.moved


def _is_alike(own: Any, theirs: Any) -> bool:
    """Of two cells, or lists of them, that different programs may have spelled and rounded."""
    if isinstance(own, list) or isinstance(theirs, list):
        own, theirs = (x if isinstance(x, list) else [x] for x in (own, theirs))
        return len(own) == len(theirs) and all(map(_is_alike, own, theirs))
    if plain(own) == plain(theirs):
        return True
    try:
        a, b = (float(cell.replace(",", ".")) for cell in (own, theirs))
    except ValueError:
        return False
    return math.isclose(a, b, rel_tol=1e-6, abs_tol=_ROUNDING)
