"""Float64 formulas for the metrics that scikit-learn, scikit-image and SciPy do not have."""

import itertools

import numpy as np
from scipy import linalg, ndimage, signal, special, stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from sklearn.metrics import precision_recall_curve, roc_curve


def snr(pred, target):
    return 10 * np.log10(np.sum(target**2, -1) / np.sum((pred - target) ** 2, -1))


def si_sdr(pred, target):
    scale = np.sum(pred * target, -1, keepdims=True) / np.sum(target**2, -1, keepdims=True)
    return snr(pred, scale * target)


def si_snr(pred, target):
    return si_sdr(pred - pred.mean(-1, keepdims=True), target - target.mean(-1, keepdims=True))


def segmental_snr(pred, target, size, hop):
    starts = range(0, len(pred) - size + 1, hop)
    return np.clip([snr(pred[i : i + size], target[i : i + size]) for i in starts], -10, 35).mean()


def stft_distance(pred, target, resolutions):
    def magnitudes(clip, size, hop):
        padded = np.pad(clip, size // 2, mode="reflect")
        window = signal.get_window("hann", size)
        spectrum = signal.stft(
            padded, window=window, nperseg=size, noverlap=size - hop, boundary=None, padded=False
        )[2]
        return np.sqrt(np.maximum(np.abs(spectrum * window.sum()) ** 2, 1e-7))

    distances = []
    for size, hop in resolutions:
        ours, true = magnitudes(pred, size, hop), magnitudes(target, size, hop)
        convergence = np.linalg.norm(true - ours) / np.linalg.norm(true)
        distances.append(convergence + np.abs(np.log(true) - np.log(ours)).mean())
    return np.mean(distances)


def sdr(pred, target, taps):
    delayed = linalg.convolution_matrix(target, taps)
    pred = np.pad(pred, (0, taps - 1))
    return snr(pred, delayed @ np.linalg.lstsq(delayed, pred)[0])


def as_one_signal(pred, target, lengths=None):
    """The mean SI-SDR of samples whose time is their second axis."""
    lengths = [None] * len(pred) if lengths is None else lengths.astype(int)
    samples = zip(pred, target, lengths, strict=True)
    return np.mean([si_sdr(p[:, :n].ravel(), t[:, :n].ravel()) for p, t, n in samples])


def stoi(pred, target):
    import pystoi

    return pystoi.stoi(target, pred, 8000)


def average_precision(hits, top_k=None):
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return (precisions * hits)[:top_k].sum() / max(hits.sum(), 1)


def map_of_run(pred, target):
    """Of the first four that score above 0, of which a later one wins a tie."""
    orders = np.argsort(pred, kind="stable")[:, ::-1]
    hits, depths = np.take_along_axis(target > 0, orders, -1), np.minimum((pred > 0).sum(-1), 4)
    return np.mean([*map(average_precision, hits, depths)])


def best_assignment(pred, target):
    orders = itertools.permutations(range(len(pred)))
    return max(si_sdr(pred[list(order)], target).mean() for order in orders)


def unpadded_mean(function):
    """The reference for a batch of clips, from one for a single, unpadded clip."""

    def reference(pred, target, lengths=None):
        lengths = [None] * len(pred) if lengths is None else lengths.astype(int)
        clips = zip(pred, target, lengths, strict=True)
        return np.mean([function(p[..., :n], t[..., :n]) for p, t, n in clips])

    return reference


def psnr(pred, target, data_range=1.0):
    pairs = zip(pred, target, strict=True)
    return np.array([peak_signal_noise_ratio(t, p, data_range=data_range) for p, t in pairs])


def ssim(pred, target, data_range=1.0):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    pairs = zip(pred, target, strict=True)
    return np.array(
        [structural_similarity(p, t, data_range=data_range, **options) for p, t in pairs]
    )


def ms_ssim_of_plane(x, y):
    def blur(plane):
        return ndimage.gaussian_filter(plane, 1.5, truncate=3.5)[5:-5, 5:-5]

    product = 1.0
    for scale, exponent in enumerate([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]):
        mx, my = blur(x), blur(y)
        score = (2 * (blur(x * y) - mx * my) + 9e-4) / (blur(x * x + y * y) - mx**2 - my**2 + 9e-4)
        if scale == 4:
            score *= (2 * mx * my + 1e-4) / (mx**2 + my**2 + 1e-4)
        product *= score.mean() ** exponent
        x, y = (ndimage.uniform_filter(p, 2, origin=-1)[::2, ::2] for p in (x, y))
    return product


def cross_entropy(pred, target):
    return -np.take_along_axis(special.log_softmax(pred, -1), target[..., None], -1)[..., 0]


def reliability(confidence, right, bins):
    cell = np.minimum((confidence * bins).astype(int), bins - 1)
    members = [cell == index for index in range(bins)]
    return {
        "confidence": np.array([confidence[m].mean() if m.any() else np.nan for m in members]),
        "accuracy": np.array([right[m].mean() if m.any() else np.nan for m in members]),
        "share": np.array([m.mean() for m in members]),
    }


def calibration_error(confidence, right, bins):
    curve = reliability(confidence, right, bins)
    return np.nansum(curve["share"] * np.abs(curve["confidence"] - curve["accuracy"]))


def pr_points(pred, target):
    precision, recall, thresholds = precision_recall_curve(target, pred)
    thresholds = np.append(thresholds, [np.inf])
    return {"precision": precision[::-1], "recall": recall[::-1], "thresholds": thresholds[::-1]}


def roc_points(pred, target):
    points = roc_curve(target, pred, drop_intermediate=False)
    return dict(zip(("fpr", "tpr", "thresholds"), points, strict=True))


def over_all_tie_orders(score):
    """The reference for queries, from a score of one list of relevances in ranked order."""

    def of_query(scores, relevance):
        ties = [relevance[scores == level] for level in np.unique(scores)[::-1]]
        orders = itertools.product(*[itertools.permutations(tie) for tie in ties])
        return np.mean([score(np.concatenate(order) > 0) for order in orders])

    return lambda pred, target: np.mean(
        [of_query(*query) for query in zip(pred, target, strict=True)]
    )


def student_interval(values, weights=None, level=0.95):
    """With weights, of the ratio estimator, with Kish's effective number of samples."""
    if weights is None:
        low, high = stats.t.interval(level, len(values) - 1, values.mean(), stats.sem(values))
        return {"mean": values.mean(), "low": low, "high": high}
    mean, freedom = np.average(values, weights=weights), weights.sum() ** 2 / (weights**2).sum() - 1
    error = np.sqrt(np.average((values - mean) ** 2, weights=weights**2) / freedom)
    low, high = stats.t.interval(level, freedom, mean, error)
    return {"mean": mean, "low": low, "high": high}
