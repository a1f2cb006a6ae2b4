"""The tag `higher_is_better` points the way in which a better prediction moves the result."""

import dataclasses
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from tests.metrics.helpers import fed, reported
from tests.metrics.host_table import HOST_TABLE, objects
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._util import direction_at
from xutils.testing import check_metric

ROWS = [*TABLE, *HOST_TABLE]
PRED = np.random.default_rng(0).normal(size=20)

HIGHER = """Accuracy ExactMatch BalancedAccuracy Precision Recall Specificity F1 FBeta
    NegativePredictiveValue IoU Dice GeneralizedDice CohenKappa FleissKappa MatthewsCorrelation
    AUROC LogAUC AveragePrecision BoxAP MaskAP RecallAtPrecision PrecisionAtRecall
    SensitivityAtSpecificity SpecificityAtSensitivity LabelRankingAveragePrecision InceptionScore
    R2 ExplainedVariance Pearson Spearman Kendall Concordance CosineSimilarity PSNR SSIM MSSSIM SNR
    SISDR SISNR SDR STOI SegmentalSNR SourceAggregatedSDR ComplexSISNR PermutationInvariant BLEU
    ChrF ROUGE SQuAD EntityF1 PrecisionAtK RecallAtK HitRate MRR NDCG MAP RPrecision QueryAUROC
    MutualInfo NormalizedMutualInfo AdjustedMutualInfo RandIndex AdjustedRand FowlkesMallows
    ClusterAccuracy CalinskiHarabasz DunnIndex PassAtK MajorityVote MultipleChoice BERTScore
    PRDC"""
LOWER = """Loss CrossEntropy Perplexity BrierScore CalibrationError HingeLoss MAE MSE RMSE MAPE
    SMAPE WeightedMAPE MSLE LogCosh CRPS NormalizedRMSE MinkowskiDistance TweedieDeviance
    KLDivergence JSDivergence WER CER TER EER MinDCF STFTDistance FrechetDistance KernelDistance
    CoverageError LabelRankingLoss FallOut DaviesBouldin BitsPerByte LPIPS DISTS"""
NEITHER = """Mean Sum Min Max Std Quantile GradNorm ConfusionMatrix ConfusionCounts ROCCurve
    PrecisionRecallCurve ReliabilityCurve Association PerSample"""
PINNED = {
    **dict.fromkeys(HIGHER.split(), True),
    **dict.fromkeys(LOWER.split(), False),
    **dict.fromkeys(NEITHER.split()),
    "Disparity": {"ratio": True, "gap": False},
    "SurfaceDistance": {"hausdorff": False, "hd95": False, "assd": False, "surface_dice": True},
}
PASS_IT_ON = {
    "Bootstrap": M.Bootstrap,
    "Interval": M.Interval,
    "ByQuery": M.ByQuery,
    "Grouped": lambda metric: M.Grouped(metric, 2),
    "Running": lambda metric: M.Running(metric, 2),
}


def test_every_metric_has_its_direction_pinned():
    ours = {x.__name__ for x in M.registered().values() if x.__module__ == M.__name__}
    assert ours == PINNED.keys() | PASS_IT_ON.keys()
    found = {}
    for metric in [row.metric for row in ROWS if type(row.metric).__name__ in PINNED]:
        has_details = getattr(metric, "details", False)
        plain = dataclasses.replace(metric, details=False) if has_details else metric
        found[type(metric).__name__] = plain.higher_is_better
    assert found == PINNED


def test_details_have_directions_of_their_own():
    for metric, name in ((M.EER(details=True), "eer"), (M.WER(details=True), "deletions")):
        assert direction_at(metric.higher_is_better, name) is False
        assert direction_at(metric.higher_is_better, "threshold") is None
    assert M.Loss().on(loss="reward").higher_is_better is None


def perfect(pred, target):
    """The prediction that `target` asks for, in the form of `pred`. None if that is not simple."""
    if pred.dtype == object:
        if not isinstance(pred[0], str):
            return target if isinstance(pred[0], list) and isinstance(target[0], list) else None
        return objects(text if isinstance(text, str) else text[0] for text in target)
    if pred.shape == target.shape and pred.dtype.kind == "i":
        return np.minimum(target, pred.max())  # there may be fewer clusters than classes
    if pred.shape == target.shape:
        are_logits = pred.min() < 0 and np.allclose(target.sum(-1), 1)
        return np.log(target + 1e-9) if are_logits else target.astype(pred.dtype)
    if pred.shape[:-1] != target.shape:
        return None
    if target.dtype.kind == "f":  # an ensemble
        return np.broadcast_to(target[..., None], pred.shape)
    one_hot = np.eye(pred.shape[-1], dtype=pred.dtype)[target]
    return one_hot if pred.min() >= 0 else 9 * one_hot


