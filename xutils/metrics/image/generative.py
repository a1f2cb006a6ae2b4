"""Scores of generated samples, from the features or logits that a network of the user's gives."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, Covariance, Gaussian, Metric, built_in
from xutils._util import InputError, whole_number
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import AT_LEAST_ONE, NOT_NEGATIVE
from xutils.metrics._common.entropies import entropy
from xutils.metrics._common.float_range import check_moments, limits_of_moments
from xutils.metrics._common.logits import (
    LOGITS,
    checked_from_logits,
    logits_ambiguity,
    vote_on_logits,
)
from xutils.metrics.image._mmd import squared_discrepancy

_SIDES = ("pred", "target")
_MOST_FEATURES = 2**14  # whose covariances take 2 GiB each


@dataclass(frozen=True)
class _FeatureDistance(Metric):
    """A distance between the features of generated samples, `pred`, and of real ones, `target`.

    Args:
        num_features: The length of a sample's vector.
    """

    num_features: int

    batch_ndim = 2

    def check_options(self) -> None:
        whole_number("num_features", self.num_features)

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        given = {name: x for name, x in (("pred", pred), ("target", target)) if x is not None}
        if not given:
            raise InputError("needs features: of generated samples as pred, or of real as target")
        return {name: _vectors(batch, name, x, self.num_features) for name, x in given.items()}


def _vectors(batch: Batch, name: str, array: Array, size: int) -> Array:
    """(N, size), from which pooling may have left axes of length 1."""
    if array.ndim < 2 or size not in array.shape[1:] or math.prod(array.shape[1:]) != size:
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, but must be (samples, {size}): pass what your "
            "network makes of the samples, pooled to one vector each"
        )
    return batch.xp.reshape(array, (array.shape[0], size))


@built_in("frechet_distance")
@dataclass(frozen=True)
class FrechetDistance(_FeatureDistance):
    """The squared Fréchet distance between Gaussians fitted to the features, as FID is.

    `pred` holds those of generated samples and `target` those of real ones. Either may come alone.

    >>> metric = FrechetDistance(num_features=1)
    >>> state = metric.update(metric.init(), target=[[-1.0], [0.0], [1.0]])
    >>> round(float(metric.compute(metric.update(state, pred=[[1.0], [3.0], [5.0]]))), 6)
    10.0
    """

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        if self.num_features > _MOST_FEATURES:
            raise InputError(
                f"keeps a matrix of num_features squared, and takes at most {_MOST_FEATURES:,}, "
                f"got {self.num_features:,}: pool the features, or use KernelDistance"
            )

    def fields(self) -> Mapping[str, kinds.Kind]:
        return dict.fromkeys(_SIDES, Covariance(variables=self.num_features))

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        sides = super().measure(batch, pred, target)
        for features in sides.values():
            check_moments(batch, "features", features)
        return sides

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_moments("features")

    def result(self, ops: Kernels, totals: Mapping[str, Gaussian]) -> Array:
        xp, pred, target = ops.xp, totals["pred"], totals["target"]
        gap = (pred.mean - target.mean) + (pred.mean_rest - target.mean_rest)
        scatters = xp.stack([pred.scatter, target.scatter])
        freedom = xp.stack([pred.weight, target.weight])[:, None, None] - 1
        is_defined = xp.all(xp.isfinite(scatters)) & xp.all(freedom > 0)
        covariances = xp.where(is_defined, scatters / freedom, 0.0)  # LAPACK may not survive NaN
        ranks = xp.stack([pred.rows, target.rows]) - 1
        of_shapes = ops.in_float64(_squared_bures_distance, (covariances, ranks))
        return xp.where(is_defined, xp.sum(gap * gap) + of_shapes, xp.nan)


def _squared_bures_distance(ops: Kernels, covariances: Array, ranks: Array) -> Array:
    """tr(A) + tr(B) - 2 tr(sqrt(A B)), for two matrices of at most these ranks.

    With A = F F' and B = G G', the last trace is the sum of the singular values of F' G. Unlike
    a root of A B, that is well conditioned where the matrices are singular.
    """
    xp, factors = ops.xp, []
    if ranks.ndim > 1:  # one at a time, for batches of LAPACK's calls may hang in XLA
        each = zip(xp.unstack(covariances), xp.unstack(ranks), strict=True)
        return xp.stack([_squared_bures_distance(ops, *own) for own in each])
    for side in (0, 1):
        values, vectors = xp.linalg.eigh(covariances[side, ...])
        # Beyond the rank there is only rounding, which the root would magnify.
        from_top = xp.astype(values.shape[0] - ops.arange(values.shape[0], values), values.dtype)
        values = xp.where((from_top <= ranks[side]) & (values > 0), values, 0.0)
        factors.append(vectors * xp.sqrt(values)[None, :])
    first, second = factors
    shared = xp.sum(xp.linalg.svdvals(ops.weighted_sums(xp.matrix_transpose(first), second)))
    return xp.clip(xp.sum(first * first) + xp.sum(second * second) - 2 * shared, min=0.0)


@built_in("kernel_distance")
@dataclass(frozen=True)
class KernelDistance(_FeatureDistance):
    """The unbiased squared MMD of the features under a cubic kernel, as KID is.

    `pred` holds those of generated samples and `target` those of real ones. Either may come alone.
    It is of all pairs: the value that the usual mean over random subsets estimates.

    Args:
        capacity: The rows of a buffer for each side. By default the state grows.
    """

    _: KW_ONLY
    capacity: int | None = None

    def fields(self) -> Mapping[str, kinds.Kind]:
        return dict.fromkeys(_SIDES, kinds.Samples((self.num_features,), capacity=self.capacity))

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        return {name: {"value": x} for name, x in super().measure(batch, pred, target).items()}

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return squared_discrepancy(ops, totals["pred"], totals["target"])


@built_in("inception_score")
@dataclass(frozen=True)
class InceptionScore(Metric):
    """How sure a classifier is of each generated sample, and how varied over all: from 1 to C.

    `pred` holds its logits. The score is of the whole set; for splits, use `Grouped`.

    Args:
        num_classes: The number of logits a sample.
        from_logits: Whether `pred` is logits in place of probabilities. By default it is, and rows
            that are probabilities are an error.
    """

    num_classes: int
    _: KW_ONLY
    from_logits: bool | None = field(default=None, metadata={READ_AS: True})

    batch_ndim = 2
    result_bounds = AT_LEAST_ONE

    def check_options(self) -> None:
        whole_number("num_classes", self.num_classes, least=2)
        object.__setattr__(self, "from_logits", checked_from_logits(self.from_logits))

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"chances": kinds.Mean((self.num_classes,)), "entropy": kinds.Mean()}

    def measure(self, batch: Batch, pred: Array) -> Mapping[str, Array]:
        scores = batch.ops.by_column(_vectors(batch, "pred", pred, self.num_classes))
        vote_on_logits(batch, scores, self.from_logits)
        chances, logs = (scores, None) if self.from_logits is False else batch.ops.softmax(scores)
        return {"chances": chances, "entropy": entropy(batch.ops, chances, logs)}

    def result(self, ops: Kernels, totals: Mapping[str, Array]) -> Array:
        return ops.xp.exp(entropy(ops, totals["chances"]) - totals["entropy"])

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {LOGITS: logits_ambiguity(self.from_logits)}
