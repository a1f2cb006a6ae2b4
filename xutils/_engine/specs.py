"""What a `Plan` needs from a metric beside its fields and its tags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xutils._engine.encoders import Encoder
from xutils._engine.inputs import Form, Source
from xutils._engine.resampling import Resampling
from xutils._engine.schema import Fields
from xutils._engine.strings import StringReader
from xutils.backend import Array, Kernels


@dataclass(frozen=True)
class InputSpec:
    """Which inputs a metric reads, and how. A wrapper adds its own inputs to its metric's."""

    required: dict[str, bool]
    """Each input's name, and whether it is required."""
    forms: dict[str, Form]
    """The form of each input that is not a plain array."""
    sources: dict[str, Source]
    """The arguments of `Metric.on`."""
    has_user_measure: bool
    """Whether `measure` was written outside this library."""
    is_built_in: bool
    """Whether no user code sees the inputs. User code might change shared arrays in place."""
    can_concatenate: Callable[[Kernels, Array], bool]
    """Tells from the first input whether such batches may be concatenated and measured as one."""
    is_one_sample: Callable[[int], bool] | None = None
    """Tells from the inputs' `ndim` whether they are a single sample with no batch axis."""
    encoders: dict[str, Encoder] = field(default_factory=dict)
    """The encoder of each input that needs one, such as an input that may hold text."""
    strings: StringReader | None = None
    """The reader that turns `pred` and `target` into class indices, if they may be strings."""
    ignored_label: int | None = None
    """The value of `target` whose samples are left out."""
    refused: dict[str, str] = field(default_factory=dict)
    """The extras that must not be ignored, with their errors. `.on(name=None)` allows an extra."""
    targets_may_differ: bool = False
    """Whether two systems may have different targets for a sample, as lists of candidates do."""
    with_keys: Callable[[tuple[str, ...]], Any] | None = None
    """If an input may be a dict with unknown keys, this makes the metric for given keys."""
    checked_counts: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each `Counts` field whose indices come from a user's `measure`."""


@dataclass(frozen=True)
class WrapperSpec:
    """How wrappers change the way that a metric runs. A plain metric has the defaults."""

    fault_groups: dict[str, int] = field(default_factory=dict)
    """Set by `Grouped`: the number of groups of each fault or vote that is counted by group."""
    slices: tuple[str, ...] | None = None
    """Set by `Grouped`: the names of the slices, or () if they are a leading axis of the result."""
    window: int = 0
    """Set by `Running`: how many of the last updates count."""
    resampling: Resampling | None = None
    """Set by `Bootstrap`: its buckets and its method."""
    regroup: Callable[[Mapping[str, Any]], tuple[Any, Fields]] | None = None
    """Set by `ByQuery`: turns the totals of rows into the `Plan` and the state of whole queries."""
    stays_outermost: bool = False
    """Set by `Running` and `ByQuery`: a wrapper that is put around them runs inside them."""
    not_compared: str | None = None
    """Set by `Interval`: the error with which `compare` refuses the metric."""
