"""Scores of clusters without true classes: how compact and how far apart the clusters are."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from xutils._engine import Batch, UnitWeight, Vectors, built_in, shapes_match
from xutils._util import InputError, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics._common.division import safe_divide
from xutils.metrics._common.vectors import normalize_peak
from xutils.metrics.clustering._contingency import ClusterMetric, count_nonzero


class _ClusterStats(NamedTuple):
    cluster: Array
    weights: Array
    """Each sample's weight, scaled so that 1 stands for one sample."""
    squares: Array
    """Each sample's squared distance from its centroid, or 0 if the sample is masked."""
    sizes: Array
    centroids: Array

    def nearest_centroid(self, ops: Kernels, radii: Array) -> Array:
        """For each cluster i, find the least `distance(i, j) / (radii[i] + radii[j])`, j != i.

        Distances are between centroids. Empty clusters are skipped as j, and get infinity as i.
        """
        xp, indices = ops.xp, ops.arange(self.sizes.shape[0], self.sizes)

        def nearest_to(index: Array) -> Array:
            center, radius = (xp.take(x, index[None], axis=0) for x in (self.centroids, radii))
            distances = xp.sqrt(ops.squared_distance(self.centroids - center))
            is_other = (indices != index) & (self.sizes > 0)
            relative = xp.where(distances == 0, 0.0, distances / (radii + radius))
            return -ops.max_or_nan(xp.where(is_other, -relative, -xp.inf), axis=0)

        return xp.where(self.sizes > 0, ops.map_sequentially(nearest_to, indices), xp.inf)


@dataclass(frozen=True)
class _Separation(ClusterMetric):
    """Base of the scores of cluster labels and feature vectors, whose state keeps every sample.

    Args:
        num_features: The length of a feature vector.
        capacity: The number of samples to preallocate room for. By default the state grows.
    """

    num_features: int
    _: KW_ONLY
    capacity: int | None = None

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        check_integer("num_features", self.num_features)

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
        features, clusters = batch.xp.reshape(features, shape), self._cluster_ids(batch, pred)
        return {"features": {"value": features}, "clusters": {"value": clusters}, "unit": clusters}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        xp, unit, size = ops.xp, totals["unit"], self.num_clusters
        weights = xp.astype(totals["clusters"]["weight"], unit.dtype) / unit
        cluster = xp.astype(totals["clusters"]["value"], ops.index_dtype(unit))
        sizes, is_kept = ops.segment_sum(weights, cluster, size), weights != 0

        given = totals["features"]["value"]  # masked rows may hold NaN
        features = ops.with_fast_path(
            lambda: (given, is_kept), lambda: xp.where(is_kept[:, None], given, 0.0), given
        )
        # Rescaling changes no score, and keeps the squares in float32's range.
        if unit.dtype != xp.float64 and 0 not in features.shape:
            flat = normalize_peak(ops, xp.reshape(features, (-1,)))
            features = xp.reshape(flat, tuple(features.shape))
        divisors = xp.where(sizes > 0, sizes, 1.0)
        centroids, squares = ops.centroids(weights, divisors, features, cluster)
        squares = xp.where(is_kept, squares, 0.0)
        score = self._score(ops, _ClusterStats(cluster, weights, squares, sizes, centroids))
        return xp.where(count_nonzero(xp, sizes) > 1, score, xp.nan)

    def _score(self, ops: Kernels, stats: _ClusterStats) -> Array:
        raise NotImplementedError


@built_in("calinski_harabasz")
class CalinskiHarabasz(_Separation):
    """The ratio of the variance between clusters to the variance within them. Higher is better.

    `(between / (k - 1)) / (within / (n - k))`, for `n` samples in `k` clusters. `within` sums each
    sample's squared distance from its centroid, and `between` sums the squared distance of each
    sample's centroid from the overall mean.

    `pred` is each sample's cluster, and the keyword argument `features` is its vector. The state
    keeps every sample. The result is NaN with fewer than two clusters.

    If the clusters have no spread, the result is infinite, where scikit-learn gives 1.

    Reference: Caliński and Harabasz, "A dendrite method for cluster analysis", 1974.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"ch": M.CalinskiHarabasz(num_clusters=2, num_features=1)})
    >>> evaluator.update([0, 0, 1, 1], features=[[0.0], [2.0], [10.0], [12.0]])
    >>> round(evaluator.compute()["ch"], 4)
    50.0
    """

    higher_is_better = True

    def _score(self, ops: Kernels, stats: _ClusterStats) -> Array:
        xp, size, k = ops.xp, ops.xp.sum(stats.sizes), count_nonzero(ops.xp, stats.sizes)
        center = xp.sum(stats.sizes[:, None] * stats.centroids, axis=0, keepdims=True) / size
        between = xp.sum(stats.sizes * ops.squared_distance(stats.centroids - center)) / (k - 1)
        dof = xp.where(size > k, size - k, xp.nan)
        return between / (xp.sum(stats.weights * stats.squares) / dof)


@built_in("davies_bouldin")
class DaviesBouldin(_Separation):
    """The mean similarity of each cluster to its most similar cluster. Lower is better.

    `mean_i max_j (radius[i] + radius[j]) / distance(centroid[i], centroid[j])`, for `j != i`. A
    cluster's radius is the mean Euclidean distance of its samples from its centroid.

    `pred` is each sample's cluster, and the keyword argument `features` is its vector. The state
    keeps every sample. The result is NaN with fewer than two clusters.

    If two clusters have the same centroid, the result is infinite, where scikit-learn skips that
    pair.

    Reference: Davies and Bouldin, "A cluster separation measure", 1979.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"db": M.DaviesBouldin(num_clusters=2, num_features=1)})
    >>> evaluator.update([0, 0, 1, 1], features=[[0.0], [2.0], [10.0], [12.0]])
    >>> round(evaluator.compute()["db"], 4)
    0.2
    """

    higher_is_better = False

    def _score(self, ops: Kernels, stats: _ClusterStats) -> Array:
        xp, distances = ops.xp, ops.xp.sqrt(stats.squares)
        total = ops.segment_sum(stats.weights * distances, stats.cluster, self.num_clusters)
        worst = 1 / stats.nearest_centroid(ops, safe_divide(xp, total, stats.sizes))
        return xp.sum(worst) / count_nonzero(xp, stats.sizes)


@built_in("dunn_index")
class DunnIndex(_Separation):
    """The Dunn index, in its variant with centroids. Higher is better.

    `min distance between two centroids / max distance of a sample from its centroid`, with
    Euclidean distances.

    `pred` is each sample's cluster, and the keyword argument `features` is its vector. The state
    keeps every sample. The result is NaN with fewer than two clusters.

    Reference: torchmetrics' `DunnIndex`.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"dunn": M.DunnIndex(num_clusters=2, num_features=1)})
    >>> evaluator.update([0, 0, 1, 1], features=[[0.0], [2.0], [10.0], [12.0]])
    >>> round(evaluator.compute()["dunn"], 4)
    10.0
    """

    higher_is_better = True
    result_is_extreme = True

    def _score(self, ops: Kernels, stats: _ClusterStats) -> Array:
        xp = ops.xp
        nearest = xp.min(stats.nearest_centroid(ops, xp.full_like(stats.sizes, 0.5)))
        with_zero = xp.concat([stats.squares, xp.zeros_like(stats.sizes[:1])])  # never empty
        return nearest / xp.sqrt(ops.max_or_nan(with_zero, axis=0))
