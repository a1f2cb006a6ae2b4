"""Metrics of generated samples, computed from the features or logits of the user's network."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, cast

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    Collected,
    Covariance,
    Gaussian,
    InputSpec,
    Metric,
    Plan,
    WrapperSpec,
    built_in,
    describe,
    plan_of,
)
from xutils._util import InputError, PathLike, check_choice, check_integer, warn_caller
from xutils.backend import Array, Kernels, host
from xutils.metrics import kinds
from xutils.metrics._common.bounds import AT_LEAST_ONE, FRACTION, NOT_NEGATIVE, ResultBounds
from xutils.metrics._common.entropies import entropy
from xutils.metrics._common.float_range import check_moments, limits_of_moments
from xutils.metrics._common.logits import (
    LOGITS,
    checked_from_logits,
    logits_ambiguity,
    vote_on_logits,
)
from xutils.metrics.image._frechet import squared_frechet_distance
from xutils.metrics.image._mmd import cmmd, kid
from xutils.metrics.image._neighbors import SCORES, neighbor_scores
from xutils.metrics.image._statistics_file import Statistics, write_statistics

_SIDES = ("pred", "target")
_MAX_FEATURES = 2**14  # each covariance matrix then takes 2 GiB


@dataclass(frozen=True)
class _FeatureMetric(Metric):
    """The abstract base of the metrics that compare the features of generated and real samples.

    Args:
        num_features: The length of each sample's feature vector.
    """

    num_features: int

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

    def _wrapper_spec(self) -> WrapperSpec:
        return replace(super()._wrapper_spec(), finish=_finish)


def _finish(plan: Plan, saved: dict[str, Any], _: int | None) -> tuple[Any, None]:
    """Explain the NaN of an empty side. It is no error, since a run may gather one side alone."""
    result = plan.finish(saved)
    if isinstance(plan.metric, _FeatureMetric) and "target" in saved:
        totals = plan.validated_totals(saved)[1]
        empty = [side for side in _SIDES if _is_empty(totals[side])]
        if len(empty) == 1:
            warn_caller(
                f"{type(plan.metric).__name__} is NaN, since {empty[0]} has no samples: write "
                "update(pred=generated) and update(target=real)"
            )
    return result, None


def _is_empty(total: Gaussian | Mapping[str, Array]) -> bool:
    return not (total.weight if isinstance(total, Gaussian) else total["weight"]).any()


class _SampleMetric(_FeatureMetric):
    """The abstract base of the feature metrics that keep every sample."""

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        return {name: {"value": x} for name, x in super().measure(batch, pred, target).items()}


def _vectors(batch: Batch, name: str, array: Array, option: str, size: int) -> Array:
    """Reshape to (N, size), dropping the axes of length 1 that pooling may have left."""
    if array.ndim < 2 or size not in array.shape[1:] or math.prod(array.shape[1:]) != size:
        raise InputError(
            f"{name} has shape {tuple(array.shape)}, but {option}={size} needs (samples, {size}): "
            f"pass your network's outputs as one vector per sample, and its length as {option}"
        )
    return batch.xp.reshape(array, (array.shape[0], size))


@built_in("frechet_distance")
class FrechetDistance(_FeatureMetric):
    """The squared Fréchet distance between Gaussians fitted to two sets of features, as in FID.

    `|m1 - m2|^2 + tr(C1 + C2 - 2 sqrt(C1 C2))`, for the sets' means `m` and sample covariances `C`.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both.

    Reference: Heusel et al., "GANs Trained by a Two Time-Scale Update Rule Converge to a Local Nash
    Equilibrium", 2017.

    Args:
        reference: The statistics of the real samples, in place of `target`: an `.npz` file of `mu`
            and `sigma`, as pytorch-fid or `save_statistics` writes it, or a dict of the two.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"fid": M.FrechetDistance(num_features=1)})
    >>> evaluator.update(target=[[-1.0], [0.0], [1.0]])  # mean 0, variance 1
    >>> evaluator.update(pred=[[1.0], [3.0], [5.0]])  # mean 3, variance 4
    >>> round(evaluator.compute()["fid"], 3)
    10.0
    """

    reference: PathLike | Mapping[str, Any] | Statistics | None = None

    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    def check_options(self) -> None:
        super().check_options()
        if self.num_features > _MAX_FEATURES:
            raise InputError(
                f"keeps a matrix of num_features squared, and takes at most {_MAX_FEATURES:,}, "
                f"got {self.num_features:,}: pool the features, or use KernelDistance"
            )
        if self.reference is not None:
            object.__setattr__(self, "reference", _statistics(self.reference, self.num_features))

    def fields(self) -> Mapping[str, kinds.Kind]:
        sides = _SIDES if self.reference is None else ("pred",)
        return {self._field(side): Covariance(variables=self.num_features) for side in sides}

    def _field(self, side: str) -> str:
        """Name a side's field after the reference, so that the state fits no other reference."""
        if self.reference is None:
            return side
        return f"{side}_against_{cast(Statistics, self.reference).digest}"

    def measure(self, batch: Batch, pred: Array = None, target: Array = None) -> Mapping[str, Any]:
        if self.reference is not None and target is not None:
            raise InputError(
                "got target, but reference= stands for the real samples: leave out one of them. "
                "If target is for other metrics, write .on(target=None)"
            )
        if self.reference is not None and pred is None and "target" in dict(self._sources):
            return {}  # the batch holds only the target of other metrics
        sides = super().measure(batch, pred, target)
        for features in sides.values():
            check_moments(batch, "features", features)
        return {self._field(side): features for side, features in sides.items()}

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return limits_of_moments("features")

    def result(self, ops: Kernels, totals: Mapping[str, Gaussian]) -> Array:
        pred, reference = totals[self._field("pred")], cast("Statistics | None", self.reference)
        target = totals["target"] if reference is None else reference.as_gaussian(ops, pred.mean)
        return squared_frechet_distance(ops, pred, target)

    def save_statistics(
        self, state: Mapping[str, Any], path: PathLike, side: str = "target"
    ) -> None:
        """Write one side's `mu` and `sigma` in float64, for `reference=` or for pytorch-fid.

        Args:
            state: What `update`, `merge` or `sync` gave, or the `state_dict()` of an `Evaluator`
                that has this metric.
            path: The file to write, which ends in `.npz`.
            side: "target" for the real samples, or "pred" for the generated ones.
        """
        check_choice("side", side, _SIDES if self.reference is None else ("pred",))
        _, totals = plan_of(self).validated_totals(self._fields_in(state))
        total = totals[self._field(side)]
        if total.rows < 2 or total.weight <= 1:
            raise InputError(
                f"{side} has {total.rows:.0f} samples of weight {total.weight:g}, but a covariance "
                f"needs two: update with {side}=features, or choose the other side with side="
            )
        write_statistics(path, total)

    def _fields_in(self, state: Mapping[str, Any]) -> dict[str, Any]:
        plan, own = plan_of(self), describe(self)
        if isinstance(state, Mapping) and "bad_weights" in state:
            return plan.fields_on(host(), dict(state), None)
        if not isinstance(state, Mapping) or not {"metrics", "fields"} <= set(state):
            raise InputError(
                "save_statistics takes a state: pass evaluator.state_dict(), or what "
                "metric.update made of metric.init()"
            )
        names = [name for name, stored in state["metrics"].items() if stored == own]
        if len(names) != 1:
            raise InputError(
                f"the evaluator must have {own} once, but it has {state['metrics']}: call "
                "save_statistics on its own metric, which no wrapper may enclose"
            )
        # "echo" holds the samples that this process shares with another, as `compute` counts them.
        return plan.merge_saved(
            *[state[key][names[0]] for key in ("fields", "echo") if key in state]
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the reference's arrays, so that the pickle needs no file and no private class."""
        state = super().__getstate__()
        if isinstance(self.reference, Statistics):
            state["reference"] = {"mu": self.reference.mu, "sigma": self.reference.sigma}
        return state


def _statistics(reference: object, num_features: int) -> Statistics:
    if isinstance(reference, (str, os.PathLike)):
        reference = Statistics.read(reference)
    elif isinstance(reference, Mapping):
        reference = Statistics(reference, "reference")
    if not isinstance(reference, Statistics):
        raise InputError(
            "reference must be the path of an .npz file, or a dict of mu and sigma, got "
            f"{type(reference).__name__}"
        )
    if reference.width != num_features:
        raise InputError(
            f"reference has statistics of {reference.width} features, but num_features="
            f"{num_features}: use statistics from the same network and layer"
        )
    return reference


@built_in("kernel_distance")
class KernelDistance(_SampleMetric):
    """The squared maximum mean discrepancy of two sets of features, as in KID or CMMD.

    `mean(k(x, x')) + mean(k(y, y')) - 2 mean(k(x, y))`, where `x` is from `pred`, and `y` is from
    `target`.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both.

    Reference: Bińkowski et al., "Demystifying MMD GANs", 2018. Jayasumana et al., "Rethinking FID:
    Towards a Better Evaluation Metric for Image Generation", 2024.

    Args:
        capacity: The size of a fixed buffer for each set, in samples. By default the state grows.
        kernel: "kid" is `(dot(x, y) / num_features + 1)^3`, with the first two means over pairs of
            different samples. That is the unbiased value which the usual mean over random subsets
            estimates. "cmmd" is `1000 exp(-|x - y|^2 / 200)` of features scaled to length 1, with
            all means over all pairs. That is the biased value which the port `clip-mmd` gives.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"kid": M.KernelDistance(num_features=1)})
    >>> evaluator.update([[1.0], [1.0]], [[0.0], [0.0]])
    >>> round(evaluator.compute()["kid"], 3)  # 8 + 1 - 2 * 1
    7.0
    """

    _: KW_ONLY
    capacity: int | None = None
    kernel: str = "kid"

    higher_is_better = False

    @property
    def result_bounds(self) -> ResultBounds:
        return NOT_NEGATIVE if self.kernel == "cmmd" else super().result_bounds

    def check_options(self) -> None:
        super().check_options()
        check_choice("kernel", self.kernel, ("kid", "cmmd"))

    def fields(self) -> Mapping[str, kinds.Kind]:
        return dict.fromkeys(_SIDES, kinds.Samples((self.num_features,), capacity=self.capacity))

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Array:
        return (cmmd if self.kernel == "cmmd" else kid)(ops, totals["pred"], totals["target"])


class _Neighbors(Collected):
    """Samples among which nearest neighbours are sought."""

    can_be_resampled = False
    why_not_resampled = (
        "a sample that is drawn twice would be its own nearest neighbour. Leave out Bootstrap, and "
        "score several sets of generated samples"
    )

    def _join(self, ops: Kernels, chunks: list[Array]) -> Array:
        return ops.xp.concat(chunks)  # in row-major order, since blocks of rows are read


@built_in("prdc")
class PRDC(_SampleMetric):
    """The `precision`, `recall`, `density` and `coverage` of generated samples' features.

    Each sample has an open ball that reaches to its `k`-th nearest neighbour in its own set.
    `precision = mean(a generated sample is in a real ball)`, and `recall` is the reverse. `density`
    is the mean number of real balls that hold a generated sample, divided by `k`. `coverage` is the
    share of real balls that hold a generated sample.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both. The results are NaN unless each set has more than `k` samples.

    Reference: Kynkäänniemi et al., "Improved Precision and Recall Metric for Assessing Generative
    Models", 2019. Naeem et al., "Reliable Fidelity and Diversity Metrics for Generative Models",
    2020.

    Args:
        k: Which neighbour sets a ball's radius. Kynkäänniemi et al. use 3, and Naeem et al. use 5.
        capacity: The size of a fixed buffer for each set, in samples. By default the state grows.

    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> evaluator = xu.Evaluator({"k1": M.PRDC(num_features=1, k=1)})
    >>> evaluator.update(target=[[0.0], [2.0], [10.0], [12.0]])
    >>> evaluator.update(pred=[[0.5], [1.5]])  # realistic, but only of one of the two modes
    >>> evaluator.compute()
    {'k1/precision': 1.0, 'k1/recall': 0.5, 'k1/density': 2.0, 'k1/coverage': 0.5}
    """

    k: int
    _: KW_ONLY
    capacity: int | None = None

    higher_is_better = True

    @property
    def result_bounds(self) -> ResultBounds:
        return {**dict.fromkeys(SCORES, FRACTION), "density": NOT_NEGATIVE}

    def check_options(self) -> None:
        super().check_options()
        check_integer("k", self.k)

    def fields(self) -> Mapping[str, kinds.Kind]:
        return dict.fromkeys(_SIDES, _Neighbors((self.num_features,), capacity=self.capacity))

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Mapping[str, Array]:
        return neighbor_scores(ops, totals["pred"], totals["target"], self.k)

    def _input_spec(self) -> InputSpec:
        message = (
            "counts nearest neighbours, for which weights have no meaning: leave samples out with "
            "mask=. If the weights are for other metrics, write .on(weights=None)"
        )
        return replace(super()._input_spec(), refused={"weights": message})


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
