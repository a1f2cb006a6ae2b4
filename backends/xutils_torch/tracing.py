"""What is to happen while torch.compile traces, and is no part of the graph."""

import torch

from xutils._util import warn_caller


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def warn(message: str) -> None:
    warn_caller(message)
