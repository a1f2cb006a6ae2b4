"""Groups the flat rows that `ByQuery` collected into tables of whole queries."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xutils._engine import HashEncoder, Inputs, decode_ids
from xutils._util import InputError
from xutils.backend import Array, host

NO_UNIT = -1  # marks rows without a unit; a unit's hash is never negative
_MAX_TABLE_CELLS = 2**20


def query_tables(totals: Mapping[str, Any], per_query_inputs: list[str]) -> Iterator[Inputs]:
    """Yield padded `(queries, candidates)` batches, with the queries sorted by id."""
    kept = totals["rows"]["weight"] != 0
    if not kept.any():
        return
    names, query = _unique_ids(totals["query"]["words"][kept], as_text=False)
    order = _row_order(names, query, totals["document"]["words"], kept)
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

    for chunk in _chunks(sizes.tolist()):
        mask = np.arange(sizes[chunk].max()) < sizes[chunk, None]
        cells = rows[np.where(mask, starts[chunk, None] + np.arange(mask.shape[1]), 0)]
        tables = {name: totals["rows"][name][cells] for name in ("pred", "target")}
        yield {**tables, "mask": mask, **{name: x[chunk] for name, x in extras.items()}}


def _unique_ids(words: Array, as_text: bool) -> tuple[Array, Array]:
    """Decode the rows' ids. Return the sorted unique ids, and each row's index into them."""
    whole_rows = np.ascontiguousarray(words).view(f"V{words[0].nbytes}").ravel()
    _, firsts, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    ids = decode_ids(host(), {"words": words[firsts], "weight": np.ones(len(firsts))})
    names, index = np.unique(ids.astype(str) if as_text else ids, return_inverse=True)
    return names, index[inverse]


def _row_order(names: Array, query: Array, documents: Array, kept: Array) -> Array:
    """Order the kept rows by query, then by document id compared as text, as trec_eval does."""
    if not len(documents):
        return np.argsort(query, kind="stable")
    if len(documents) != len(kept):
        raise InputError("only some rows came with document=: pass it with every batch")
    ids, document = _unique_ids(documents[kept], as_text=True)
    pairs = query * len(ids) + document
    order = np.argsort(pairs)
    for row in order[np.flatnonzero(np.diff(pairs[order]) == 0)[:1]]:
        raise InputError(
            f"query {names[query[row]].item()!r} has the document {ids[document[row]].item()!r} "
            "more than once: drop the repeats, or if they are padding, hide them with mask="
        )
    return order


def _chunks(sizes: list[int]) -> Iterator[slice]:
    """Split the queries into chunks of bounded padded size, so a long query pads few others."""
    start = longest = 0
    for index, size in enumerate(sizes):
        if index > start and (index + 1 - start) * max(longest, size) > _MAX_TABLE_CELLS:
            yield slice(start, index)
            start, longest = index, 0
        longest = max(longest, size)
    yield slice(start, None)
