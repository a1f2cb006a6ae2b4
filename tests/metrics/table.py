"""Every metric of arrays, with inputs and an outside reference, for the shared tests."""

from functools import partial

import numpy as np
from scipy import special, stats
from sklearn import metrics as sk

from tests.metrics import references as ref
from tests.metrics.adapters import (
    bootstrapped,
    by_column,
    by_group,
    in_bins,
    of_decisions,
    of_pixels,
    of_top_class,
    one_vs_rest,
    sklearn,
    specificity,
    top_class_outcomes,
    top_k,
)
from tests.metrics.inputs import (
    CLASSES,
    binary,
    classes,
    clips,
    grouped,
    images,
    in_units,
    label_maps,
    logits,
    long_clips,
    losses,
    mixtures,
    multilabel,
    noisy,
    norms,
    positives,
    probabilities,
    queries,
    soft_labels,
    spectrograms,
    speech,
    tokens,
    values,
)
from tests.metrics.language_table import LANGUAGE_TABLE
from tests.metrics.row import Row
from tests.metrics.statistics_table import STATISTICS_TABLE
from tests.metrics.vision_table import VISION_TABLE
from xutils import metrics as M

TABLE = [
    Row("mean", M.Mean(), values, lambda values: values.mean(), degree=1),
    Row("sum", M.Sum(), values, lambda values: values.sum(), degree=1),
    Row("min", M.Min(), values, lambda values: values.min(), degree=1),
    Row("max", M.Max(), values, lambda values: values.max(), degree=1),
    Row("std", M.Std(correction=1), values, lambda values: values.std(ddof=1), degree=1),
    Row("loss", M.Loss(), losses, lambda loss: loss.mean(), degree=1),
    Row("grad_norm", M.GradNorm(), norms, lambda grad_norm: grad_norm.mean(), degree=1),
    Row("mean_of", M.mean_of(M.si_sdr), clips, ref.unpadded_mean(ref.si_sdr)),
    # Classification
    Row(
        "accuracy",
        M.Accuracy(top_k=(1, 2)),
        classes,
        lambda pred, target: {f"top{k}": top_k(pred, target, k) for k in (1, 2)},
    ),
    Row(
        "accuracy-multilabel",
        M.Accuracy(threshold=0.5),
        multilabel,
        lambda pred, target: 1 - sk.hamming_loss(target, pred > 0.5),
        degree=None,
    ),
    Row("confusion_matrix", M.ConfusionMatrix(CLASSES), classes, of_top_class(sk.confusion_matrix)),
    Row(
        "confusion_matrix-multilabel",
        M.ConfusionMatrix(CLASSES, threshold=0.5),
        multilabel,
        of_decisions(sk.multilabel_confusion_matrix),
        degree=None,
    ),
    Row(
        "precision",
        M.Precision(CLASSES, "weighted"),
        classes,
        of_top_class(sk.precision_score, average="weighted", zero_division=0),
    ),
    Row("recall", M.Recall(CLASSES, None), classes, of_top_class(sk.recall_score, average=None)),
    Row("specificity", M.Specificity(CLASSES), classes, specificity),
    Row(
        "f1",
        M.F1(CLASSES, "micro", threshold=0.5),
        multilabel,
        of_decisions(sk.f1_score, average="micro"),
        degree=None,
    ),
    Row(
        "f1-classes",
        M.F1(CLASSES, "micro", classes=(1, 2)),
        classes,
        of_top_class(sk.f1_score, average="micro", labels=[1, 2]),
    ),
    Row(
        "fbeta",
        M.FBeta(beta=2, threshold=0.5),
        binary,
        of_decisions(sk.fbeta_score, beta=2),
        degree=None,
    ),
    Row(
        "balanced_accuracy",
        M.BalancedAccuracy(CLASSES),
        classes,
        of_top_class(sk.balanced_accuracy_score),
    ),
    Row(
        "matthews_correlation",
        M.MatthewsCorrelation(CLASSES),
        classes,
        of_top_class(sk.matthews_corrcoef),
    ),
    Row(
        "cohen_kappa",
        M.CohenKappa(CLASSES, weighting="quadratic"),
        classes,
        of_top_class(sk.cohen_kappa_score, weights="quadratic"),
    ),
    Row("iou", M.IoU(CLASSES), label_maps, of_pixels(sk.jaccard_score, average="macro")),
    Row("dice", M.Dice(CLASSES, None), label_maps, of_pixels(sk.f1_score, average=None)),
    # Scores
    Row(
        "average_precision",
        M.AveragePrecision(CLASSES),
        multilabel,
        sklearn(sk.average_precision_score),
    ),
    Row(
        "average_precision-capacity",
        M.AveragePrecision(capacity=90),
        binary,
        sklearn(sk.average_precision_score),
    ),
    Row(
        "average_precision-bins",
        M.AveragePrecision(CLASSES, "micro", bins=8),
        multilabel,
        sklearn(sk.average_precision_score, in_bins, average="micro"),
        degree=None,
    ),
    Row(
        "auroc",
        M.AUROC(CLASSES, "weighted", from_logits=False),
        classes,
        one_vs_rest(sk.roc_auc_score, average="weighted"),
    ),
    Row(
        "auroc-logits",
        M.AUROC(CLASSES, None, classes=(3, 1), from_logits=True),
        logits,
        lambda pred, target: sk.roc_auc_score(
            target, special.softmax(pred, -1), average=None, multi_class="ovr"
        )[[3, 1]],
        degree=None,
    ),
    Row("auroc-bins", M.AUROC(bins=8), binary, sklearn(sk.roc_auc_score, in_bins), degree=None),
    Row("precision_recall_curve", M.PrecisionRecallCurve(), binary, ref.pr_points, degree=None),
    Row("roc_curve", M.ROCCurve(), binary, ref.roc_points, degree=None),
    Row(
        "cross_entropy",
        M.CrossEntropy(),
        classes,
        sklearn(sk.log_loss, lambda pred: special.softmax(pred, -1)),
        degree=None,
    ),
    Row(
        "cross_entropy-soft",
        M.CrossEntropy(),
        soft_labels,
        lambda pred, target: -(target * special.log_softmax(pred, -1)).sum(-1).mean(),
        degree=None,
    ),
    Row(
        "perplexity",
        M.Perplexity(),
        tokens,
        lambda pred, target: np.exp(ref.cross_entropy(pred, target).mean()),
        degree=None,
    ),
    Row("brier_score", M.BrierScore(), probabilities, sklearn(sk.brier_score_loss), degree=None),
    Row(
        "calibration_error",
        M.CalibrationError(bins=4),
        probabilities,
        top_class_outcomes(ref.calibration_error),
        degree=None,
    ),
    Row(
        "reliability_curve",
        M.ReliabilityCurve(bins=4),
        binary,
        lambda pred, target: ref.reliability(pred, target, 4),
        degree=None,
    ),
    # Regression
    Row("mae", M.MAE(), noisy((3,)), sklearn(sk.mean_absolute_error), degree=1),
    Row("mse", M.MSE(), noisy((3,)), sklearn(sk.mean_squared_error), degree=2),
    Row("rmse", M.RMSE(), noisy(()), sklearn(sk.root_mean_squared_error), degree=1),
    Row("mape", M.MAPE(), positives, sklearn(sk.mean_absolute_percentage_error)),
    Row("r2", M.R2(3), noisy((3,)), sklearn(sk.r2_score)),
    Row(
        "explained_variance", M.ExplainedVariance(), noisy(()), sklearn(sk.explained_variance_score)
    ),
    Row("pearson", M.Pearson(3, None), noisy((3,)), by_column(stats.pearsonr)),
    Row("spearman", M.Spearman(3, None), noisy((3,)), by_column(stats.spearmanr)),
    Row(
        "cosine_similarity",
        M.CosineSimilarity(),
        noisy((3,)),
        lambda pred, target: np.diag(sk.pairwise.cosine_similarity(pred, target)).mean(),
    ),
    # Ranking
    Row(
        "precision_at_k",
        M.PrecisionAtK(3),
        queries,
        ref.over_all_tie_orders(lambda hits: hits[:3].mean()),
    ),
    Row(
        "recall_at_k",
        M.RecallAtK(3),
        queries,
        ref.over_all_tie_orders(lambda hits: hits[:3].sum() / max(hits.sum(), 1)),
    ),
    Row("hit_rate", M.HitRate(2), queries, ref.over_all_tie_orders(lambda hits: hits[:2].any())),
    Row(
        "mrr",
        M.MRR(),
        queries,
        ref.over_all_tie_orders(lambda hits: hits.any() / (1 + hits.argmax())),
    ),
    Row("ndcg", M.NDCG(4), queries, sklearn(sk.ndcg_score, k=4)),
    Row("map", M.MAP(), queries, ref.over_all_tie_orders(ref.average_precision)),
    Row("map-trec_eval", M.MAP(4, ties="trec_eval", retrieved_above=0), queries, ref.map_of_run),
    Row(
        "r_precision",
        M.RPrecision(),
        queries,
        ref.over_all_tie_orders(lambda hits: hits[: hits.sum()].sum() / max(hits.sum(), 1)),
    ),
    Row(
        "fall_out",
        M.FallOut(2),
        queries,
        ref.over_all_tie_orders(lambda hits: (~hits[:2]).sum() / max((~hits).sum(), 1)),
    ),
    # Audio
    Row("snr", M.SNR(), clips, ref.unpadded_mean(ref.snr)),
    Row("si_sdr", M.SISDR(), noisy((2, 40)), ref.unpadded_mean(ref.si_sdr)),
    Row("si_snr", M.SISNR(), clips, ref.unpadded_mean(ref.si_snr)),
    Row(
        "segmental_snr",
        M.SegmentalSNR(16, 8),
        clips,
        ref.unpadded_mean(partial(ref.segmental_snr, size=16, hop=8)),
    ),
    Row(
        "stft_distance",
        M.STFTDistance(8000),
        long_clips,
        ref.unpadded_mean(
            partial(ref.stft_distance, resolutions=[(128, 32), (256, 64), (512, 128)])
        ),
        samples=7,
        degree=None,
    ),
    Row(
        "permutation_invariant",
        M.PermutationInvariant(),
        mixtures,
        ref.unpadded_mean(ref.best_assignment),
    ),
    Row("sdr", M.SDR(7), clips, ref.unpadded_mean(partial(ref.sdr, taps=7))),
    Row("source_aggregated_sdr", M.SourceAggregatedSDR(), noisy((2, 40)), ref.as_one_signal),
    Row("complex_si_snr", M.ComplexSISNR(), spectrograms, ref.as_one_signal),
    Row("stoi", M.STOI(8000), speech, ref.unpadded_mean(ref.stoi), samples=7),
    # Images
    Row(
        "psnr",
        M.PSNR(data_range=1.0),
        images(3, 6, 7),
        lambda pred, target: ref.psnr(pred, target).mean(),
    ),
    Row(
        "ssim",
        M.SSIM(data_range=1.0),
        images(2, 13, 15),
        lambda pred, target: ref.ssim(pred, target).mean(),
        samples=7,
    ),
    Row(
        "ms_ssim",
        M.MSSSIM(data_range=1.0, channel_axis=None),
        images(161, 166),
        lambda pred, target: np.mean([*map(ref.ms_ssim_of_plane, pred, target)]),
        samples=7,
    ),
    *VISION_TABLE,
    *STATISTICS_TABLE,
    # Wrappers, and under Grouped each kind of state
    Row(
        "interval",
        M.Interval(M.MAE()),
        noisy((3,)),
        lambda pred, target, weights=None: ref.student_interval(
            np.abs(pred - target).mean(1), weights
        ),
        degree=1,
    ),
    Row("per_sample", M.PerSample(M.SNR()), noisy((40,)), ref.snr, ordered=True),
    Row(
        "grouped",
        M.Grouped(M.MAE(), 2),
        grouped(noisy((3,))),
        by_group(sklearn(sk.mean_absolute_error)),
        degree=1,
    ),
    Row(
        "grouped-counts",
        M.Grouped(M.Accuracy(), 2),
        grouped(classes),
        by_group(of_top_class(sk.accuracy_score)),
    ),
    Row(
        "grouped-extreme",
        M.Grouped(M.Min(), 2),
        grouped(values),
        by_group(lambda values: values.min()),
        degree=1,
    ),
    Row(
        "grouped-moments", M.Grouped(M.R2(), 2), grouped(noisy(())), by_group(sklearn(sk.r2_score))
    ),
    Row(
        "grouped-samples",
        M.Grouped(M.AUROC(), 2),
        grouped(binary),
        by_group(sklearn(sk.roc_auc_score)),
    ),
    Row(
        "bootstrap",
        M.Bootstrap(M.F1(CLASSES), 8, method="percentile"),
        in_units(classes),
        bootstrapped(of_top_class(sk.f1_score, average="macro"), 8),
    ),
    Row(
        "bootstrap-moments",
        M.Bootstrap(M.R2(), 8, method="percentile"),
        in_units(noisy(())),
        bootstrapped(sklearn(sk.r2_score), 8),
    ),
    Row(
        "bootstrap-samples",
        M.Bootstrap(M.AUROC(), 8, method="percentile"),
        in_units(binary),
        bootstrapped(sklearn(sk.roc_auc_score), 8),
    ),
    *LANGUAGE_TABLE,
]
