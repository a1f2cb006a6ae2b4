"""Ranking metrics of flat rows, each a candidate with the id of its query."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from xutils._engine import (
    Batch,
    Extent,
    Fields,
    InputSpec,
    Metric,
    Plan,
    Stage,
    WrapperSpec,
    built_in,
    plan_of,
)
from xutils._util import InputError
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._common.encoders import IdEncoder
from xutils.metrics._common.ids import Ids
from xutils.metrics.retrieval._query_tables import NO_UNIT, query_tables
from xutils.metrics.retrieval.ranking import QueryMean
from xutils.metrics.wrappers import Wrapper


@built_in("by_query")
class ByQuery(Wrapper):
    """A ranking metric of flat rows, with a score, a relevance and a `query` for each candidate.

    The rows are grouped by the keyword argument `query`, and `metric` is averaged over the groups.
    `query` and the optional `document` are integers or strings. `ties="trec_eval"` requires
    `document`. A document that occurs twice in one query raises an error.

    A query's rows may be spread over batches and processes, so the state keeps every row, and
    `report.samples` counts rows. `update` runs on the host. A mask hides rows. A weight, `group` or
    `unit` belongs to the query, and must be the same in all its rows.

    Other wrappers, inside or outside this one, treat each query as one sample. `Bootstrap`
    resamples queries, and `PerSample(...).on(id="query")` lists them in the order of their ids.
    `compare` pairs two systems by query, whichever documents each retrieved. Without `ByQuery`, to
    compare tables whose candidates differ, pass the queries' ids as `unit=`.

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
        inner = super()._wrapper_spec()
        return WrapperSpec(
            finish=self._finish,
            slices=inner.slices,
            is_uncounted=True,
            has_own_rows=True,
            level=inner.level,
            not_compared=inner.not_compared,
            stays_outermost=True,
        )

    def _finish(self, plan: Plan, saved: Fields, resamples: int | None) -> tuple[Any, Any]:
        inner, of_queries = self._regroup(plan.validated_totals(saved)[1])
        return inner.wrapping.finish(inner, of_queries, resamples)

    def faults(self) -> Mapping[str, str | None]:
        return {}

    def fields(self) -> Mapping[str, kinds.Kind]:
        numbers = ("pred", "target", *[name for name in self._per_query_inputs if name != "id"])
        ids = ("query", "document", *[name for name in self._per_query_inputs if name == "id"])
        return {"rows": kinds.Samples(columns=numbers), **dict.fromkeys(ids, Ids())}

    def measure(self, batch: Batch, **inputs: Array) -> Mapping[str, Any]:
        size, fields = len(inputs["query"]), self.fields()
        if "unit" in self._per_query_inputs:
            inputs.setdefault("unit", np.full(size, NO_UNIT))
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
        """Run the wrapped metric on tables of whole queries, and give its plan and saved state."""
        plan, ops = plan_of(self.metric), host()
        stage, state = Stage({"": plan}, on_host=True), {"": plan.schema.empty(ops, None)}
        for table in query_tables(totals, self._per_query_inputs):
            routed = {route.key: table[route.name] for route in plan.routes if route.name in table}
            with ops.ignore_float_errors():
                state[""] |= stage.step(ops, Extent(), state, routed, is_routed=True).merged[""]
        return plan, plan.schema.save(ops, state[""])
