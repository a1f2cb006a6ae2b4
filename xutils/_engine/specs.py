"""What a `Plan` needs from a metric beside its fields and its tags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from xutils._engine.encoder import Encoder
from xutils._engine.inputs import Form, Inputs, Source
from xutils._engine.kinds.base import Kind
from xutils._engine.reducing import Measured, reduce_batch
from xutils._engine.schema import Fields, Schema
from xutils._engine.strings import StringReader
from xutils.backend import Array, Kernels

PADDING_EXTRAS = ("sizes", "lengths")
"""The values of `InputSpec.padded_by`. Any metric may ignore one, as in `.on(sizes=None)`."""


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
    """Whether `measure` runs no user code, which might change shared arrays in place."""
    is_one_sample: Callable[[int], bool] | None = None
    """Tells from the inputs' `ndim` whether they are a single sample with no batch axis."""
    encoders: dict[str, Encoder] = field(default_factory=dict)
    """The encoder of each input that needs one, such as an input that may hold text."""
    strings: StringReader | None = None
    """The reader that turns `pred` and `target` into class indices, if they may be strings."""
    ignored_label: int | None = None
    """The value of `target` whose samples are left out."""
    shifts_labels: bool = False
    """Whether the metric pairs each position with the next label, so that no caller may shift."""
    refused: dict[str, str] = field(default_factory=dict)
    """The extras that must not be ignored, with their errors. `.on(name=None)` allows an extra."""
    state_if_named: dict[str, str] = field(default_factory=dict)
    """The extras that need a source if another metric asks for them with `.on`, with the cures."""
    state_if_read: tuple[str, ...] = ()
    """Those of `state_if_named` that also need a source if anything else reads them, such as a
    user's metric or `weights`, for which the name may mean something else."""
    padded_by: str = ""
    """The extra that says where the padding of `pred` and `target` starts. A `step` must not drop
    it, and no built-in metric beside this one may score that padding unasked."""
    derive: Callable[[Kernels, Inputs, bool], Any] | None = None
    """Runs a user's function with the routes, to give `batch.derived`. It is told whether other
    metrics share its inputs."""
    parameters: Callable[[Kernels, Array], Any] | None = None
    """Gives the fixed weights of the metric's network, on the device of an array. A compiled step
    takes them as arguments, and hands them on as `batch.parameters`."""
    parameters_name: str = ""
    """Is equal for the metrics whose `parameters` are the same."""
    complete: Callable[[Any, Inputs, Mapping[str, Source]], Inputs] | None = None
    """In `evaluate`, checks and completes a step's outputs, given the batch and `sources`."""
    targets_may_differ: bool = False
    """Whether two systems may have different targets for a sample, as lists of candidates do."""
    with_keys: Callable[[tuple[str, ...]], Any] | None = None
    """If an input may be a dict with unknown keys, this makes the metric for given keys."""
    has_function_keys: bool = False
    """Whether a user's function chooses the keys. All batches must then have the same keys, and a
    key's counters are named after it, since its position is not known."""
    checked_counts: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each `Counts` field whose indices come from a user's `measure`."""


@dataclass(frozen=True)
class WrapperSpec:
    """The steps of a run that a wrapper may replace. A plain metric has the defaults."""

    counters: dict[str, Kind] = field(default_factory=dict)
    """The kinds of the counters of faults and votes that a wrapper has changed."""
    reduce: Callable[[Schema, Measured, Fields], Fields] = reduce_batch
    read: Callable[[Schema, Kernels, Fields], Fields] = Schema.read
    more_faults: tuple[Callable[[Kernels, Mapping[str, Any]], tuple[Array, str]], ...] = ()
    """Each function counts a fault that only the totals show, and gives its message."""
    before_merge: Callable[[Any, list[Fields]], list[Fields]] = lambda plan, each: each
    """Prepares the saved states of a `Plan` for merging."""
    before_sync: Callable[[Any, Fields, int, int], Fields] = lambda plan, saved, rank, size: saved
    """Prepares one process's saved state for merging with those of the others."""
    finish: Callable[[Any, Fields, int | None], tuple[Any, Any]] = lambda plan, saved, _: (
        plan.finish(saved),
        None,
    )
    """Gives an `Outcome` its result and pairing, from a `Plan`, its state and `resamples`."""
    pure_form_needs: dict[str, str] = field(default_factory=dict)
    """The inputs that are optional only in an `Evaluator`, with the errors for their absence."""

    slices: tuple[str, ...] | None = None
    """The names of the result's slices, or () if the slices are a leading axis."""
    mean_of_slices: str | None = None
    """The key of the result that holds the plain mean of the slices, if there is one."""
    is_uncounted: bool = False
    """Whether the result's samples are other than all rows of the batches."""
    has_own_rows: bool = False
    """Whether the rows may differ between systems, as retrieved documents do."""
    level: float | None = None
    """The confidence of the result's intervals, if it has any."""
    not_compared: str | None = None
    """The error with which `compare` refuses the metric."""
    stays_outermost: bool = False
    """Whether a wrapper that is put around this metric runs inside it."""
