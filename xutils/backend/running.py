"""Running a model with the calls of some of its layers handed to a function of ours."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xutils.backend.arrays import Array

Tap: TypeAlias = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Stands in for a layer's call. It gets the layer's path, the real call and the arguments."""
OnHost: TypeAlias = Callable[..., np.ndarray[Any, Any] | None]


@dataclass(frozen=True)
class Call:
    """A model's arguments, whose arrays are NumPy's."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    per_sample: bool = False
    """Whether the model is mapped over their first axis."""


class Runner:
    """Runs one model in eval mode and at its dtypes' full precision, and leaves it as it was."""

    may_take_one_sample = False

    def run(self, call: Call, paths: Collection[str], tap: Tap) -> Any:
        """The model's output. A layer that has several of `paths` is tapped under the first."""
        raise NotImplementedError

    def on_host(self, function: OnHost, *arrays: Array) -> Array:
        """Within a tap, call `function` with the values of `arrays`, for the whole batch.

        It may give new values for the first array. The tap must go on with what this returns.
        """
        raise NotImplementedError
