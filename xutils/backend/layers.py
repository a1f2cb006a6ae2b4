"""A description of a layer that is independent of the model library."""

import enum
from dataclasses import dataclass, field

from xutils.backend.settings import Settings


class Role(enum.StrEnum):
    LINEAR = "linear layer"
    CONVOLUTION = "convolution"
    TRANSPOSED_CONVOLUTION = "transposed convolution"
    EMBEDDING = "embedding"
    BATCH_NORM = "batch norm"
    GROUP_NORM = "group norm"
    INSTANCE_NORM = "instance norm"
    LAYER_NORM = "layer norm"
    RMS_NORM = "RMS norm"


MAPS = (Role.LINEAR, Role.CONVOLUTION, Role.TRANSPOSED_CONVOLUTION)
"""The roles whose weights the libraries lay out differently."""
CONVOLUTIONS = (Role.CONVOLUTION, Role.TRANSPOSED_CONVOLUTION)


@dataclass(frozen=True)
class Layer:
    """How a layer uses its weights. Attention counts as four linear layers with `heads`."""

    kind: str
    """The name of the layer's class."""
    role: Role | None = None
    groups: int = 1
    heads: int | None = None
    input_axes: int = 1
    """How many of a linear kernel's axes are summed over."""
    flipped: bool = False
    """Whether a transposed convolution stores the kernel of the equivalent ordinary convolution."""
    inputs_first: bool = False
    """Whether a linear layer's `weight` is (in, out), as that of Hugging Face's Conv1D is."""
    is_elementwise: bool = False
    """Whether the layer has no role and only 1-d weights, which all libraries lay out alike."""
    is_sequential: bool = False
    """Whether the layer calls its children in order. Each library names those differently."""
    is_listed: bool = False
    """Whether Linen named the layer after its index in a list, as `blocks_0` for `blocks[0]`."""
    settings: Settings = field(default_factory=dict, compare=False)


UNSEEN = Layer("layer that was not reached")
"""Stands for a layer that tracing did not reach. Its parameter names then decide its role."""
