"""Metrics of class labels and class scores, for classification and segmentation."""

# mypy: implicit-reexport

from xutils.metrics.classification._stat_scores import StatScores
from xutils.metrics.classification.accuracies import Accuracy, ExactMatch, accuracy
from xutils.metrics.classification.agreement import (
    BalancedAccuracy,
    CohenKappa,
    FleissKappa,
    MatthewsCorrelation,
)
from xutils.metrics.classification.calibration import BrierScore, CalibrationError, ReliabilityCurve
from xutils.metrics.classification.confusion import ConfusionCounts, ConfusionMatrix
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
from xutils.metrics.classification.log_loss import (
    CrossEntropy,
    LikelihoodMetric,
    LogLossMetric,
    cross_entropy,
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
from xutils.metrics.classification.overlap import Dice, GeneralizedDice, IoU
from xutils.metrics.classification.precision_recall import (
    F1,
    FBeta,
    NegativePredictiveValue,
    Precision,
    Recall,
    Specificity,
)
