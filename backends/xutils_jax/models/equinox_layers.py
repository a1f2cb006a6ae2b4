"""The roles and the settings of Equinox's layers."""

from typing import Any

import equinox as eqx
import jax

from xutils.backend import (
    MAPS,
    Layer,
    Role,
    Settings,
    crop_of,
    epsilon_settings,
    pool_settings,
    transposed_settings,
    window_settings,
)
from xutils_jax.models.pytrees import is_weight

_ROLES: dict[Any, Role] = {
    eqx.nn.Linear: Role.LINEAR,
    eqx.nn.Conv: Role.CONVOLUTION,
    eqx.nn.ConvTranspose: Role.TRANSPOSED_CONVOLUTION,
    eqx.nn.Embedding: Role.EMBEDDING,
    eqx.nn.BatchNorm: Role.BATCH_NORM,
    eqx.nn.GroupNorm: Role.GROUP_NORM,
    eqx.nn.LayerNorm: Role.LAYER_NORM,
    eqx.nn.RMSNorm: Role.RMS_NORM,
}


def layer_of(module: Any, parent: Any) -> Layer:
    kind = type(module).__name__
    role = next((role for cls, role in _ROLES.items() if isinstance(module, cls)), None)
    if isinstance(module, eqx.nn.MultiheadAttention):
        return Layer(kind, heads=module.num_heads, settings={"add_zero_attn": "False"})
    if role not in MAPS:
        is_sequential = isinstance(module, eqx.nn.Sequential)
        settings = _other_settings(module, role)
        return Layer(kind, role, is_sequential=is_sequential, settings=settings)
    axes = 2 + getattr(module, "num_spatial_dims", 0)
    if is_weight(module.weight) and module.weight.ndim != axes:
        return Layer(f"stack of {kind} layers")
    return Layer(
        kind,
        role,
        groups=getattr(module, "groups", 1),
        heads=parent.num_heads if isinstance(parent, eqx.nn.MultiheadAttention) else None,
        flipped=role is Role.TRANSPOSED_CONVOLUTION,
        settings={} if role is Role.LINEAR else _convolution(module, role),
    )


def _convolution(module: Any, role: Role) -> Settings:
    sizes, groups = (module.kernel_size, module.stride, module.dilation), str(module.groups)
    if role is Role.CONVOLUTION:
        settings = window_settings(*sizes, module.padding, module.padding_mode)
        return settings | {"groups": groups, "input dilation": "1"}
    crop = crop_of(module.kernel_size, module.dilation, module._padding_transpose())  # noqa: SLF001
    return transposed_settings(*sizes, crop, module.padding_mode) | {"groups": groups}


def _other_settings(module: Any, role: Role | None) -> Settings:
    if role is Role.EMBEDDING:
        return {"max_norm": "None", "bag": "None"}
    if isinstance(module, eqx.nn.Pool) and module.operation in (jax.lax.max, jax.lax.add):
        kind = "max" if module.operation is jax.lax.max else "average"
        sizes = module.kernel_size, module.stride, 1, module.padding
        return pool_settings(kind, *sizes, module.use_ceil, counts_padding=True)
    settings = epsilon_settings(module)
    if role is Role.GROUP_NORM:
        settings["groups"] = str(module.groups)
    if role in (Role.LAYER_NORM, Role.RMS_NORM):
        settings["normalized axes"] = str(len(module.shape))
    return settings
