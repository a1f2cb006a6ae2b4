"""Running a model while intercepting ("tapping") the calls of some of its layers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xutils.backend.arrays import Array

Tap: TypeAlias = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Replaces a layer's call. It receives the layer's path, the original call and the arguments."""
OnHost: TypeAlias = Callable[..., np.ndarray[Any, Any] | None]


@dataclass(frozen=True)
class Call:
    """The arguments of one call of a model, with NumPy arrays."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    per_sample: bool = False
    """Whether the model is mapped over the first axis of the arguments."""


class Runner:
    """Runs a model in eval mode, at the full precision of its dtypes, without changing it."""

    may_take_one_sample = False

    def run(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        """Return the model's output. A layer with several `paths` is tapped under the first."""
        raise NotImplementedError

    def on_host(self, function: OnHost, *arrays: Array) -> Array:
        """Inside a tap, call `function` with `arrays` as NumPy arrays that hold the whole batch.

        `function` may return a replacement for the first array. The tap must continue with the
        array that this method returns.
        """
        raise NotImplementedError
