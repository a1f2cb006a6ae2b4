"""Clustering and nominal association."""

# mypy: implicit-reexport

from xutils.metrics.clustering.association import Association
from xutils.metrics.clustering.information import (
    AdjustedMutualInfo,
    MutualInfo,
    NormalizedMutualInfo,
)
from xutils.metrics.clustering.pairs import AdjustedRand, ClusterAccuracy, FowlkesMallows, RandIndex
from xutils.metrics.clustering.separation import CalinskiHarabasz, DaviesBouldin, DunnIndex
