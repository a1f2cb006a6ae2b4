"""Whether higher or lower results are better, to catch a trainer that keeps the worst model."""

from collections.abc import Mapping

from xutils import metrics as M
from xutils._engine import Metric, plan_of

_WRAPPERS = (M.Bootstrap, M.ByQuery, M.Grouped, M.Interval, M.Running)
_LOWER_IS_BETTER = (
    *(M.Loss, M.CrossEntropy, M.Perplexity, M.BrierScore, M.CalibrationError, M.HingeLoss),
    *(M.MAE, M.MSE, M.RMSE, M.MAPE, M.SMAPE, M.WeightedMAPE, M.MSLE, M.LogCosh, M.CRPS),
    *(M.NormalizedRMSE, M.MinkowskiDistance, M.TweedieDeviance, M.KLDivergence, M.JSDivergence),
    *(M.WER, M.CER, M.TER, M.EER, M.MinDCF, M.STFTDistance, M.FrechetDistance, M.KernelDistance),
    *(M.CoverageError, M.LabelRankingLoss, M.FallOut, M.DaviesBouldin),
)
_HIGHER_IS_BETTER = (
    *(M.Accuracy, M.ExactMatch, M.BalancedAccuracy, M.Precision, M.Recall, M.Specificity, M.F1),
    *(M.FBeta, M.NegativePredictiveValue, M.IoU, M.Dice, M.GeneralizedDice, M.CohenKappa),
    *(M.MatthewsCorrelation, M.AUROC, M.LogAUC, M.AveragePrecision, M.BoxAP, M.MaskAP),
    *(M.RecallAtPrecision, M.PrecisionAtRecall, M.SensitivityAtSpecificity),
    *(M.SpecificityAtSensitivity, M.LabelRankingAveragePrecision, M.InceptionScore),
    *(M.R2, M.ExplainedVariance, M.Pearson, M.Spearman, M.Kendall, M.Concordance),
    *(M.CosineSimilarity, M.PSNR, M.SSIM, M.MSSSIM, M.SNR, M.SISDR, M.SISNR, M.SDR, M.STOI),
    *(M.SegmentalSNR, M.SourceAggregatedSDR, M.ComplexSISNR),
    *(M.BLEU, M.ChrF, M.ROUGE, M.SQuAD, M.EntityF1),
    *(M.PrecisionAtK, M.RecallAtK, M.HitRate, M.MRR, M.NDCG, M.MAP, M.RPrecision, M.QueryAUROC),
    *(M.MutualInfo, M.NormalizedMutualInfo, M.AdjustedMutualInfo, M.RandIndex, M.AdjustedRand),
    *(M.FowlkesMallows, M.ClusterAccuracy, M.CalinskiHarabasz, M.DunnIndex),
)
# Parts of a result that do not share the direction of the score itself.
_UNDIRECTED_PARTS = {"std_error", "undefined", "threshold", "wip", "hits"}


def higher_is_better(metrics: Mapping[str, Metric], result: str) -> bool | None:
    """Look up a result such as "acc/top1". None means unknown, or up to the user's aim."""
    names = [name for name in metrics if f"{result}/".startswith(f"{name}/")]
    if not names:
        return None
    name = max(names, key=len)
    metric, keys = metrics[name], result[len(name) :].split("/")
    while type(metric) in _WRAPPERS:
        metric = metric.metric  # type: ignore[attr-defined]
    # A Loss that reads a custom input may be the mean of anything.
    if _UNDIRECTED_PARTS.intersection(keys) or "loss" in plan_of(metric).inputs.sources:
        return None
    if type(metric) is M.SurfaceDistance:
        return "surface_dice" in keys
    if type(metric) in _LOWER_IS_BETTER:
        return False
    return True if type(metric) in _HIGHER_IS_BETTER else None
