"""Metrics of ranked candidates."""

# mypy: implicit-reexport

from xutils.metrics.retrieval.by_query import ByQuery
from xutils.metrics.retrieval.ranking import (
    MAP,
    MRR,
    NDCG,
    FallOut,
    HitRate,
    PrecisionAtK,
    QueryAUROC,
    RecallAtK,
    RPrecision,
)
