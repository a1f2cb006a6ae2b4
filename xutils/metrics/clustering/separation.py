"""Scores of clusters with no true classes: how compact and how far apart their features are."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from xutils._engine import Batch, UnitWeight, Vectors, built_in, shapes_match
from xutils._util import InputError, whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.vectors import normalize_peak
from xutils.metrics.clustering._contingency import Clusters, occurring


class _Clustered(NamedTuple):
    cluster: Array
    weights: Array
    """In samples."""
    squares: Array
    """Of each sample's distance from its cluster's centroid; 0 for one that does not count."""
    sizes: Array
    centroids: Array

    def least_over_others(self, ops: Kernels, spans: Array) -> Array:
        """For each cluster, the least distance to another centroid, over the sum of their spans."""
        xp, places = ops.xp, ops.arange(self.sizes.shape[0], self.sizes)

        def of_cluster(place: Array) -> Array:
            own, span = (xp.take(x, place[None], axis=0) for x in (self.centroids, spans))
            distances = xp.sqrt(ops.squared_distance(self.centroids - own))
            is_other = (places != place) & (self.sizes > 0)
            relative = xp.where(distances == 0, 0.0, distances / (spans + span))
            return -ops.largest(xp.where(is_other, -relative, -xp.inf), axis=0)

        return xp.where(self.sizes > 0, ops.map_in_turn(of_cluster, places), xp.inf)


@dataclass(frozen=True)
class _Separation(Clusters):
    """`pred` is each sample's cluster, and the extra `features` its vector. All are kept.

    Args:
        num_features: The length of a vector.
        capacity: The rows of a buffer for them. By default the state grows.
    """

    num_features: int
    _: KW_ONLY
    capacity: int | None = None

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        whole_number("num_features", self.num_features)

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {
            "features": Vectors((self.num_features,), capacity=self.capacity),
            "clusters": kinds.Samples(capacity=self.capacity),
            "unit": UnitWeight(),
        }

    def measure(self, batch: Batch, pred: Array, features: Array) -> Mapping[str, Any]:
        shape = (*pred.shape, self.num_features)
        if not shapes_match(features.shape, shape):
            raise InputError(
                f"features has shape {tuple(features.shape)}, but must have {shape}: a vector of "
                "num_features for each cluster label in pred"
            )
        features, clusters = batch.xp.reshape(features, shape), self._clusters(batch, pred)
        return {"features": {"value": features}, "clusters": {"value": clusters}, "unit": clusters}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, unit, size = ops.xp, totals["unit"], self.num_clusters
        weights = xp.astype(totals["clusters"]["weight"], unit.dtype) / unit
        cluster = xp.astype(totals["clusters"]["value"], ops.index_dtype(unit))
        sizes, counts = ops.segment_sum(weights, cluster, size), weights != 0

        given = totals["features"]["value"]  # whose padding may be NaN
        features = ops.with_fast_path(
            lambda: (given, counts), lambda: xp.where(counts[:, None], given, 0.0), given
        )
        if unit.dtype != xp.float64 and 0 not in features.shape:  # no score depends on the scale
            flat = normalize_peak(ops, xp.reshape(features, (-1,)))  # so its squares stay in range
            features = xp.reshape(flat, tuple(features.shape))
        divisors = xp.where(sizes > 0, sizes, 1.0)
        centroids, squares = ops.centroids(weights, divisors, features, cluster)
        squares = xp.where(counts, squares, 0.0)
        score = self._of_clusters(ops, _Clustered(cluster, weights, squares, sizes, centroids))
        return xp.where(occurring(xp, sizes) > 1, score, xp.nan)

    def _of_clusters(self, ops: Kernels, own: _Clustered) -> Array:
        raise NotImplementedError


@built_in("calinski_harabasz")
@dataclass(frozen=True)
class CalinskiHarabasz(_Separation):
    """The variance between clusters over that within them. Higher is better.

    `pred` is each sample's cluster, and the extra `features` its vector. It keeps every sample.
    """

    def _of_clusters(self, ops: Kernels, own: _Clustered) -> Array:
        xp, size, clusters = ops.xp, ops.xp.sum(own.sizes), occurring(ops.xp, own.sizes)
        centre = xp.sum(own.sizes[:, None] * own.centroids, axis=0, keepdims=True) / size
        between = xp.sum(own.sizes * ops.squared_distance(own.centroids - centre)) / (clusters - 1)
        freedom = xp.where(size > clusters, size - clusters, xp.nan)
        return between / (xp.sum(own.weights * own.squares) / freedom)


@built_in("davies_bouldin")
@dataclass(frozen=True)
class DaviesBouldin(_Separation):
    """The mean over clusters of the worst ratio of two mean radii to their centroids' distance.

    Lower is better. The inputs are those of `CalinskiHarabasz`.
    """

    def _of_clusters(self, ops: Kernels, own: _Clustered) -> Array:
        xp = ops.xp
        total = ops.segment_sum(own.weights * xp.sqrt(own.squares), own.cluster, self.num_clusters)
        worst = 1 / own.least_over_others(ops, safe_divide(xp, total, own.sizes))
        return xp.sum(worst) / occurring(xp, own.sizes)


@built_in("dunn_index")
@dataclass(frozen=True)
class DunnIndex(_Separation):
    """The least distance between two centroids, over the greatest of a sample from its own.

    Higher is better. The inputs are those of `CalinskiHarabasz`.
    """

    def _of_clusters(self, ops: Kernels, own: _Clustered) -> Array:
        xp = ops.xp
        nearest = xp.min(own.least_over_others(ops, xp.full_like(own.sizes, 0.5)))
        with_zero = xp.concat([own.squares, xp.zeros_like(own.sizes[:1])])  # if there are none
        return nearest / xp.sqrt(ops.largest(with_zero, axis=0))

    result_is_extreme = True
