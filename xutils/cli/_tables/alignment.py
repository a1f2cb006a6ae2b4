"""Checking that rows which are paired are of one sample, by other columns that both files have."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from xutils.cli._tables.cells import Cells, blocks
from xutils.cli._tables.source import Column, is_index, plain
from xutils.cli._tables.table import Table

_MOST_COMPARED = 8
_ROUNDING = 1e-3


class _Checksums(NamedTuple):
    values: int
    order: int
    distinct: int
    """An estimate of how many values differ."""


def comparable_columns(
    columns: Sequence[Column], scored: Sequence[Column], of_base: Sequence[Column]
) -> list[tuple[Column, Column]]:
    """Pairs that may show whether two files are in one order: namesakes, and then the others."""
    left_out = set(map(_key, scored))
    own = {_key(column): column for column in columns if _key(column) not in left_out}
    theirs = {_key(column): column for column in of_base}

    def first(names: Collection[str]) -> list[str]:
        return sorted(names, key=lambda name: (not name.endswith("id"), name))[:_MOST_COMPARED]

    both = own.keys() & theirs.keys()
    others = (first(side.keys() - both - {"index"}) for side in (own, theirs))
    pairs = [(name, name) for name in first(both)]
    return [(own[a], theirs[b]) for a, b in itertools.chain(pairs, itertools.product(*others))]


def check_order(table: Table, base: Table, pairs: Sequence[tuple[Column, Column]]) -> None:
    """Refuse to join by position if a pair of columns shows another order."""
    checksums = functools.cache(_checksums)
    doubts: list[tuple[Column, bool]] = []
    for own, theirs in pairs:
        found, wanted = checksums(table, own.name), checksums(base, theirs.name)
        tells_rows_apart = 2 * wanted.distinct > base.size
        if found.order == wanted.order:
            if tells_rows_apart and not is_index(own):
                doubts = [doubt for doubt in doubts if not is_index(doubt[0])]
                break
            continue
        # A file of predictions may have columns about its system, such as whether it was right.
        is_of_sample = "pred" not in base.cells or theirs.name in base.used
        if _key(own) != _key(theirs):
            differs = found.values == wanted.values and tells_rows_apart
        elif found.values == wanted.values:
            differs = is_of_sample or tells_rows_apart or wanted.distinct > 2
        elif is_index(own):  # it may count from 1, or have been reset
            differs = False
        else:
            differs = _key(own) == "id" or (is_of_sample and _is_shifted(table, base, own, theirs))
        if differs:
            doubts.append((own, tells_rows_apart))
    for column, tells_rows_apart in doubts:
        name = "index" if is_index(column) else column.name
        cure = (
            f"If it identifies the samples, give it one name in both and pass --id {name}"
            if tells_rows_apart
            else "Otherwise pass --id, once for each column of the samples' ids"
        )
        raise ValueError(
            f"the rows of {table.path} and {base.path} are in different orders, as the column "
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
    return _Checksums(*table.scratch.rows(f"SELECT {sums} FROM {table.name}")[0])


def _is_shifted(table: Table, base: Table, own: Column, theirs: Column) -> bool:
    """Whether most values that differ are another row's, as when dates start a day later."""
    ours, true = f"own.{table.hashes[own.name]}", f"base.{base.hashes[theirs.name]}"
    ((differing, moved, distinct),) = base.scratch.rows(
        f"""SELECT count_if({ours} <> {true}),
            count_if({ours} <> {true} AND {ours} IN (SELECT {true} FROM {base.name} base)),
            count(DISTINCT {true})
        FROM {table.name} own JOIN {base.name} base ON own.rowid = base.rowid"""
    )
    # Predicted labels are other rows' values too, but they repeat, and some of them are right.
    is_no_label = distinct > 2 and base.size in (distinct, differing)
    return bool(is_no_label and 2 * moved > differing)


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
