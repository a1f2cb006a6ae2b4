"""The roles and the settings of Flax's layers, which NNX and Linen name and lay out alike."""

from typing import Any

import numpy as np

from xutils.backend import (
    CONVOLUTIONS,
    Layer,
    Role,
    Settings,
    crop_of,
    epsilon_settings,
    extents,
    format_per_axis,
    per_axis,
    transposed_settings,
    window_settings,
)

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
_ATTENTIONS = {"MultiHeadAttention", "MultiHeadDotProductAttention"}


def layer_of(module: Any, weight: Any) -> Layer:
    """Describe a Flax module. `weight` is the module's kernel or scale, or None."""
    kind = type(module).__name__
    own = [cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("flax.")]
    role = next((_ROLES[name] for name in own if name in _ROLES), None)
    if _ATTENTIONS.intersection(own):
        return Layer(kind, heads=module.num_heads, settings={"add_zero_attn": "False"})
    if role is Role.LINEAR:
        inputs = int(np.size(getattr(module, "axis", -1)))
        outputs = int(np.size(getattr(module, "out_features", None) or module.features))
        layer, axes = Layer(kind, role, input_axes=inputs), inputs + outputs
    elif role in CONVOLUTIONS:
        window = np.ravel(module.kernel_size).tolist()
        settings = (_convolution if role is Role.CONVOLUTION else _transposed)(module, window)
        flipped = not getattr(module, "transpose_kernel", True)
        layer, axes = Layer(kind, role, flipped=flipped, settings=settings), len(window) + 2
    else:
        settings = _other_settings(module, role, weight)
        return Layer(kind, role, is_sequential="Sequential" in own, settings=settings)
    # vmap and scan give a layer's weights one more axis.
    return layer if weight is None or weight.ndim == axes else Layer(f"stack of {kind} layers")


def _convolution(module: Any, window: list[int]) -> Settings:
    padding: Any = module.padding
    mode = "zeros"
    if padding in ("CIRCULAR", "REFLECT"):  # unlike "SAME", these do not depend on the stride
        spans = extents(window, module.kernel_dilation)
        mode, padding = module.padding, [((extent - 1) // 2, extent // 2) for extent in spans]
    settings = window_settings(window, module.strides, module.kernel_dilation, padding, mode)
    return settings | {
        "groups": str(module.feature_group_count),
        "input dilation": format_per_axis(per_axis(module.input_dilation, len(window))),
    }


def _transposed(module: Any, window: list[int]) -> Settings:
    """A transposed convolution's settings. Flax pads the equivalent ordinary convolution."""
    if isinstance(module.padding, str):
        spans = extents(window, module.kernel_dilation)
        strides = per_axis(module.strides, len(window))
        crop = [_crop(module.padding, *axis) for axis in zip(spans, strides, strict=True)]
    else:
        crop = crop_of(window, module.kernel_dilation, module.padding)
    mode = "circular" if module.padding == "CIRCULAR" else "zeros"
    settings = transposed_settings(window, module.strides, module.kernel_dilation, crop, mode)
    return settings | {"groups": "1"}


def _crop(padding: str, extent: int, stride: int) -> tuple[int, int]:
    """How much a named padding crops from each side. A negative amount adds zeros."""
    overlap = extent - stride
    if overlap < 0:
        return 0, overlap
    return (0, 0) if padding == "VALID" else (overlap // 2, overlap - overlap // 2)


def _other_settings(module: Any, role: Role | None, scale: Any) -> Settings:
    if role is Role.EMBEDDING:
        return {"max_norm": "None", "bag": "None"}
    settings = epsilon_settings(module)
    if role is Role.GROUP_NORM and module.num_groups:
        settings["groups"] = str(module.num_groups)
    elif role is Role.GROUP_NORM and module.group_size and scale is not None:
        settings["groups"] = str(scale.shape[-1] // module.group_size)
    if role in (Role.LAYER_NORM, Role.RMS_NORM):
        settings["normalized axes"] = str(np.size(module.reduction_axes))
    return settings
