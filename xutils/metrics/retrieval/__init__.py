"""Metrics of ranked candidates."""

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

__all__ = [
    "MAP",
    "MRR",
    "NDCG",
    "ByQuery",
    "FallOut",
    "HitRate",
    "PrecisionAtK",
    "QueryAUROC",
    "RPrecision",
    "RecallAtK",
]
