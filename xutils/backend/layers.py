"""What a layer is, in words that every model library shares."""

import enum
from dataclasses import dataclass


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


UNSEEN = Layer("layer that was not reached")
"""Of a library that shows its layers only in a call. As in a file, its weights' names tell."""
