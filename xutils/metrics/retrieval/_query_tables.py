"""Groups the flat rows that `ByQuery` collected into tables of whole queries."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from xutils._engine import Inputs
from xutils._util import InputError
from xutils.backend import Array, host
from xutils.metrics._common.encoders import HashEncoder, IdEncoder
from xutils.metrics._common.ids import decode_ids

NO_UNIT = -1  # marks rows without a unit; a unit's hash is never negative
_MAX_TABLE_CELLS = 2**20
_CELLS_WORTH_A_TABLE = 2**12  # scoring this many cells takes about as long as starting a table


def query_tables(totals: Mapping[str, Any], per_query_inputs: list[str]) -> Iterator[Inputs]:
    """Yield padded `(queries, candidates)` batches, with the queries sorted by id."""
    kept = totals["rows"]["weight"] != 0
    if not kept.any():
        return
    counted = slice(None) if kept.all() else kept  # a slice copies nothing
    names, query = _unique_ids(totals["query"]["words"][counted])
    documents = totals["document"]["words"]
    if not len(documents):
        order = np.argsort(query, kind="stable")
    elif len(documents) == len(kept):
        order = _row_order(names, query, documents[counted])
    else:
        raise InputError("only some rows came with document=: pass it with every batch")
    rows, sizes = np.flatnonzero(kept)[order], np.bincount(query)
    starts = np.cumsum(sizes) - sizes

    def per_query(name: str, column: Array) -> Array:
        column = column[rows]
        differs = np.nonzero(column != np.repeat(column[starts], sizes, axis=0))[0]
        if len(differs):
            raise InputError(
                f"the rows of query {names[query[order[differs[0]]]].item()!r} differ in "
                f"{name}: give every row of a query the same value"
            )
        return column[starts]

    extras = {"weights": per_query("weights", totals["rows"]["weight"])}
    for name in per_query_inputs:
        column = totals["id"]["words"] if name == "id" else totals["rows"][name]
        if len(column) == len(kept):
            extras[name] = per_query(name, column)
        elif len(column):
            raise InputError("some rows came with id= and some without: pass it in every batch")
    if "unit" in extras:
        ids = HashEncoder()("query", names, False)
        extras["unit"] = np.where(extras["unit"] == NO_UNIT, ids, extras["unit"]).astype(int)

    for chunk in _chunks(sizes, keeps_order="id" in per_query_inputs):
        mask = np.arange(sizes[chunk].max()) < sizes[chunk, None]
        cells = rows[np.where(mask, starts[chunk, None] + np.arange(mask.shape[1]), 0)]
        tables = {name: totals["rows"][name][cells] for name in ("pred", "target")}
        yield {**tables, "mask": mask, **{name: x[chunk] for name, x in extras.items()}}


def _decoded(words: Array) -> Array:
    return decode_ids(host(), {"words": words, "weight": np.ones(len(words))})


def _unique_ids(words: Array) -> tuple[Array, Array]:
    """Decode the rows' ids. Return the sorted unique ids, and each row's index into them."""
    # A query's rows usually come together, so only the first row of each run is sorted.
    runs = np.flatnonzero(np.append(True, np.any(words[1:] != words[:-1], axis=1)))
    keys, of_run = np.unique(_sort_key(column[runs] for column in words.T), return_inverse=True)
    examples = np.empty(len(keys), np.intp)
    examples[of_run] = runs
    names, index = np.unique(_decoded(words[examples]), return_inverse=True)
    return names, np.repeat(index[of_run], np.diff(runs, append=len(words)))


def _row_order(names: Array, query: Array, documents: Array) -> Array:
    """Order the rows by query, then by document id compared as text, as trec_eval does."""
    if np.any(documents[:, 0] < 0):  # some are integers
        documents = IdEncoder()("document", [*map(str, _decoded(documents).tolist())], False)
    # UTF-8 sorts as its characters do, so compare the bytes, four at a time.
    used = documents.T[1 : 1 + -(-documents[:, 0].max() // 4)]
    pairs = _sort_key(chain([query], (word.astype(np.uint32).byteswap() for word in used)))
    order = np.argsort(pairs)
    for row in order[np.flatnonzero(np.diff(pairs[order]) == 0)[:1]]:
        raise InputError(
            f"query {names[query[row]].item()!r} has the document "
            f"{_decoded(documents[[row]]).item()!r} more than once: drop the repeats, or if they "
            "are padding, hide them with mask="
        )
    return order


def _sort_key(columns: Iterator[Array]) -> Array:
    """Pack columns of 32-bit numbers into one integer a row, which compares as the row does."""
    key = next(columns).astype(np.int64)
    key -= key.min()
    count = int(key.max()) + 1
    for column in columns:
        least = int(column.min())
        if (span := int(column.max()) - least + 1) == 1:
            continue
        if count * span > 2**63:  # ranks take fewer bits, and make room for the column
            distinct, key = np.unique(key, return_inverse=True)
            if (count := len(distinct)) == len(key):
                break
        key *= span
        key += np.subtract(column, least, dtype=np.int64)
        count *= span
    return key


def _chunks(sizes: Array, keeps_order: bool) -> Iterator[Array]:
    """Split the queries into tables of bounded size, and of little padding if they may move."""
    order = np.arange(len(sizes)) if keeps_order else np.argsort(sizes, kind="stable")
    max_padding = _MAX_TABLE_CELLS if keeps_order else _CELLS_WORTH_A_TABLE
    start = longest = filled = 0
    for index, size in enumerate(sizes[order].tolist()):
        longest, filled = max(longest, size), filled + size
        cells = (index + 1 - start) * longest
        if index > start and (cells > _MAX_TABLE_CELLS or cells - filled > max_padding):
            yield np.sort(order[start:index])
            start, longest, filled = index, size, size
    yield np.sort(order[start:])
