"""The roles of Flax's layers, which NNX and Linen name and lay out alike."""

from typing import Any

import numpy as np

from xutils.backend import Layer, Role

_ROLES = {
    **dict.fromkeys(("Dense", "DenseGeneral", "Linear", "LinearGeneral"), Role.LINEAR),
    "Conv": Role.CONVOLUTION,
    "ConvTranspose": Role.TRANSPOSED_CONVOLUTION,
    "Embed": Role.EMBEDDING,
    "BatchNorm": Role.BATCH_NORM,
    "GroupNorm": Role.GROUP_NORM,
    "InstanceNorm": Role.INSTANCE_NORM,
    "LayerNorm": Role.LAYER_NORM,
    "RMSNorm": Role.RMS_NORM,
}


def layer_of(module: Any, kernel: Any) -> Layer:
    """`kernel` is its weight of that name, or None."""
    kind = type(module).__name__
    own = [cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("flax.")]
    role = next((_ROLES[name] for name in own if name in _ROLES), None)
    if role is Role.LINEAR:
        inputs = int(np.size(getattr(module, "axis", -1)))
        outputs = int(np.size(getattr(module, "out_features", None) or module.features))
        layer, axes = Layer(kind, role, input_axes=inputs), inputs + outputs
    elif role in (Role.CONVOLUTION, Role.TRANSPOSED_CONVOLUTION):
        flipped = not getattr(module, "transpose_kernel", True)
        layer, axes = Layer(kind, role, flipped=flipped), int(np.size(module.kernel_size)) + 2
    else:
        return Layer(kind, role)
    # vmap and scan give a layer's weights one more axis.
    return layer if kernel is None or kernel.ndim == axes else Layer(f"stack of {kind} layers")
