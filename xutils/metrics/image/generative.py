"""Metrics of generated samples, computed from the features or logits of the user's network."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from xutils._engine import READ_AS, Ambiguity, Batch, Covariance, Gaussian, Metric, built_in
from xutils._util import InputError, check_integer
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
_MAX_FEATURES = 2**14  # each covariance matrix then takes 2 GiB


@dataclass(frozen=True)
class _FeatureDistance(Metric):
    """The abstract base of a distance between the features of generated and of real samples.

    Args:
        num_features: The length of each sample's feature vector.
    """

    num_features: int

    higher_is_better = False

    def check_options(self) -> None:
        check_integer("num_features", self.num_features)

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        given = {name: x for name, x in (("pred", pred), ("target", target)) if x is not None}
        if not given:
            raise InputError("needs features: pass generated ones as pred, or real ones as target")
        return {
            name: _vectors(batch, name, x, "num_features", self.num_features)
            for name, x in given.items()
        }


def _vectors(batch: Batch, name: str, array: Array, option: str, size: int) -> Array:
    """Reshape to (N, size), dropping the axes of length 1 that pooling may have left."""
    if array.ndim < 2 or size not in array.shape[1:] or math.prod(array.shape[1:]) != size:
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, but {option}={size} needs (samples, {size}): "
            f"pass your network's outputs as one vector per sample, and its length as {option}"
        )
    return batch.xp.reshape(array, (array.shape[0], size))


@built_in("frechet_distance")
class FrechetDistance(_FeatureDistance):
    """The squared Fréchet distance between Gaussians fitted to two sets of features, as in FID.

    `|m1 - m2|^2 + tr(C1 + C2 - 2 sqrt(C1 C2))`, for the sets' means `m` and sample covariances `C`.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both.

    Reference: Heusel et al., "GANs Trained by a Two Time-Scale Update Rule Converge to a Local Nash
    Equilibrium", 2017.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"fid": M.FrechetDistance(num_features=1)})
    >>> evaluator.update(target=[[-1.0], [0.0], [1.0]])  # mean 0, variance 1
    >>> evaluator.update(pred=[[1.0], [3.0], [5.0]])  # mean 3, variance 4
    >>> round(evaluator.compute()["fid"], 3)
    10.0
    """

    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        if self.num_features > _MAX_FEATURES:
            raise InputError(
                f"keeps a matrix of num_features squared, and takes at most {_MAX_FEATURES:,}, "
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
        dof = xp.stack([pred.weight, target.weight])[:, None, None] - 1
        is_defined = xp.all(xp.isfinite(scatters)) & xp.all(dof > 0)
        covariances = xp.where(is_defined, scatters / dof, 0.0)  # NaN can crash LAPACK
        ranks = xp.stack([pred.rows, target.rows]) - 1
        bures = ops.in_float64(_squared_bures_distance, (covariances, ranks))
        return xp.where(is_defined, xp.sum(gap * gap) + bures, xp.nan)


def _squared_bures_distance(ops: Kernels, covariances: Array, ranks: Array) -> Array:
    """tr(A) + tr(B) - 2 tr(sqrt(A B)), for two `covariances` whose ranks are at most `ranks`.

    With A = F F' and B = G G', the last trace is the sum of the singular values of F' G. Unlike
    the square root of A B, that sum is well conditioned even for singular matrices.
    """
    xp, factors = ops.xp, []
    if ranks.ndim > 1:  # loop, because batched LAPACK calls can hang in XLA
        pairs = zip(xp.unstack(covariances), xp.unstack(ranks), strict=True)
        return xp.stack([_squared_bures_distance(ops, *pair) for pair in pairs])
    for side in (0, 1):
        values, vectors = xp.linalg.eigh(covariances[side, ...])
        # Eigenvalues beyond the rank are rounding errors, which the square root would magnify.
        from_top = xp.astype(values.shape[0] - ops.arange(values.shape[0], values), values.dtype)
        values = xp.where((from_top <= ranks[side]) & (values > 0), values, 0.0)
        factors.append(vectors * xp.sqrt(values)[None, :])
    first, second = factors
    shared = xp.sum(xp.linalg.svdvals(ops.weighted_sums(xp.matrix_transpose(first), second)))
    return xp.clip(xp.sum(first * first) + xp.sum(second * second) - 2 * shared, min=0.0)


@built_in("kernel_distance")
class KernelDistance(_FeatureDistance):
    """The unbiased squared maximum mean discrepancy of two sets of features, as in KID.

    `mean(k(x, x')) + mean(k(y, y')) - 2 mean(k(x, y))`, where `x` is from `pred`, `y` is from
    `target`, and `k(x, y) = (dot(x, y) / num_features + 1)^3`. The first two means are over all
    pairs of different samples, and the third is over all pairs. This gives the value that the usual
    mean over random subsets estimates.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both.

    Reference: Bińkowski et al., "Demystifying MMD GANs", 2018.

    Args:
        capacity: The size of a fixed buffer for each set, in samples. By default the state grows.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kid": M.KernelDistance(num_features=1)})
    >>> evaluator.update([[1.0], [1.0]], [[0.0], [0.0]])
    >>> round(evaluator.compute()["kid"], 3)  # 8 + 1 - 2 * 1
    7.0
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
class InceptionScore(Metric):
    """The Inception Score of generated samples, from 1 to `num_classes`.

    `exp(mean(KL(p || mean(p))))`, where `p` is a classifier's distribution for a sample. The score
    is high if the classifier is confident of each sample and the classes vary between samples.

    `pred` holds the classifier's logits. All samples are scored together; for splits, use
    `Grouped`.

    Reference: Salimans et al., "Improved Techniques for Training GANs", 2016.

    Args:
        num_classes: The number of logits per sample.
        from_logits: Whether `pred` holds logits instead of probabilities. None means logits, and
            makes it an error if the rows look like probabilities.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"is": M.InceptionScore(num_classes=2, from_logits=False)})
    >>> evaluator.update([[1.0, 0.0], [0.0, 1.0]])
    >>> round(evaluator.compute()["is"], 3)
    2.0
    """

    num_classes: int
    _: KW_ONLY
    from_logits: bool | None = field(default=None, metadata={READ_AS: True})

    higher_is_better = True
    result_bounds = AT_LEAST_ONE

    def check_options(self) -> None:
        check_integer("num_classes", self.num_classes, least=2)
        object.__setattr__(self, "from_logits", checked_from_logits(self.from_logits))

    def fields(self) -> Mapping[str, kinds.Kind]:
        return {"chances": kinds.Mean((self.num_classes,)), "entropy": kinds.Mean()}

    def measure(self, batch: Batch, pred: Array) -> Mapping[str, Array]:
        scores = batch.ops.by_column(_vectors(batch, "pred", pred, "num_classes", self.num_classes))
        vote_on_logits(batch, scores, self.from_logits)
        probs, logs = (scores, None) if self.from_logits is False else batch.ops.softmax(scores)
        return {"chances": probs, "entropy": entropy(batch.ops, probs, logs)}

    def result(self, ops: Kernels, totals: Mapping[str, Array]) -> Array:
        return ops.xp.exp(entropy(ops, totals["chances"]) - totals["entropy"])

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {LOGITS: logits_ambiguity(self.from_logits)}
