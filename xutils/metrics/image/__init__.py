"""Image quality, distances between surfaces, and scores of generated samples."""

# mypy: implicit-reexport

from xutils.metrics.image._pixels import PixelOptions, luma
from xutils.metrics.image.benchmarks import benchmark_options
from xutils.metrics.image.generative import FrechetDistance, InceptionScore, KernelDistance
from xutils.metrics.image.quality import MSSSIM, PSNR, SSIM, ms_ssim, psnr, ssim
from xutils.metrics.image.surfaces import SurfaceDistance
