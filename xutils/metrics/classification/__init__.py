"""Metrics of class labels and class scores, for classification and segmentation."""

from xutils.metrics.classification._stat_scores import StatScores
from xutils.metrics.classification.agreement import (
    BalancedAccuracy,
    CohenKappa,
    FleissKappa,
    MatthewsCorrelation,
)
from xutils.metrics.classification.confusion import (
    F1,
    ConfusionCounts,
    ConfusionMatrix,
    Dice,
    FBeta,
    GeneralizedDice,
    IoU,
    NegativePredictiveValue,
    Precision,
    Recall,
    Specificity,
)
from xutils.metrics.classification.curves import (
    AUROC,
    AveragePrecision,
    PrecisionRecallCurve,
    ROCCurve,
    auroc,
    average_precision,
)
from xutils.metrics.classification.hinge import HingeLoss
from xutils.metrics.classification.label_ranking import (
    CoverageError,
    LabelRankingAveragePrecision,
    LabelRankingLoss,
)
from xutils.metrics.classification.operating_points import (
    EER,
    LogAUC,
    MinDCF,
    PrecisionAtRecall,
    RecallAtPrecision,
    SensitivityAtSpecificity,
    SpecificityAtSensitivity,
)
from xutils.metrics.classification.probability import (
    BrierScore,
    CalibrationError,
    CrossEntropy,
    Perplexity,
    ReliabilityCurve,
    cross_entropy,
)
from xutils.metrics.classification.top_k import Accuracy, ExactMatch, accuracy

__all__ = [
    "AUROC",
    "EER",
    "F1",
    "Accuracy",
    "AveragePrecision",
    "BalancedAccuracy",
    "BrierScore",
    "CalibrationError",
    "CohenKappa",
    "ConfusionCounts",
    "ConfusionMatrix",
    "CoverageError",
    "CrossEntropy",
    "Dice",
    "ExactMatch",
    "FBeta",
    "FleissKappa",
    "GeneralizedDice",
    "HingeLoss",
    "IoU",
    "LabelRankingAveragePrecision",
    "LabelRankingLoss",
    "LogAUC",
    "MatthewsCorrelation",
    "MinDCF",
    "NegativePredictiveValue",
    "Perplexity",
    "Precision",
    "PrecisionAtRecall",
    "PrecisionRecallCurve",
    "ROCCurve",
    "Recall",
    "RecallAtPrecision",
    "ReliabilityCurve",
    "SensitivityAtSpecificity",
    "Specificity",
    "SpecificityAtSensitivity",
    "StatScores",
    "accuracy",
    "auroc",
    "average_precision",
    "cross_entropy",
]
