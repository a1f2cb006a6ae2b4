"""Ranking metrics of flat rows, each a candidate with the id of its query."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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

_CELLS_AT_ONCE = 2**20
_NO_UNIT = -1  # a hash is never negative


@built_in("by_query")
@dataclass(frozen=True)
class ByQuery(Wrapper):
    """A ranking metric of flat rows: a score, a relevance and the extra `query` for each candidate.

    `query` and the optional `document` are integers or strings. A query's rows may come in any
    batches and processes, so all rows are kept. It measures on the host. Other wrappers, around it
    or within it, take each query as one sample.

    Args:
        metric: A ranking metric, such as `MAP` or `NDCG`.

    >>> from xutils import metrics as M
    >>> metric = ByQuery(M.MRR())
    >>> state = metric.update(metric.init(), [0.9, 0.5, 0.8], [0, 1, 1], query=["a", "a", "b"])
    >>> float(metric.compute(state))
    0.75
    """

    measures_on_host = True

    def check_options(self) -> None:
        super().check_options()
        if plan_of(self.metric).wrapping.stays_outermost or not isinstance(
            self._ranking, QueryMean
        ):
            raise InputError(f"takes a ranking metric such as MAP(), got {self.metric!r:.80}")

    @property
    def _ranking(self) -> Metric:
        metric = self.metric
        while isinstance(metric, Wrapper):
            metric = metric.metric
        return metric

    @property
    def _of_queries(self) -> list[str]:
        """The inputs of the wrappers within, which have one value a query."""
        inputs = plan_of(self.metric).inputs.required
        return [name for name in ("group", "unit", "id") if name in inputs]

    def _input_spec(self) -> InputSpec:
        inner = super()._input_spec()
        needs_documents = getattr(self._ranking, "ties", None) == "trec_eval"
        required = {**inner.required, "query": True, "document": needs_documents}
        encoders = {**inner.encoders, "query": IdEncoder(), "document": IdEncoder()}
        return dataclasses.replace(inner, required=required, encoders=encoders)

    def _wrapper_spec(self) -> WrapperSpec:
        return dataclasses.replace(
            super()._wrapper_spec(),
            fault_groups={},
            resampling=None,
            regroup=self._regrouped,
            stays_outermost=True,
        )

    def faults(self) -> Mapping[str, str | None]:
        return {}

    def fields(self) -> Mapping[str, kinds.Kind]:
        numbers = ("pred", "target", *[name for name in self._of_queries if name != "id"])
        ids = ("query", "document", *[name for name in self._of_queries if name == "id"])
        return {"rows": kinds.Samples(columns=numbers), **dict.fromkeys(ids, Ids())}

    def measure(self, batch: Batch, **inputs: Array) -> Mapping[str, Any]:
        size, fields = len(inputs["query"]), self.fields()
        if "unit" in self._of_queries:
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
        plan, saved = self._regrouped(totals)
        return plan.finish(saved)

    def _regrouped(self, totals: Mapping[str, Any]) -> tuple[Plan, Fields]:
        plan = plan_of(self.metric)
        return plan, accumulate_on_host(plan, self._tables(totals))

    def _tables(self, totals: Mapping[str, Any]) -> Iterator[Inputs]:
        """Batches of whole queries, in the order of their ids."""
        kept = totals["rows"]["weight"] != 0
        if not kept.any():
            return
        names, query = _distinct(totals["query"]["words"][kept], as_text=False)
        order = _in_order(names, query, totals["document"]["words"], kept)
        rows, sizes = np.flatnonzero(kept)[order], np.bincount(query)
        starts = np.cumsum(sizes) - sizes

        def of_each_query(name: str, column: Array) -> Array:
            column = column[rows]
            differs = np.nonzero(column != np.repeat(column[starts], sizes, axis=0))[0]
            if len(differs):
                raise InputError(
                    f"the rows of query {names[query[order[differs[0]]]].item()!r} differ in "
                    f"{name}: give all of them their query's own"
                )
            return column[starts]

        extras = {"weights": of_each_query("weights", totals["rows"]["weight"])}
        for name in self._of_queries:
            column = totals["id"]["words"] if name == "id" else totals["rows"][name]
            if len(column) == len(kept):
                extras[name] = of_each_query(name, column)
            elif len(column):
                raise InputError("some rows came with id= and some without: pass it in every batch")
        if "unit" in extras:
            own = HashEncoder()("query", names, False)
            extras["unit"] = np.where(extras["unit"] == _NO_UNIT, own, extras["unit"]).astype(int)

        for part in _parts(sizes.tolist()):
            mask = np.arange(sizes[part].max()) < sizes[part, None]
            cells = rows[np.where(mask, starts[part, None] + np.arange(mask.shape[1]), 0)]
            tables = {name: totals["rows"][name][cells] for name in ("pred", "target")}
            yield {**tables, "mask": mask, **{name: own[part] for name, own in extras.items()}}


def _distinct(words: Array, as_text: bool) -> tuple[Array, Array]:
    """The ids that are spelled, sorted; and each row's place among them."""
    whole_rows = np.ascontiguousarray(words).view(f"V{words[0].nbytes}").ravel()
    _, firsts, spelling = np.unique(whole_rows, return_index=True, return_inverse=True)
    ids = decode_ids(host(), {"words": words[firsts], "weight": np.ones(len(firsts))})
    names, place = np.unique(ids.astype(str) if as_text else ids, return_inverse=True)
    return names, place[spelling]


def _in_order(names: Array, query: Array, documents: Array, kept: Array) -> Array:
    """By query, and within it by document as text, as trec_eval compares those."""
    if not len(documents):
        return np.argsort(query, kind="stable")
    if len(documents) != len(kept):
        raise InputError("rows came with document=, and others without: pass it with every batch")
    ids, document = _distinct(documents[kept], as_text=True)
    pairs = query * len(ids) + document
    order = np.argsort(pairs)
    for row in order[np.flatnonzero(np.diff(pairs[order]) == 0)[:1]]:
        raise InputError(
            f"query {names[query[row]].item()!r} has the document {ids[document[row]].item()!r} "
            "more than once: drop the repeats, or if they are padding, hide them with mask="
        )
    return order


def _parts(sizes: list[int]) -> Iterator[slice]:
    """Runs of queries whose padded table is small, so that one long query widens few others."""
    start = longest = 0
    for place, size in enumerate(sizes):
        if place > start and (place + 1 - start) * max(longest, size) > _CELLS_AT_ONCE:
            yield slice(start, place)
            start, longest = place, 0
        longest = max(longest, size)
    yield slice(start, None)
