"""How papers score the super-resolution benchmarks."""

import math
from typing import Any

from xutils._util import check_choice, check_positive

# For each data set: whether it is scored on luma, and its crop as (multiple of the scale, margin).
_BENCHMARKS = {
    **dict.fromkeys(("set5", "set14", "urban100", "b100", "bsd100", "manga109"), (True, 1, 0)),
    **dict.fromkeys(("sci1k", "scid", "siqad"), (True, 0, 1)),
    "div2k": (False, 1, 6),
}
_ALIASES = {"benchmark": "set5"}  # what callers of `calc_psnr` name any of the first sets
_LUMA_OF_PROTOCOL = {"basicsr": True, "matlab": "rounded"}


def benchmark_options(name: str, scale: float, protocol: str = "basicsr") -> dict[str, Any]:
    """The options with which a super-resolution benchmark is conventionally scored.

    "set5", "set14", "b100" (or "bsd100"), "urban100" and "manga109" are scored on luma, with a crop
    of the scale, rounded up. "sci1k", "scid" and "siqad" are scored on luma, with a crop of 1.
    "div2k" is scored on RGB, with a crop of the rounded-up scale plus 6.

    Both protocols score 8-bit images, so for a model's floats also pass `quantize=True`.

    Args:
        name: The benchmark, such as "set5" or "div2k".
        scale: The upscaling factor.
        protocol: "basicsr" leaves the luma unrounded, and equals the functions of BasicSR 1.4.2
            with `test_y_channel=True` and the same crop. "matlab" rounds the luma to 8 bits, and
            equals the MATLAB scores of SelfExSR (Huang, Singh and Ahuja, CVPR 2015).

    Returns:
        The `luma` and `crop` options for an image metric.

    >>> from xutils import metrics as M
    >>> M.benchmark_options("Set5", 4)
    {'luma': True, 'crop': 4}
    >>> M.benchmark_options("Set5", 4, protocol="matlab")
    {'luma': 'rounded', 'crop': 4}
    """
    key = _ALIASES.get(name.lower(), name.lower())
    if key not in _BENCHMARKS:
        raise ValueError(f"unknown benchmark {name!r}: choose from {', '.join(_BENCHMARKS)}")
    check_positive("scale", scale)
    check_choice("protocol", protocol, tuple(_LUMA_OF_PROTOCOL))
    uses_luma, multiple, margin = _BENCHMARKS[key]
    luma = _LUMA_OF_PROTOCOL[protocol] if uses_luma else False
    return {"luma": luma, "crop": multiple * math.ceil(scale) + margin}
