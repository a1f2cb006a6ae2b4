"""Every public function of arrays, with inputs whose first two axes have even lengths."""

from functools import partial

import numpy as np

from tests.metrics.image.networks import weights_file
from xutils import coords, data, training
from xutils import metrics as M

_rng = np.random.default_rng(0)
LOGITS, LABELS = np.float32(_rng.normal(size=(8, 6))), np.arange(8) % 6
CLIPS = [*np.float32(_rng.normal(size=(2, 2, 2, 300)))]
IMAGES = [*np.float32(_rng.random((2, 2, 4, 12, 14)))]
POINTS, LENGTHS = np.float32(_rng.uniform(-1, 1, (2, 6, 2))), np.array([280, 300])
BOXES = [*np.float32(_rng.random((2, 2, 4, 4)))]
COLOURS = np.float32(np.random.default_rng(1).random((2, 2, 2, 3, 32, 34)))


def _with_lengths(function, **options):
    def padded(pred, target, lengths):
        return function(pred, target, lengths=lengths, **options)

    return padded, [*CLIPS, LENGTHS]


FUNCTIONS = {
    "accuracy": (partial(M.accuracy, top_k=2, ignore_index=1), [LOGITS, LABELS]),
    "auroc": (partial(M.auroc, num_classes=6, from_logits=True), [LOGITS, LABELS]),
    "average_precision": (M.average_precision, [LOGITS[:, 0], LABELS % 2]),
    "box_iou": (partial(M.box_iou, form="complete", box_format="cxcywh"), BOXES),
    "convert_boxes": (partial(M.convert_boxes, from_format="xywh", to_format="cxcywh"), BOXES[:1]),
    "complex_si_snr": (M.complex_si_snr, [clips.reshape(2, 2, 150, 2) for clips in CLIPS]),
    "cosine_similarity": (M.cosine_similarity, CLIPS),
    "cross_entropy": (M.cross_entropy, [LOGITS, LABELS]),
    "dists": (partial(M.dists, data_range=1, weights=weights_file("vgg")), [*COLOURS[..., :5, :6]]),
    "lpips": (partial(M.lpips, net="alex", data_range=1, weights=weights_file("alex")), [*COLOURS]),
    "luma": (partial(M.luma, data_range=1), [np.float32(_rng.random((2, 2, 3, 4, 6)))]),
    "ms_ssim": (
        partial(M.ms_ssim, data_range=1, channel_axis=None),
        [*np.float32(_rng.random((2, 2, 162, 162)) / 4 + _rng.random((2, 162, 162)))],
    ),
    "permutation_invariant": _with_lengths(M.permutation_invariant),
    "psnr": (partial(M.psnr, data_range=1, crop=1, quantize=True), IMAGES),
    "sdr": _with_lengths(M.sdr, filter_length=16),
    "segmental_snr": _with_lengths(M.segmental_snr, frame_length=32),
    "si_sdr": _with_lengths(M.si_sdr),
    "si_snr": _with_lengths(M.si_snr),
    "snr": _with_lengths(M.snr),
    "source_aggregated_sdr": _with_lengths(M.source_aggregated_sdr),
    "ssim": (partial(M.ssim, data_range=1), IMAGES),
    "stft_distance": _with_lengths(M.stft_distance, sample_rate=8000),
    "stoi": (partial(M.stoi, sample_rate=8000), [np.tile(sum(CLIPS), 12), np.tile(CLIPS[1], 12)]),
    "fourier_features": (partial(coords.fourier_features, frequencies=3), [POINTS]),
    "global_norm": (lambda *arrays: training.global_norm(arrays), CLIPS),
    "length_mask": (partial(data.length_mask, length=290), [LENGTHS]),
    "local_ensemble": (lambda *x: dict(enumerate(coords.local_ensemble(*x))), [IMAGES[0], POINTS]),
    "pixel_samples": (
        lambda image: coords.from_pixel_samples(coords.to_pixel_samples(image)[1], (12, 14)),
        IMAGES[:1],
    ),
    "resize": (partial(coords.resize, size=(5, 20)), IMAGES[:1]),
    "sample_at": (partial(coords.sample_at, padding="zeros"), [IMAGES[0], POINTS]),
}


OF_NO_ARRAYS = [
    "benchmark_options",
    "create",
    "kinds",
    "mean_of",
    "mean_of_each",
    "perceptual_weights",
    "register",
    "registered",
]
