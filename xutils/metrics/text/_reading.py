"""From what users pass to checked strings, a sample at a time."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from xutils._engine import Batch
from xutils._util import InputError, tree_leaves
from xutils.backend import Array
from xutils.metrics._common.host_samples import check_is_list, unmasked_rows

_BY_SAMPLE = ". With several references, each sample has a list: pass list(zip(refs_a, refs_b))"


def table_of(
    batch: Batch, pred: Any, target: Any, width: int, of_pair: Callable[[Any, Any], Sequence[float]]
) -> Array:
    """A row of `width` numbers for each sample. Those that are masked are not read."""
    size, rows, pred, target = counted_pairs(batch, pred, target)
    return filled(size, width, rows, map(of_pair, pred, target))


def filled(size: int, width: int, rows: list[int], values: Iterable[Sequence[float]]) -> Array:
    """A table with `values` in `rows`, and zeros in the others."""
    table, numbers = np.zeros((size, width)), itertools.chain.from_iterable(values)
    table[rows] = np.fromiter(numbers, float).reshape(len(rows), width)
    return table


def counted_pairs(
    batch: Batch, pred: Any, target: Any
) -> tuple[int, list[int], list[Any], list[Any]]:
    """How many samples there are; which of them count; and `pred` and `target` of those."""
    pred, target = as_list(pred), as_list(target)
    check_is_list("pred", pred)
    check_is_list("target", target)
    are_streams = len(target) and is_list(target[0]) and len(target[0]) == len(pred)
    hint = _BY_SAMPLE if are_streams else ""
    size, rows = unmasked_rows(batch, {"pred": pred, "target": target}, hint)
    return size, rows, [pred[row] for row in rows], [target[row] for row in rows]


def as_list(value: Any) -> Any:
    """An array, a Series or a DataFrame as lists. What a masked array hides becomes None."""
    return np.asanyarray(value).tolist() if hasattr(value, "__array__") else value


def is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def text_of(name: str, sample: Any) -> str:
    if isinstance(sample, str):
        return sample
    raise InputError(f"{name} must hold a string for each sample, got {sample!r:.60}{cure(sample)}")


def references_of(sample: Any) -> list[str]:
    """One or more. None stands for one that this sample lacks."""
    if isinstance(sample, str):
        return [sample]
    listed = as_list(sample)
    references = [own for own in listed if own is not None] if is_list(listed) else []
    if references and all(isinstance(own, str) for own in references):
        return references
    raise InputError(
        f"target must hold a string or a list of strings for each sample, got {sample!r:.60}"
        f"{cure(sample)}"
    )


def cure(sample: Any) -> str:
    """What to do about a sample that is no string, after a colon."""
    if isinstance(sample, dict):
        return ": pass only its text"
    leaves = tree_leaves(as_list(sample))
    odd = next((leaf for leaf in leaves if not isinstance(leaf, str)), None)
    if leaves and odd is None:
        return ': join words by " ".join(words); this takes one text a sample'
    if isinstance(odd, bytes):
        return ": decode the bytes"
    if isinstance(odd, Integral) and is_list(as_list(sample)):
        return (
            ": if these are token ids, pass tokenizer.batch_decode(ids, skip_special_tokens=True)"
        )
    if isinstance(odd, float) and odd == odd and is_list(as_list(sample)):
        return ": if these are scores, decode them to text first"
    return (
        ': pass "" for an empty text, or hide the sample with mask=. pandas keeps text as it is '
        "with dtype=str, keep_default_na=False"
    )
