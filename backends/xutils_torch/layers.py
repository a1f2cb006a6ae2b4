"""The roles and the settings of torch's layers."""

import re
from typing import Any

import torch
from torch import nn

from xutils.backend import (
    CONVOLUTIONS,
    Layer,
    Role,
    Settings,
    dotted,
    epsilon_settings,
    per_axis,
    pool_settings,
    transposed_settings,
    window_settings,
)
from xutils_torch.state import ModuleHolder

_ROLES: dict[Any, Role] = {
    (nn.Linear, nn.MultiheadAttention): Role.LINEAR,
    (nn.Conv1d, nn.Conv2d, nn.Conv3d): Role.CONVOLUTION,
    (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d): Role.TRANSPOSED_CONVOLUTION,
    (nn.Embedding, nn.EmbeddingBag): Role.EMBEDDING,
    nn.modules.batchnorm._BatchNorm: Role.BATCH_NORM,  # noqa: SLF001
    nn.modules.instancenorm._InstanceNorm: Role.INSTANCE_NORM,  # noqa: SLF001
    nn.GroupNorm: Role.GROUP_NORM,
    nn.LayerNorm: Role.LAYER_NORM,
    nn.RMSNorm: Role.RMS_NORM,
}
_POOLS = {
    getattr(nn, f"{name}Pool{axes}d"): (kind, axes)
    for name, kind in (("Max", "max"), ("Avg", "average"))
    for axes in (1, 2, 3)
}
# Their repr cannot be compared: a softmax's axis has two spellings, and a PReLU has only weights.
_INCOMPARABLE_ACTIVATIONS = (nn.Softmax, nn.Softmin, nn.LogSoftmax, nn.PReLU)
# These wrappers remove their own names from the keys of a state dict.
_WRAPPER_NAMES = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def modules_by_path(model: nn.Module) -> dict[str, Any]:
    """The modules by dotted path, without the path parts that wrappers add."""
    plain_key = ModuleHolder(model).plain_key
    return {
        dotted(key for key in plain_key(path).split(".") if key not in _WRAPPER_NAMES): module
        for path, module in model.named_modules(remove_duplicate=False)
    }


def layers_of(model: nn.Module) -> dict[str, Layer]:
    return {
        path: layer_of(module)
        for path, module in modules_by_path(model).items()
        if not isinstance(module, (nn.ParameterList, nn.ParameterDict))
    }


def layer_of(module: Any) -> Layer:
    kind = type(module).__name__
    if _is_conv1d_of_transformers(module):
        return Layer(kind, Role.LINEAR, inputs_first=True)
    role = next((role for kinds, role in _ROLES.items() if isinstance(module, kinds)), None)
    return Layer(
        kind,
        role,
        groups=getattr(module, "groups", 1) if role else 1,
        heads=module.num_heads if isinstance(module, nn.MultiheadAttention) else None,
        is_sequential=isinstance(module, nn.Sequential),
        settings=_settings(module, role) if role else _other_settings(module),
    )


def _is_conv1d_of_transformers(module: Any) -> bool:
    return any(
        cls.__name__ == "Conv1D" and cls.__module__.startswith("transformers.")
        for cls in type(module).__mro__
    )


def _settings(module: Any, role: Role) -> Settings:
    if role in CONVOLUTIONS:
        return _convolution_settings(module, role) | {"groups": str(module.groups)}
    if isinstance(module, nn.MultiheadAttention):
        return {"add_zero_attn": str(module.add_zero_attn)}
    if role is Role.EMBEDDING:
        return {"max_norm": str(module.max_norm), "bag": getattr(module, "mode", "None")}
    settings = epsilon_settings(module)
    if role is Role.GROUP_NORM:
        settings["groups"] = str(module.num_groups)
    if role in (Role.LAYER_NORM, Role.RMS_NORM):
        settings["normalized axes"] = str(len(module.normalized_shape))
    if role is Role.RMS_NORM and module.eps is None:  # torch then uses the dtype's epsilon
        dtype = getattr(module.weight, "dtype", None)
        epsilon = torch.finfo(dtype if dtype == torch.float64 else torch.float32).eps
        settings["epsilon"] = f"{epsilon:.4g}"
    return settings


def _convolution_settings(module: Any, role: Role) -> Settings:
    sizes = module.kernel_size, module.stride, module.dilation
    if role is Role.TRANSPOSED_CONVOLUTION:
        sides = zip(module.padding, module.output_padding, strict=True)
        return transposed_settings(*sizes, [(pad, pad - extra) for pad, extra in sides])
    settings = window_settings(*sizes, module.padding, module.padding_mode)
    # A subclass with its own forward may pad there, as timm's convolutions for "SAME" do.
    if type(module).forward not in (nn.Conv1d.forward, nn.Conv2d.forward, nn.Conv3d.forward):
        return {name: value for name, value in settings.items() if "padding" not in name}
    return settings | {"input dilation": "1"}


def _other_settings(module: Any) -> Settings:
    if type(module) in _POOLS:
        return _pool_settings(module, *_POOLS[type(module)])
    if isinstance(module, (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)):
        return {"norm_first": str(module.norm_first)} | _function_settings(module.activation)
    if isinstance(module, nn.Upsample):
        return {"interpolation": module.mode, "align_corners": str(bool(module.align_corners))}
    is_activation = type(module).__module__ == nn.ReLU.__module__
    if is_activation and not isinstance(module, _INCOMPARABLE_ACTIVATIONS):
        return _function_settings(module)
    return epsilon_settings(module)


def _function_settings(activation: Any) -> Settings:
    as_modules = {nn.functional.relu: nn.ReLU, nn.functional.gelu: nn.GELU}
    module = as_modules[activation]() if activation in as_modules else activation
    if not isinstance(module, nn.Module):
        return {}
    return {"activation": re.sub(r"(, )?inplace=True", "", repr(module))}


def _pool_settings(module: Any, kind: str, axes: int) -> Settings:
    window = per_axis(module.kernel_size, axes)
    sizes = window, module.stride, getattr(module, "dilation", 1), module.padding
    counts_padding = getattr(module, "count_include_pad", True)
    return pool_settings(kind, *sizes, module.ceil_mode, counts_padding)
