"""How papers score the super-resolution benchmarks."""

import math
from typing import Any

from xutils._util import check_positive

# For each data set: whether it is scored on luma, and its crop as (multiple of the scale, margin).
_BENCHMARKS = {
    **dict.fromkeys(("set5", "set14", "urban100", "b100", "benchmark"), (True, 1, 0)),
    **dict.fromkeys(("sci1k", "scid", "siqad"), (True, 0, 1)),
    "div2k": (False, 1, 6),
}


def benchmark_options(name: str, scale: float) -> dict[str, Any]:
    """The options with which a super-resolution benchmark is conventionally scored.

    Args:
        name: The benchmark, such as "set5" or "div2k".
        scale: The upscaling factor.

    Returns:
        The `luma` and `crop` options for an image metric.

    >>> from xutils import metrics as M
    >>> M.benchmark_options("Set5", 4)
    {'luma': True, 'crop': 4}
    """
    if name.lower() not in _BENCHMARKS:
        raise ValueError(f"unknown benchmark {name!r}: choose from {', '.join(_BENCHMARKS)}")
    check_positive("scale", scale)
    uses_luma, multiple, margin = _BENCHMARKS[name.lower()]
    return {"luma": uses_luma, "crop": multiple * math.ceil(scale) + margin}
