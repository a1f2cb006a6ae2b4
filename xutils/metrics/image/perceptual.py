"""Perceptual distances between images: LPIPS and DISTS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

from xutils._engine import READ_AS, Batch, InputSpec, built_in, metric_function
from xutils._util import PathLike, args_from, check_choice
from xutils.backend import Array, Kernels, arrays_like
from xutils.metrics._common.bounds import NOT_NEGATIVE
from xutils.metrics.image._backbone_weights import PUBLISHED, BackboneFile, identified, load_network
from xutils.metrics.image._backbones import BLOCKS, Net
from xutils.metrics.image._feature_distances import network_score
from xutils.metrics.image._image_mean import ImageMean, Score, score_images
from xutils.metrics.image._pixels import ChannelAxis, DataRange
from xutils.metrics.image.peak_snr import psnr

Weights = PathLike | Sequence[Array] | None


@args_from(psnr)
@metric_function
def lpips(
    pred: Array,
    target: Array,
    net: Net,
    *,
    weights: Weights = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    crop: int = 0,
    quantize: bool = False,
    sizes: Array = None,
) -> Array:
    """The learned perceptual image patch similarity (version 0.1). Lower is better.

    `sum over five layers of mean(w . (x / |x| - y / |y|)^2)`, where `x` and `y` are the features of
    a pixel in the two images, and `w` holds the authors' weight for each channel.

    Images are RGB or grey, and are not resized. A grey image counts as three equal colour channels,
    as in the authors' package. The sides must be at least 16 pixels for VGG16, and 31 for AlexNet.

    Reference: Zhang, Isola, Efros, Shechtman and Wang, "The Unreasonable Effectiveness of Deep
    Features as a Perceptual Metric", 2018.

    Args:
        net: "vgg" or "alex". Papers differ, and the two give different numbers.
        weights: The file or folder of the network's ImageNet weights, or what `perceptual_weights`
            gave. By default VGG16 comes from the Hugging Face hub. "alex" needs torchvision's file.

    Returns:
        Each image's distance.

    Notes:
        The networks of LPIPS and DISTS run in float32, regardless of the images' dtype, autocast
        and TF32. If torch is set to use TF32 or bfloat16 on a CPU, they run in float64 instead,
        which is several times slower. PyTorch/XLA keeps its own precision.

        When no gradient is needed, large images pass through the network one at a time, so a batch
        takes little more memory than one image. With VGG16, that is about 1.4 GB per million
        pixels.

        For `torch.compile(fullgraph=True)`, give a path in `weights` as a string. For `jax.jit`
        before JAX 0.12, see `perceptual_weights`.

        On Set5, LPIPS and DISTS equal `lpips` 0.1.4 and `DISTS-pytorch` 0.1 within 2e-6. In
        float64, each pixel's gradient equals theirs within 1e-4 of the largest gradient. In
        float32, rounding flips a few ReLUs and maxima, which moves some pixels' gradients by up to
        0.5% of the largest. The authors' own float32 and float64 gradients differ in the same way.
        These comparisons use the real weights of VGG16, but only random weights for AlexNet.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 16, 16), 0.25), np.full((1, 3, 16, 16), 0.5)
    >>> round(float(M.lpips(pred, target, "vgg", data_range=1.0)[0]), 3)
    0.169
    """
    options = data_range, channel_axis, False, crop, quantize
    return score_images(_score_with("lpips", net, weights), options, pred, target, sizes=sizes)


@args_from(psnr)
@metric_function
def dists(
    pred: Array,
    target: Array,
    *,
    weights: Weights = None,
    data_range: DataRange = None,
    channel_axis: ChannelAxis = "auto",
    crop: int = 0,
    quantize: bool = False,
    sizes: Array = None,
) -> Array:
    """The deep image structure and texture similarity. Lower is better.

    `1 - sum(a (2 mx my + c) / (mx^2 + my^2 + c) + b (2 cxy + c) / (vx + vy + c))` over the channels
    of the images and of five layers of VGG16. `mx` and `my` are a channel's two means, `vx` and
    `vy` its variances, and `cxy` the covariance. `a` and `b` are the authors' weights.

    Images are RGB or grey, and are not resized. A grey image counts as three equal colour channels,
    as in the authors' package. The notes of `lpips` on precision, memory, compilation and agreement
    apply here too.

    Reference: Ding, Ma, Wang and Simoncelli, "Image Quality Assessment: Unifying Structure and
    Texture Similarity", 2020.

    Args:
        weights: The file or folder of VGG16's ImageNet weights, or what `perceptual_weights` gave.
            By default they come from the Hugging Face hub.

    Returns:
        Each image's distance.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 16, 16), 0.25), np.full((1, 3, 16, 16), 0.5)
    >>> round(float(M.dists(pred, target, data_range=1.0)[0]), 3)
    0.193
    """
    options = data_range, channel_axis, False, crop, quantize
    return score_images(_score_with("dists", "vgg", weights), options, pred, target, sizes=sizes)


def perceptual_weights(net: Net, weights: PathLike | None = None, *, like: Any) -> Sequence[Array]:
    """Load the weights of `lpips` and `dists`, to pass them into a function that you compile.

    `Evaluator`, `evaluate`, `torch.compile` and, from JAX 0.12, `jax.jit` pass the weights to the
    compiled program as arguments. An older `jax.jit` copies VGG16's 59 MB into the program of a
    loss or of a metric's pure `update`. The numbers are the same, but compiling takes about a
    second longer. To avoid the copy in a loss, make this function's result an argument of the
    compiled function, and pass it on as `weights=`.

    Args:
        net: "vgg" or "alex".
        weights: The file or folder of the network's ImageNet weights, as for `lpips`.
        like: A backend's name, or an array whose device to use.

    Returns:
        A tuple of arrays for `weights=`. They are shared, so do not change or donate them. Cast to
        float64, they make the network run in float64, as a check by finite differences needs.

    Notes:
        These notes apply to `weights=` of all perceptual functions and metrics.

        The default VGG16 is torchvision's ImageNet model, from a fixed revision of
        `timm/vgg16.tv_in1k` on the Hugging Face hub. A local file may have any format that
        `load_weights` reads, with torchvision's parameter names. Reading a `.pth` file needs torch
        2.10 or later. To use AlexNet without that, save
        `torchvision.models.alexnet(weights="DEFAULT").state_dict()` once with
        `safetensors.torch.save_file`, on any machine that has torchvision.

        Each array of VGG16 has a checksum, so a damaged copy raises an error. A file in which every
        array differs counts as another network, and is used with a warning that its scores cannot
        be compared with published ones. AlexNet has no checksums.

        A metric or a compiled function keeps the weights that it first read, even if the file
        changes. A metric's state holds only a digest of the weights. The state loads and merges
        with the same weights from any file, but not with other weights.

        The authors' per-channel weights ship with xutils. Those of LPIPS 0.1 are by Zhang, Isola,
        Efros, Shechtman and Wang (BSD 2-Clause licence), and those of DISTS are by Ding, Ma, Wang
        and Simoncelli (MIT licence).

    >>> from xutils import metrics as M
    >>> M.perceptual_weights("vgg", like="numpy")[0].shape
    (3, 3, 3, 64)
    """
    check_choice("net", net, tuple(BLOCKS))
    ops, like = arrays_like(like)
    return ops.fixed_weights(load_network, (net, weights), like)


def _score_with(distance: str, net: str, weights: Weights) -> Score:
    check_choice("net", net, tuple(BLOCKS))
    if isinstance(weights, (tuple, list)):
        return network_score(distance, net, arrays=tuple(weights))
    return network_score(distance, net, weights)


@dataclass(frozen=True, kw_only=True)
class _NetworkMean(ImageMean):
    """The abstract base of a mean distance between a network's features.

    Args:
        weights: The file or folder of the network's ImageNet weights. By default VGG16 comes from
            the Hugging Face hub, at the first update. AlexNet needs torchvision's file.
    """

    weights: PathLike | None = field(default=None, metadata={READ_AS: PUBLISHED})

    luma: ClassVar[bool] = False  # type: ignore[misc]  # the networks were trained on colours
    higher_is_better = False
    result_bounds = NOT_NEGATIVE

    _distance: ClassVar[str]

    def check_options(self) -> None:
        super().check_options()
        check_choice("net", self._net, tuple(BLOCKS))
        file = identified(self._net, self.weights)
        object.__setattr__(self, "weights", None if self.weights is None else file)

    def faults(self) -> Mapping[str, str | None]:
        # This counter stays 0. Its name keeps a state from going on under other weights.
        return {**super().faults(), f"weights_{self._file.digest}": None}

    def per_sample(self, batch: Batch, pred: Array, target: Array, sizes: Array = None) -> Array:
        return self._scores(batch, self._score(batch.parameters), pred, target, None, sizes)

    @property
    def _net(self) -> str:
        return "vgg"

    @property
    def _file(self) -> BackboneFile:
        return PUBLISHED if self.weights is None else cast(BackboneFile, self.weights)

    def _score(self, arrays: Any = None) -> Score:
        return network_score(self._distance, self._net, self._file.path, self._file.digest, arrays)

    def _parameters(self, ops: Kernels, like: Array) -> Sequence[Array]:
        return ops.fixed_weights(
            load_network, (self._net, self._file.path, self._file.digest), like
        )

    def _input_spec(self) -> InputSpec:
        spec = super()._input_spec()
        return replace(spec, parameters=self._parameters, parameters_name=self._file.digest)


@args_from(lpips)
@built_in("lpips")
class LPIPS(_NetworkMean):
    """The mean learned perceptual image patch similarity of the images, each scored by `lpips`.

    `sum over five layers of mean(w . (x / |x| - y / |y|)^2)`, where `x` and `y` are the features of
    a pixel in the two images, and `w` holds the authors' weight for each channel.

    The help of `lpips` covers precision and memory, and the help of `perceptual_weights` covers the
    files of weights. To score padded images, pass their true `sizes=` to `update`.

    Reference: Zhang, Isola, Efros, Shechtman and Wang, "The Unreasonable Effectiveness of Deep
    Features as a Perceptual Metric", 2018.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 16, 16), 0.25), np.full((1, 3, 16, 16), 0.5)
    >>> evaluator = xu.Evaluator({"lpips": M.LPIPS("vgg", data_range=1.0)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["lpips"], 3)
    0.169
    """

    net: Net

    _distance = "lpips"

    @property
    def _net(self) -> str:
        return self.net


@args_from(dists)
@built_in("dists")
class DISTS(_NetworkMean):
    """The mean deep image structure and texture similarity of the images, each scored by `dists`.

    `1 - sum(a (2 mx my + c) / (mx^2 + my^2 + c) + b (2 cxy + c) / (vx + vy + c))` over the channels
    of the images and of five layers of VGG16. `mx` and `my` are a channel's two means, `vx` and
    `vy` its variances, and `cxy` the covariance. `a` and `b` are the authors' weights.

    The help of `lpips` covers precision and memory, and the help of `perceptual_weights` covers the
    files of weights. To score padded images, pass their true `sizes=` to `update`.

    Reference: Ding, Ma, Wang and Simoncelli, "Image Quality Assessment: Unifying Structure and
    Texture Similarity", 2020.

    >>> import numpy as np
    >>> import xutils as xu
    >>> from xutils import metrics as M
    >>> pred, target = np.full((1, 3, 16, 16), 0.25), np.full((1, 3, 16, 16), 0.5)
    >>> evaluator = xu.Evaluator({"dists": M.DISTS(data_range=1.0)})
    >>> evaluator.update(pred, target)
    >>> round(evaluator.compute()["dists"], 3)
    0.193
    """

    _distance = "dists"
