"""Matching columns to classes or outputs: by name if the names allow it, or else by position."""

import re
from collections.abc import Collection, Iterator, Sequence

from xutils.cli._inputs.sides import Reader, Side
from xutils.cli._tables import blocks


def match_columns(target: Side, pred: Side) -> Reader:
    """Return a reader of `pred`'s numbers, with the columns reordered to match the target's."""
    if pred.width != target.width:
        raise ValueError(
            f"{pred.cells.path} has {pred.width or 1} values a row, and the targets "
            f"{target.width or 1}: name as many columns of each"
        )
    if min(len(side.cells.names) for side in (pred, target)) < 2:
        return pred.numbers
    found, wanted = (_stems(side.cells.names) for side in (pred, target))
    is_same_file = pred.cells.path == target.cells.path
    for name in () if is_same_file else set(pred.cells.names) & set(target.cells.names):
        _refuse_id(name, target, pred)
    if sorted(set(found)) == sorted(wanted):
        order = [found.index(name) for name in wanted]
        return lambda rows: pred.numbers(rows)[:, order]
    for place, name in enumerate(found):
        if name in wanted and wanted[place] != name and not name.isdecimal():
            raise ValueError(
                f"the column {pred.cells.names[place]!r} of {pred.cells.path} would be scored "
                f"against {target.cells.names[place]!r}: name both sides' columns in one order"
            )
    return pred.numbers


def in_numbered_order(side: Side) -> Reader:
    """Return a reader of lists, in which columns such as ll_1 and ll_0 follow their numbers."""
    stems = _stems(side.cells.names) if len(side.cells.names) > 1 else [""]
    if not all(map(str.isdecimal, stems)):
        return side.cells.number_lists
    order = sorted(range(len(stems)), key=lambda place: int(stems[place]))
    return lambda rows: side.numbers(rows)[:, order]


def classes_in(names: Sequence[str], labels: Collection[str]) -> list[str] | None:
    """Return each score column's class, if names such as p_cat and p_dog cover all labels."""
    by_case = {label.casefold(): label for label in labels}
    for trimmed in _trimmed_names(names) if len(names) > 1 else ():
        if set(labels) <= set(trimmed):
            return trimmed
        if set(labels) <= set(found := [by_case.get(name.casefold(), name) for name in trimmed]):
            return found
    return None


def _refuse_id(name: str, target: Side, pred: Side) -> None:
    """Reject an id column that a `*` pattern matched, since it would score as a perfect output."""
    rows = next(blocks(target.cells.size, target.width))
    ids, found = (side.numbers(rows)[:, side.cells.names.index(name)] for side in (target, pred))
    if len(set(ids)) == len(rows) > 2 and (found == ids).all() and (ids == ids.round()).all():
        raise ValueError(f"the column {name!r} seems to identify the rows: pass --id {name}")


def _stems(names: Sequence[str]) -> list[str]:
    """Strip the prefix and the suffix that all names share."""
    *_, shortest = _trimmed_names([re.sub("[ .-]", "_", name.casefold()) for name in names])
    return shortest


def _trimmed_names(names: Sequence[str]) -> Iterator[list[str]]:
    starts = _shared_start(names)
    ends = _shared_start([name[starts:][::-1] for name in names])
    for start in range(starts + 1):
        for end in range(ends + 1):
            yield [name[start : len(name) - end] for name in names]


def _shared_start(names: Sequence[str]) -> int:
    differs = [len(set(letters)) > 1 for letters in zip(*names, strict=False)]
    return [*differs, True].index(True)
