"""What a layer is, in words that every model library shares."""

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
    """What a layer does with its weights. Attention counts as four linear layers with `heads`."""

    kind: str
    """The name of its class."""
    role: Role | None = None
    groups: int = 1
    heads: int | None = None
    input_axes: int = 1
    """How many of a linear kernel's axes are summed over."""
    flipped: bool = False
    """Whether a transposed convolution keeps the kernel of the plain one that it amounts to."""
    inputs_first: bool = False
    """Whether a linear layer's `weight` is (in, out), as that of Hugging Face's Conv1D is."""
    is_elementwise: bool = False
    """Whether it has no role, and no weights but vectors, which every library lays out alike."""
    is_sequential: bool = False
    """Whether it calls its children in turn. The libraries name those differently."""
    is_listed: bool = False
    """Whether Linen named it `blocks_0` for its place in the list `blocks`."""
    settings: Settings = field(default_factory=dict, compare=False)


UNSEEN = Layer("layer that was not reached")
"""Of a library that shows its layers only in a call. As in a file, its weights' names tell."""
