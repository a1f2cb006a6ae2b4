"""Ranking metrics of flat rows, each a candidate with the id of its query."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xutils._engine import (
    Batch,
    Fields,
    HashEncoder,
    IdEncoder,
    Ids,
    Inputs,
    InputSpec,
    Metric,
    Plan,
    WrapperSpec,
    accumulate_on_host,
    built_in,
    decode_ids,
    plan_of,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics.retrieval.ranking import QueryMean
from xutils.metrics.wrappers import Wrapper

_MAX_TABLE_CELLS = 2**20
_NO_UNIT = -1  # marks rows without a unit; a unit's hash is never negative


@built_in("by_query")
class ByQuery(Wrapper):
    """A ranking metric of flat rows: a score, a relevance and the extra `query` for each candidate.

    The rows are grouped by `query`, and `metric` is averaged over the groups. `query` and the
    optional extra `document` are integers or strings. A query's rows may be spread over batches and
    processes, so the state keeps every row. `update` runs on the host. Other wrappers, inside or
    outside this one, treat each query as one sample.

    Args:
        metric: A ranking metric, such as `MAP` or `NDCG`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"mrr": M.ByQuery(M.MRR())})
    >>> evaluator.update([0.9, 0.5, 0.8], [0, 1, 1], query=["a", "a", "b"])
    >>> evaluator.compute()
    {'mrr': 0.75}
    """

    measures_on_host = True

    def check_options(self) -> None:
        super().check_options()
        stays_outermost = plan_of(self.metric).wrapping.stays_outermost
        if stays_outermost or not isinstance(self._innermost, QueryMean):
            raise InputError(f"takes a ranking metric such as MAP(), got {self.metric!r:.80}")

    @property
    def _innermost(self) -> Metric:
        metric = self.metric
        while isinstance(metric, Wrapper):
            metric = metric.metric
        return metric

    @property
    def _per_query_inputs(self) -> list[str]:
        """The inputs that inner wrappers read. Each input has one value per query."""
        inputs = plan_of(self.metric).inputs.required
        return [name for name in ("group", "unit", "id") if name in inputs]

    def _input_spec(self) -> InputSpec:
        inner = super()._input_spec()
        needs_documents = getattr(self._innermost, "ties", None) == "trec_eval"
        required = {**inner.required, "query": True, "document": needs_documents}
        encoders = {**inner.encoders, "query": IdEncoder(), "document": IdEncoder()}
        return dataclasses.replace(inner, required=required, encoders=encoders)

    def _wrapper_spec(self) -> WrapperSpec:
        return dataclasses.replace(
            super()._wrapper_spec(),
            fault_groups={},
            resampling=None,
            regroup=self._regroup,
            stays_outermost=True,
        )

    def faults(self) -> Mapping[str, str | None]:
        return {}

    def fields(self) -> Mapping[str, kinds.Kind]:
        numbers = ("pred", "target", *[name for name in self._per_query_inputs if name != "id"])
        ids = ("query", "document", *[name for name in self._per_query_inputs if name == "id"])
        return {"rows": kinds.Samples(columns=numbers), **dict.fromkeys(ids, Ids())}

    def measure(self, batch: Batch, **inputs: Array) -> Mapping[str, Any]:
        size, fields = len(inputs["query"]), self.fields()
        if "unit" in self._per_query_inputs:
            inputs.setdefault("unit", np.full(size, _NO_UNIT))
        for name, column in inputs.items():
            if column.shape[:1] != (size,) or (name not in fields and column.size != size):
                shape = column.shape[: 1 if name in fields else None]
                raise InputError(
                    f"{name} has shape {shape}, but needs one entry for each of the {size} rows "
                    "of query. A table of (queries, candidates) needs no ByQuery"
                )
        rows = {name: column.reshape(size) for name, column in inputs.items() if name not in fields}
        return {"rows": rows} | {name: {"words": inputs[name]} for name in inputs if name in fields}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        plan, saved = self._regroup(totals)
        return plan.finish(saved)

    def _regroup(self, totals: Mapping[str, Any]) -> tuple[Plan, Fields]:
        plan = plan_of(self.metric)
        return plan, accumulate_on_host(plan, self._tables(totals))

    def _tables(self, totals: Mapping[str, Any]) -> Iterator[Inputs]:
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
        for name in self._per_query_inputs:
            column = totals["id"]["words"] if name == "id" else totals["rows"][name]
            if len(column) == len(kept):
                extras[name] = per_query(name, column)
            elif len(column):
                raise InputError("some rows came with id= and some without: pass it in every batch")
        if "unit" in extras:
            ids = HashEncoder()("query", names, False)
            extras["unit"] = np.where(extras["unit"] == _NO_UNIT, ids, extras["unit"]).astype(int)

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
