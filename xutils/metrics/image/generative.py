"""Metrics of generated samples, computed from the features or logits of the user's network."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, field, replace
from typing import Any

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    Collected,
    InputSpec,
    Metric,
    built_in,
)
from xutils._util import check_choice, check_integer
from xutils.backend import Array, Kernels
from xutils.metrics import kinds
from xutils.metrics._common.bounds import AT_LEAST_ONE, FRACTION, NOT_NEGATIVE, ResultBounds
from xutils.metrics._common.entropies import entropy
from xutils.metrics._common.logits import (
    LOGITS,
    checked_from_logits,
    logits_ambiguity,
    vote_on_logits,
)
from xutils.metrics.image._feature_sets import SIDES, SampleMetric, as_vectors
from xutils.metrics.image._mmd import cmmd, kid
from xutils.metrics.image._neighbors import SCORES, neighbor_scores


@built_in("kernel_distance")
class KernelDistance(SampleMetric):
    """The squared maximum mean discrepancy of two sets of features, as in KID or CMMD.

    `mean(k(x, x')) + mean(k(y, y')) - 2 mean(k(x, y))`, where `x` is from `pred`, and `y` is from
    `target`.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both.

    KID is unbiased, so it can be negative. It is NaN unless each set has at least two samples. CMMD
    is biased, because each sample is also paired with itself. That adds up to `10 / N` for each set
    of `N` samples, so compare sets of equal size. To compare CMMD with a paper's, use that paper's
    CLIP model and its cropping and resizing.

    The time of `compute`, and of each resample of a `Bootstrap`, grows with the square of the
    number of samples. The exception is KID of many samples with at most 64 features, which takes
    linear time outside compiled code.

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
        return dict.fromkeys(SIDES, kinds.Samples((self.num_features,), capacity=self.capacity))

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
class PRDC(SampleMetric):
    """The `precision`, `recall`, `density` and `coverage` of generated samples' features.

    Each sample has an open ball that reaches to its `k`-th nearest neighbour in its own set.
    `precision = mean(a generated sample is in a real ball)`, and `recall` is the reverse. `density`
    is the mean number of real balls that hold a generated sample, divided by `k`. `coverage` is the
    share of real balls that hold a generated sample.

    `pred` holds the features of generated samples, and `target` the features of real samples. An
    update may pass either or both. The results are NaN unless each set has more than `k` samples.

    The results equal those of Naeem et al.'s package `prdc`. As in that package, a point on a
    ball's surface is outside the ball, whereas Kynkäänniemi et al. count it as inside. The
    difference matters only for tied or repeated features. `density` can exceed 1.

    Distances are computed in float64, and distances that differ only by rounding count as tied. A
    `compute` that is traced for a TPU uses float32. Distances are held in blocks of at most 1,024
    by 1,024, so they take little memory.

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
        return dict.fromkeys(SIDES, _Neighbors((self.num_features,), capacity=self.capacity))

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

    `pred` holds the classifier's logits. All samples are scored together. For the usual ten splits,
    use `Grouped(InceptionScore(num_classes), 10)`, pass `group=index % 10` to `update`, and take
    the mean and standard deviation of the ten results.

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
        scores = batch.ops.by_column(
            as_vectors(batch, "pred", pred, "num_classes", self.num_classes)
        )
        vote_on_logits(batch, scores, self.from_logits)
        probs, logs = (scores, None) if self.from_logits is False else batch.ops.softmax(scores)
        return {"chances": probs, "entropy": entropy(batch.ops, probs, logs)}

    def result(self, ops: Kernels, totals: Mapping[str, Array]) -> Array:
        return ops.xp.exp(entropy(ops, totals["chances"]) - totals["entropy"])

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return {LOGITS: logits_ambiguity(self.from_logits)}