def improved(row):
    inputs = row.inputs()
    if row.metric.higher_is_better is None or not {"pred", "target"} <= inputs.keys():
        return None
    pred, target = inputs["pred"], inputs["target"]
    if getattr(row.metric, "token_log_probs", False):
        return inputs | {"pred": 0 * pred}
    if isinstance(row.metric, M.MultipleChoice):
        return inputs | {"pred": perfect(pred, target) - 9}
    if getattr(row.metric, "shift", False) and target.dtype.kind == "i":
        target = np.roll(target, -1, axis=1)
    pred = perfect(pred, target)
    return None if pred is None else inputs | {"pred": pred}


IMPROVABLE = [row for row in ROWS if improved(row)]


@pytest.mark.parametrize("row", IMPROVABLE, ids=lambda row: row.name)
def test_a_better_prediction_moves_the_result_in_the_direction_of_the_tag(row):
    before, after = fed(row.metric, row.inputs()).compute(), reported(row.metric, improved(row))
    signs = {name: {True: 1, False: -1}.get(before.higher_is_better(name)) for name in before}
    gains = np.concatenate([np.ravel(s * (after[n] - before[n])) for n, s in signs.items() if s])
    gains = gains[~np.isnan(gains)]  # such as the interval of a perfect score
    assert gains.min() >= 0
    assert gains.max() > 0


def test_most_rows_are_improved():
    assert len(IMPROVABLE) > 90


@pytest.mark.parametrize("wrap", PASS_IT_ON.values(), ids=PASS_IT_ON)
def test_a_wrapper_passes_the_tag_on(wrap):
    assert wrap(M.HitRate(1)).higher_is_better is True
    assert wrap(M.FallOut(1)).higher_is_better is False


def test_nested_wrappers_pass_on_a_dict():
    tag = {"error": False, "hit": True}
    metric = M.mean_of(lambda x: {"error": x, "hit": x, "size": x}, higher_is_better=tag)
    nested = M.Grouped(M.Bootstrap(metric, 8), names=("en", "de"))
    report = fed(nested, {"values": PRED, "group": PRED > 0}).compute()
    names = ("/en/error/value", "/de/hit", "/de/size/value", "/en/hit/std_error")
    assert [report.higher_is_better(name) for name in names] == [False, True, None, None]


class Complement:
    def from_mean(self, xp, mean):
        return 1 - mean


def test_a_subclass_with_a_new_formula_does_not_inherit_the_tag():
    class Errors(M.Accuracy):
        def result(self, ops, totals):
            return 1 - super().result(ops, totals)

    class Mixed(Complement, M.MAE):
        pass

    class Renamed(M.MAE):
        pass

    class Stated(Errors):
        higher_is_better = False

    class Further(Stated):
        pass

    tags = [cls().higher_is_better for cls in (Errors, Mixed, Renamed, Stated, Further)]
    assert tags == [None, None, False, False, False]
    assert M.Bootstrap(Errors()).higher_is_better is None


def test_a_subclass_of_mean_keeps_its_tag():
    @dataclass(frozen=True)
    class Latency(M.Mean):
        higher_is_better = False

    assert Latency().higher_is_better is False


def doubled(values):
    return 2 * values


MEANS = {
    "Mean()": M.Mean,
    "MeanOf(function=doubled)": lambda **tag: M.mean_of(doubled, **tag),
    "MeanOfEach(function=doubled)": lambda **tag: M.mean_of_each(doubled, **tag),
}


@pytest.mark.parametrize("description", MEANS)
def test_a_mean_is_given_a_direction_without_a_change_of_its_state(description):
    plain, tagged = MEANS[description](), MEANS[description](higher_is_better=False)
    assert (plain.higher_is_better, tagged.higher_is_better) == (None, False)
    assert pickle.loads(pickle.dumps(tagged.on(values="x"))).higher_is_better is False
    state, resumed = fed(plain, {"values": PRED}).state_dict(), fed(tagged)
    assert state["metrics"] == {"": description}
    resumed.load_state_dict(state)
    np.testing.assert_equal(resumed.state_dict(), state)
    assert resumed.compute().higher_is_better("") is False


def tagged_with(tag):
    class Tagged(M.SampleMean):
        higher_is_better = tag

        def per_sample(self, batch, pred):
            return batch.ops.floating(pred)

    return Tagged()


@pytest.mark.parametrize("tag", ["min", 0, {"a": "max"}, {1: True}, [True], doubled])
def test_a_bad_value_of_the_tag_is_an_error(tag):
    makers = [tagged_with, *[lambda x, f=f: f(higher_is_better=x) for f in MEANS.values()]]
    for make in makers:
        with pytest.raises(ValueError, match="higher_is_better must be True, False"):
            make(tag)


def test_check_metric_finds_a_key_that_the_result_lacks():
    check_metric(tagged_with(True), PRED, backends=["numpy"])
    with pytest.raises(AssertionError, match=r"direction check.*'error' is not in"):
        check_metric(tagged_with({"error": False}), PRED, backends=["numpy"])
