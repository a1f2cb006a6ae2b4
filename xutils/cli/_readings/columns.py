"""Which column belongs to which class or output: by name where the names tell, else by order."""

import re
from collections.abc import Collection, Iterator, Sequence

from xutils.cli._readings.reading import Side, View
from xutils.cli._tables import blocks


def in_order_of(target: Side, pred: Side) -> View:
    """The numbers of `pred`, each in the place of its partner among the target's columns."""
    if pred.width != target.width:
        raise ValueError(
            f"{pred.cells.path} has {pred.width or 1} values a row, and the targets "
            f"{target.width or 1}: name as many columns of each"
        )
    if min(len(side.cells.names) for side in (pred, target)) < 2:
        return pred.numbers
    own, theirs = (_stems(side.cells.names) for side in (pred, target))
    is_self = pred.cells.path == target.cells.path
    for name in () if is_self else set(pred.cells.names) & set(target.cells.names):
        _refuse_id(name, target, pred)
    if sorted(set(own)) == sorted(theirs):
        order = [own.index(name) for name in theirs]
        return lambda rows: pred.numbers(rows)[:, order]
    for place, name in enumerate(own):
        if name in theirs and theirs[place] != name and not name.isdecimal():
            raise ValueError(
                f"the column {pred.cells.names[place]!r} of {pred.cells.path} would be scored "
                f"against {target.cells.names[place]!r}: name both sides' columns in one order"
            )
    return pred.numbers


def classes_in(names: Sequence[str], labels: Collection[str]) -> list[str] | None:
    """The class of each column of scores, if names such as p_cat and p_dog cover the labels."""
    by_case = {label.casefold(): label for label in labels}
    for cut in _cuts(names) if len(names) > 1 else ():
        if set(labels) <= set(cut):
            return cut
        if set(labels) <= set(found := [by_case.get(name.casefold(), name) for name in cut]):
            return found
    return None


def _refuse_id(name: str, target: Side, pred: Side) -> None:
    """A pattern may take in a column of ids, which would count as a perfect prediction."""
    rows = next(blocks(target.cells.size, target.width))
    true, own = (side.numbers(rows)[:, side.cells.names.index(name)] for side in (target, pred))
    if len(set(true)) == len(rows) > 2 and (own == true).all() and (true == true.round()).all():
        raise ValueError(f"the column {name!r} seems to identify the rows: pass --id {name}")


def _stems(names: Sequence[str]) -> list[str]:
    """Without all that the names share at their start and at their end."""
    *_, shortest = _cuts([re.sub("[ .-]", "_", name.casefold()) for name in names])
    return shortest


def _cuts(names: Sequence[str]) -> Iterator[list[str]]:
    starts = _shared_start(names)
    ends = _shared_start([name[starts:][::-1] for name in names])
    for start in range(starts + 1):
        for end in range(ends + 1):
            yield [name[start : len(name) - end] for name in names]


def _shared_start(names: Sequence[str]) -> int:
    differs = [len(set(letters)) > 1 for letters in zip(*names, strict=False)]
    return [*differs, True].index(True)
