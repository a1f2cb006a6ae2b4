"""Pairing a file's rows with the targets' rows, by id or by position."""

from xutils._util import pluralize, warn_caller
from xutils.cli._tables.cells import Cells
from xutils.cli._tables.table import Table


def refuse_duplicate_ids(table: Table) -> None:
    hashes = f"SELECT count(DISTINCT hash({table.key})) FROM {table.name}"
    if table.scratch.rows(hashes) == [(table.size,)]:  # faster than comparing the ids
        return
    repeat = table.scratch.first(
        f"""SELECT min(rowid), max(rowid), {table.key} AS key FROM {table.name}
        GROUP BY key HAVING count(*) > 1 ORDER BY 2"""
    )
    if repeat:
        first, last, key = repeat
        raise ValueError(
            f"{table.where(last)}: the id {key!r} is also the id of row {first + 1}. Keep one row, "
            "or if several columns make an id, repeat --id"
        )


def join_by_id(table: Table, base: Table, may_be_unanswered: bool) -> None:
    """Reorder `table` to match `base`, whose ids must be unique."""
    if len(table.ids) != len(base.ids):
        raise ValueError(
            f"{table.path} and {base.path} have different numbers of id columns: name them by --id"
        )
    joined = table.scratch.table(
        f"""SELECT own.* EXCLUDE (key, {", ".join(table.ids)})
        FROM (SELECT rowid AS place, {base.key} AS key FROM {base.name}) base
        LEFT JOIN (SELECT rowid AS row, {table.key} AS key, * FROM {table.name}) own USING (key)
        ORDER BY base.place"""
    )
    ((size, paired),) = table.scratch.rows(f"SELECT count(*), count(row) FROM {joined}")
    if not size == paired == table.size == base.size:
        refuse_duplicate_ids(table)
    missing, extra = base.size - paired, table.size - paired
    if not (may_be_unanswered and paired):
        _refuse_unmatched(base, table, missing)
        _refuse_unmatched(table, base, extra)
    if missing:
        warn_caller(f"{table.path} does not answer {pluralize(missing, 'question')}: each scores 0")
    if extra:
        warn_caller(f"left out {pluralize(extra, 'answer')} of {table.path} to other questions")
    table.name, table.row = joined, "row"
    for cells in table.cells.values():
        cells.size = base.size


def check_counts(cells: Cells, base: Cells, row_name: str) -> None:
    if cells.size != base.size:
        cure = "An empty line counts, also at the end" if row_name == "line" else "Or pass --id"
        if any(str(side.path).lower().endswith(".npy") for side in (cells, base)):
            cure = "Only sets of features may differ, without --interval, --compare and --csv"
        raise ValueError(
            f"{cells.path} has {pluralize(cells.size, row_name)}, but {base.path} has {base.size}: "
            f"give both a {row_name} for each sample. {cure}"
        )


def _refuse_unmatched(table: Table, other: Table, count: int) -> None:
    """Raise unless `count`, the number of ids in `table` that `other` lacks, is 0."""
    if count:
        ((row, key),) = table.scratch.rows(
            f"""SELECT min(place), arg_min(key, place)
            FROM (SELECT rowid AS place, {table.key} AS key FROM {table.name})
            ANTI JOIN (SELECT {other.key} AS key FROM {other.name}) USING (key)"""
        )
        more = f", nor are {count - 1:,} more" if count > 1 else ""
        if count == table.size:
            ((example,),) = other.scratch.rows(f"SELECT {other.key} FROM {other.name} LIMIT 1")
            more += f"; its first id is {example!r}"
        raise ValueError(
            f"{table.where(row)}: the id {key!r} is not in {other.path}{more}. Give both files the "
            "same ids"
        )
