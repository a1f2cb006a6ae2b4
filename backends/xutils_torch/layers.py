"""The roles of torch's layers."""

from typing import Any

from torch import nn

from xutils.backend import Layer, Role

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


def layer_of(module: Any) -> Layer:
    role = next((role for kinds, role in _ROLES.items() if isinstance(module, kinds)), None)
    if isinstance(module, nn.MultiheadAttention):
        return Layer(type(module).__name__, role, heads=module.num_heads)
    return Layer(type(module).__name__, role, groups=getattr(module, "groups", 1) if role else 1)
