"""Metrics, written once against the array API: functions, and classes with a pure state."""

from xutils.metrics import kinds
from xutils.metrics._base import Metric
from xutils.metrics._batch import Batch
from xutils.metrics._pixels import benchmark_options, luma
from xutils.metrics._registry import create, register, registered
from xutils.metrics._sample_mean import mean_of
from xutils.metrics.agreement import BalancedAccuracy, CohenKappa, MatthewsCorrelation
from xutils.metrics.audio import (
    SISDR,
    SISNR,
    SNR,
    PermutationInvariant,
    SegmentalSNR,
    STFTDistance,
    permutation_invariant,
    segmental_snr,
    si_sdr,
    si_snr,
    snr,
    stft_distance,
)
from xutils.metrics.basic import Max, Mean, Min, Std, Sum
from xutils.metrics.confusion import (
    F1,
    ConfusionMatrix,
    Dice,
    FBeta,
    IoU,
    Precision,
    Recall,
    Specificity,
)
from xutils.metrics.curves import (
    AUROC,
    AveragePrecision,
    PrecisionRecallCurve,
    ROCCurve,
    auroc,
    average_precision,
)
from xutils.metrics.image import MSSSIM, PSNR, SSIM, ms_ssim, psnr, ssim
from xutils.metrics.interval import Interval
from xutils.metrics.loss import GradNorm, Loss
from xutils.metrics.probability import (
    BrierScore,
    CalibrationError,
    CrossEntropy,
    Perplexity,
    ReliabilityCurve,
    cross_entropy,
)
from xutils.metrics.ranking import MRR, NDCG, HitRate, PrecisionAtK, RecallAtK
from xutils.metrics.regression import (
    MAE,
    MAPE,
    MSE,
    R2,
    RMSE,
    CosineSimilarity,
    ExplainedVariance,
    Pearson,
    Spearman,
    cosine_similarity,
)
from xutils.metrics.top_k import Accuracy, accuracy
from xutils.metrics.wrappers import Grouped, PerSample

__all__ = [
    "AUROC",
    "F1",
    "MAE",
    "MAPE",
    "MRR",
    "MSE",
    "MSSSIM",
    "NDCG",
    "PSNR",
    "R2",
    "RMSE",
    "SISDR",
    "SISNR",
    "SNR",
    "SSIM",
    "Accuracy",
    "AveragePrecision",
    "BalancedAccuracy",
    "Batch",
    "BrierScore",
    "CalibrationError",
    "CohenKappa",
    "ConfusionMatrix",
    "CosineSimilarity",
    "CrossEntropy",
    "Dice",
    "ExplainedVariance",
    "FBeta",
    "GradNorm",
    "Grouped",
    "HitRate",
    "Interval",
    "IoU",
    "Loss",
    "MatthewsCorrelation",
    "Max",
    "Mean",
    "Metric",
    "Min",
    "Pearson",
    "PerSample",
    "PermutationInvariant",
    "Perplexity",
    "Precision",
    "PrecisionAtK",
    "PrecisionRecallCurve",
    "ROCCurve",
    "Recall",
    "RecallAtK",
    "ReliabilityCurve",
    "STFTDistance",
    "SegmentalSNR",
    "Spearman",
    "Specificity",
    "Std",
    "Sum",
    "accuracy",
    "auroc",
    "average_precision",
    "benchmark_options",
    "cosine_similarity",
    "create",
    "cross_entropy",
    "kinds",
    "luma",
    "mean_of",
    "ms_ssim",
    "permutation_invariant",
    "psnr",
    "register",
    "registered",
    "segmental_snr",
    "si_sdr",
    "si_snr",
    "snr",
    "ssim",
    "stft_distance",
]
