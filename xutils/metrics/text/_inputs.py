"""Converts the inputs of the text metrics to validated strings, one sample at a time."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from xutils._engine import Batch
from xutils._util import InputError, tree_leaves
from xutils.backend import Array
from xutils.metrics._common.host_samples import as_list, check_is_list, unmasked_rows

_ZIP_HINT = ". With several references, each sample has a list: pass list(zip(refs_a, refs_b))"


def score_table(
    batch: Batch,
    pred: Any,
    target: Any,
    width: int,
    score_pair: Callable[[Any, Any], Sequence[float]],
) -> Array:
    """A table with a row `score_pair(pred, target)` per sample. Masked samples get zeros."""
    size, rows, pred, target = unmasked_pairs(batch, pred, target)
    return fill_rows(size, width, rows, map(score_pair, pred, target))


def fill_rows(size: int, width: int, rows: list[int], values: Iterable[Sequence[float]]) -> Array:
    """A table with `values` in `rows`, and zeros in the others."""
    table, numbers = np.zeros((size, width)), itertools.chain.from_iterable(values)
    table[rows] = np.fromiter(numbers, float).reshape(len(rows), width)
    return table


def unmasked_pairs(
    batch: Batch, pred: Any, target: Any
) -> tuple[int, list[int], list[Any], list[Any]]:
    """The batch size, the indices of the unmasked samples, and their `pred` and `target`."""
    pred, target = as_list(pred), as_list(target)
    check_is_list("pred", pred)
    check_is_list("target", target)
    is_transposed = len(target) and is_list(target[0]) and len(target[0]) == len(pred)
    hint = _ZIP_HINT if is_transposed else ""
    size, rows = unmasked_rows(batch, {"pred": pred, "target": target}, hint)
    return size, rows, [pred[row] for row in rows], [target[row] for row in rows]


def is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple))


def text_of(name: str, sample: Any) -> str:
    if isinstance(sample, str):
        return sample
    raise InputError(
        f"{name} must hold a string for each sample, got {sample!r:.60}{_advice(sample)}"
    )


def references_of(sample: Any) -> list[str]:
    """A sample's references, at least one. Entries that are None are padding, and are dropped."""
    if isinstance(sample, str):
        return [sample]
    listed = as_list(sample)
    references = [text for text in listed if text is not None] if is_list(listed) else []
    if references and all(isinstance(text, str) for text in references):
        return references
    raise InputError(
        f"target must hold a string or a list of strings for each sample, got {sample!r:.60}"
        f"{_advice(sample)}"
    )


def _advice(sample: Any) -> str:
    """The end of the error message for a sample that is not a string: a colon, and the fix."""
    if isinstance(sample, dict):
        return ": pass only its text"
    leaves = tree_leaves(as_list(sample))
    non_string = next((leaf for leaf in leaves if not isinstance(leaf, str)), None)
    if leaves and non_string is None:
        return ': join the words with " ".join(words)'
    if isinstance(non_string, bytes):
        return ": decode the bytes"
    if isinstance(non_string, Integral) and is_list(as_list(sample)):
        return ": for token ids, pass tokenizer.batch_decode(ids, skip_special_tokens=True)"
    if isinstance(non_string, float) and non_string == non_string and is_list(as_list(sample)):
        return ": if these are scores, decode them to text first"
    return (
        ': pass "" for an empty text, or hide the sample with mask=. In pandas, read the file with '
        "dtype=str, keep_default_na=False"
    )
