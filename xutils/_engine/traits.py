"""What a metric tells the engine besides its fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xutils._engine.encoders import Encoder
from xutils._engine.inputs import Form, Source
from xutils._engine.kinds.votes import Ambiguity
from xutils._engine.resampling import Resampling
from xutils._engine.schema import Fields
from xutils._engine.strings import StringReader
from xutils.backend import Array, Kernels

if TYPE_CHECKING:
    from xutils._engine.metric import Metric
    from xutils._engine.plan import Plan


@dataclass(frozen=True)
class Traits:
    """What a metric tells the engine besides its fields. A wrapper passes its metric's on."""

    inputs: dict[str, bool]
    """For each input, whether it is required."""
    forms: dict[str, Form]
    """The inputs that need not be arrays."""
    sources: dict[str, Source]
    on_host: bool
    is_users: bool
    """Whether its `measure` was written outside this library."""
    is_built_in: bool
    """Whether it measures with none of a user's code, which might change shared arrays in place."""
    joins: Callable[[Kernels, Array], bool]
    """Of its first input: whether such batches, joined along the first axis, measure as one."""
    ambiguities: Mapping[str, Ambiguity]
    is_one_sample: Callable[[int], bool] | None
    """If it can tell: whether a target of that many axes is one sample, with no batch axis."""
    is_ragged: bool = False
    """Whether the shape of the result depends on the data."""
    fault_groups: dict[str, int] = field(default_factory=dict)
    """The faults and votes that are counted for each group, with the number of groups."""
    with_keys: Callable[[tuple[str, ...]], "Metric"] | None = None
    """If it finds keys in the data: the same metric with fields for those keys."""
    ignored_label: int | None = None
    """The value of `target` that never counts."""
    window: int = 0
    """If only the last updates count: how many."""
    encoders: dict[str, Encoder] = field(default_factory=dict)
    """For the inputs that may hold names."""
    strings: StringReader | None = None
    """If `pred` and `target` are labels, which may be strings."""
    resampling: Resampling | None = None
    """If it is a bootstrap."""
    has_own_targets: bool = False
    """Whether a sample's target may differ between systems, as their lists of candidates do."""
    not_by_row: str | None = None
    """If only other options would make it a mean of one number a sample: the cure."""
    regroup: Callable[[Mapping[str, Any]], tuple["Plan", Fields]] | None = None
    """If its rows are only parts of samples: from its totals, the metric of those and its state."""
    stays_outermost: bool = False
    """Whether it is a wrapper that takes any other one within itself."""
    slices: tuple[str, ...] | None = None
    """If its results are by slice of the data: their names, or () for a leading axis."""
    refused: dict[str, str] = field(default_factory=dict)
    """Extras that it cannot honour, each with the error. `.on(name=None)` lets one pass by."""
    reads_extremes: bool = False
    """Whether its result is that of the most extreme samples, which no bootstrap can vary."""
    is_smooth: bool = True
    """Whether each sample moves the result a little, as a jackknife needs. A quantile's jumps."""
    is_size_of_noise: bool = False
    """Whether noise alone raises it, as it does a distance. That bias falls only as 1 / √n."""
    takes_any_values: bool = False
    """Whether it is the mean of a user's values, which may all be 0 or 1."""
    not_compared: str | None = None
    """If `compare` must refuse it: the cause and the cure."""
