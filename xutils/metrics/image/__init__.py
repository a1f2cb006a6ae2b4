"""Image quality, distances between surfaces, and scores of generated samples."""

# mypy: implicit-reexport

from xutils.metrics.image._backbone_weights import BackboneFile
from xutils.metrics.image._pixels import PixelOptions, luma
from xutils.metrics.image._statistics_file import Statistics
from xutils.metrics.image.benchmarks import benchmark_options
from xutils.metrics.image.frechet_distance import FrechetDistance
from xutils.metrics.image.generative import PRDC, InceptionScore, KernelDistance
from xutils.metrics.image.peak_snr import PSNR, psnr
from xutils.metrics.image.perceptual import DISTS, LPIPS, dists, lpips, perceptual_weights
from xutils.metrics.image.structural import MSSSIM, SSIM, ms_ssim, ssim
from xutils.metrics.image.surfaces import SurfaceDistance
