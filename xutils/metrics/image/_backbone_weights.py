"""Finds, reads and identifies the weights of the perceptual metrics' networks."""

import functools
import hashlib
import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from xutils._util import InputError, PathLike, is_url, local_path, require
from xutils.metrics.image._backbones import shapes_of

Arrays = tuple[np.ndarray[Any, Any], ...]

CALIBRATED = {"vgg": ("lpips", "dists"), "alex": ("lpips",)}
"""The distances for which each network has the authors' weights of its channels."""

_REPOSITORY, _REVISION = "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
_FILE, _FIRST = "model.safetensors", "features.0.weight"
_CALIBRATIONS = Path(__file__).with_name("calibration") / "weights.safetensors"
# The start of the SHA-256 of each of the published VGG16's weights, in the order of `shapes_of`.
_CHECKSUMS = (
    "f1cc79ff fc9e0c7f aa148846 af62ac82 09281b44 cc3b60f7 f74e3d95 98f3360a 44d77ac1 737a02ee "
    "313094cb 3b6a066e 0836d54f 98e9b6e7 dcca7f41 4923fdc5 30c354c6 891f39d8 4d6468e5 d6196bb8 "
    "b16f4763 4e371bbe 0d4ff12d e1339b07 8ce6c2cc ee76c211"
)
_WHERE = {
    "vgg": f"the {_FILE} of {_REPOSITORY} from the Hugging Face hub, or torchvision's vgg16",
    "alex": "torchvision's alexnet, which it saves as alexnet-owt-7be5be79.pth",
}
_READ: dict[tuple[str, str], Arrays] = {}
"""The weights that this process has read, by network and digest."""


@dataclass(frozen=True)
class BackboneFile:
    """A file of weights. Two are equal if their weights are, wherever they lie."""

    digest: str
    path: str = field(default="", compare=False)

    def __fspath__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"<weights {self.digest}>"  # states store this text, so it must not change


def _digest_of(checksums: list[str]) -> str:
    return hashlib.sha256(" ".join(checksums).encode()).hexdigest()[:16]


PUBLISHED = BackboneFile(_digest_of(_CHECKSUMS.split()))
"""The VGG16 on which the authors calibrated both metrics. An empty path means the hub's copy."""


def identified(net: str, weights: PathLike | None) -> BackboneFile:
    """Read the file that a user has named, if any, to tell which weights it has."""
    if isinstance(weights, BackboneFile):
        return weights
    if weights is None:
        if net != "vgg":
            raise InputError(f"net={net!r} needs weights=, the path of {_WHERE[net]}")
        return PUBLISHED
    if not isinstance(weights, (str, os.PathLike)) or is_url(weights):
        raise InputError(f"weights must be the local path of {_WHERE[net]}, got {weights!r:.60}")
    path = local_path(weights).expanduser().absolute()
    files = [path, *sorted(path.glob("*"))]
    stamps = [(x.stat().st_mtime_ns, x.stat().st_size) for x in files if x.exists()]
    return BackboneFile(_read_once(net, str(path), tuple(stamps)), str(path))


def load_network(net: str, path: PathLike | None, digest: str | None = None) -> tuple[str, Arrays]:
    """A `Loader` of the convolutions' weights, followed by the calibrations of LPIPS and DISTS.

    With a `digest`, it is an error if `path` no longer has those weights.
    """
    digest = digest or identified(net, path).digest
    if (net, digest) not in _READ:
        path = path or _downloaded()
        if identified(net, path).digest != digest:
            raise InputError(
                f"{path} does not have the weights {digest} that this metric was made with: "
                "restore that file, or make a new metric"
            )
    return f"{net}_{digest}", _READ[net, digest]


def _downloaded() -> str:
    try:
        hub = require("huggingface_hub", "perceptual")
        return str(hub.hf_hub_download(_REPOSITORY, _FILE, revision=_REVISION))
    except Exception as error:  # the hub's versions raise those of several HTTP libraries
        raise InputError(
            f"cannot download VGG16 ({type(error).__name__}: {str(error).partition(chr(10))[0]}). "
            f"On a machine with a network, get {_WHERE['vgg']}, and pass its path as weights="
        ) from error


@functools.cache
def _read_once(net: str, path: str, stamps: Any) -> str:
    """Keep the weights at `path`, and give their digest. `stamps` change when the files do."""
    from xutils.serialization import CheckpointError, load  # late, as few metrics read files

    try:
        arrays = _read(net, path)
        checksums = [hashlib.sha256(array.data).hexdigest()[:8] for array in arrays]
        if net == "vgg":
            _check_against_published(path, checksums)
    except (CheckpointError, InputError) as error:
        raise InputError(f"{error}. Replace it by {_WHERE[net]}") from error
    except ModuleNotFoundError as error:
        raise InputError(f"cannot read {path}: {error}. A safetensors file needs none") from error
    calibrations = load(_CALIBRATIONS)
    arrays += tuple(calibrations[f"{distance}_{net}"] for distance in CALIBRATED[net])
    _READ.setdefault((net, digest := _digest_of(checksums)), arrays)
    return digest


def _read(net: str, path: str) -> Arrays:
    """Read the convolutions' weights alone, as float32 in the layout of `conv_relu`."""
    from xutils.serialization import locate, tensors_at

    arrays = []
    with ExitStack() as files:
        tensors = tensors_at(locate(path), files)
        if "lin0.model.1.weight" in tensors:
            raise InputError(f"{path} has the weights of LPIPS's channels, which xutils has itself")
        first = [name for name in tensors if f".{name}".endswith(f".{_FIRST}")]
        prefix = f"{first[0].removesuffix(_FIRST)}features." if len(first) == 1 else ""
        for name, shape in shapes_of(net).items():
            stored = (*shape[:1:-1], *shape[:2]) if len(shape) == 4 else shape
            tensor = tensors.get(name.replace("features.", prefix))
            if tensor is None or tuple(tensor.shape) != stored:
                raise InputError(
                    f"{path} is not of net={net!r}: it has no {name} of shape {stored}"
                )
            array = tensor.read()
            array = np.array(
                array.transpose(2, 3, 1, 0) if len(shape) == 4 else array, "<f4", order="C"
            )
            if not np.isfinite(array).all() or (len(shape) == 4 and not array.any()):
                raise InputError(f"{path} is damaged: {name} is all zeros, or not finite")
            arrays.append(array)
    return tuple(arrays)


def _check_against_published(path: str, checksums: list[str]) -> None:
    names = zip(shapes_of("vgg"), checksums, _CHECKSUMS.split(), strict=True)
    changed = [name for name, own, published in names if own != published]
    if len(changed) == len(checksums):
        logging.getLogger("xutils").warning(
            "%s is not the VGG16 on which LPIPS and DISTS were calibrated, so its scores cannot be "
            "compared with published ones",
            path,
        )
    elif changed:
        raise InputError(f"{path} is the published VGG16, but {changed[0]} is damaged or changed")
