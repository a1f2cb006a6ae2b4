"""The metric protocol."""

import copy
import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

from xutils._engine.checks import check_result_bounds
from xutils._engine.description import READ_AS
from xutils._engine.inputs import Form, Source, inputs_of
from xutils._engine.kinds.base import Kind
from xutils._engine.kinds.samples import Collected
from xutils._engine.kinds.totals import Counts, Histogram
from xutils._engine.kinds.votes import Ambiguity
from xutils._engine.migration_hints import METHOD_HINTS, usage
from xutils._engine.pipeline import Pipeline
from xutils._engine.plan import Plan, plan_of, with_error_context
from xutils._engine.schema import State
from xutils._engine.specs import InputSpec, WrapperSpec
from xutils._statistics import UNBOUNDED
from xutils._util import Direction, InputError, check_direction, documented
from xutils.backend import Kernels

# Attributes derived from the options, which are not pickled. Only old pickles have the last four.
_DERIVED = ("__plan__", "_pipeline", "_routes", "_faults", "_schema", "_unstated")
_FORMULA = frozenset({"measure", "per_sample", "from_mean", "result"})


@documented
@dataclass(frozen=True)
class Metric:
    """A frozen, hashable configuration with pure functions over a state, a dict of arrays.

    Use `init`, `update`, `merge` and `compute`, or hand the metric to an `Evaluator`. Under torch
    2.7's `torch.compile(fullgraph=True)`, an error shows only its class, so call the step
    uncompiled to read the message. A metric that is created inside such a step needs its options as
    keyword arguments.

    To write a metric, make a frozen dataclass that defines `fields`, `measure` and `result`. Its
    options must be hashable and must all take part in `==`, because equal metrics share compiled
    code.

    A metric may also set tags, as class attributes or as properties. The tags that are listed among
    the properties are described there. The other two are False by default:

    - `measures_on_host` makes `measure` run in NumPy, outside any compiled step, so it may inspect
      values and return lists. Its inputs arrive as they were passed, masked samples included,
      except that a framework's arrays become NumPy arrays.
    - `noise_inflates_result` says that sampling noise alone raises the result, as it raises a gap
      between groups. `Bootstrap` then allows for a bias that shrinks more slowly as samples are
      added.

    >>> from dataclasses import dataclass
    >>> from xutils.metrics import Metric, kinds
    >>> @dataclass(frozen=True)
    ... class WorstError(Metric):
    ...     def fields(self):
    ...         return {"worst": kinds.Max()}
    ...     def measure(self, batch, pred, target):
    ...         return {"worst": batch.xp.abs(pred - target)}
    ...     def result(self, ops, totals):
    ...         return totals["worst"]
    >>> metric = WorstError()
    >>> state = metric.update(metric.init(), [1.0, 5.0, 9.0], [1.5, 3.0, 0.0], mask=[1, 1, 0])
    >>> float(metric.compute(state))
    2.0
    """

    _sources: tuple[tuple[str, Source], ...] = field(default=(), kw_only=True, repr=False)

    # Tags. Set one as a class attribute, or as a property if it depends on an option.

    measures_on_host: ClassVar[bool] = False
    """Whether `measure` runs in NumPy and takes its inputs unconverted, such as strings."""

    noise_inflates_result: ClassVar[bool] = False
    """Whether sampling noise alone raises the result, as it does a gap between groups."""

    @property
    def higher_is_better(self) -> Direction:
        """Whether a higher result is better, or a dict of such flags by the result's keys.

        None means that neither direction is better. Tables find the best result by this tag, and
        the trainers' adapters and the `Checkpointer` check their monitors against it. To declare
        it, write `higher_is_better = False`. A subclass with a formula of its own does not inherit
        a built-in metric's direction.
        """
        return None

    @property
    def result_bounds(self) -> tuple[float, float] | Mapping[str, tuple[float, float]]:
        """The least and the greatest possible result, or a dict of such pairs by the result's keys.

        Confidence intervals stay within the bounds, and `check_metric` tests them. To declare them,
        write `result_bounds = (0, 1)`. By default the result is unbounded.
        """
        return UNBOUNDED

    @property
    def result_is_smooth(self) -> bool:
        """Whether each sample moves the result only a little. It is False for a quantile.

        `Bootstrap` uses the jackknife for a smooth result, and otherwise resamples. The default is
        True, unless you define `result` and have a `Counts` or `Samples` field, because that result
        might be a quantile.
        """
        kinds = self.fields().values() if self._has_user_result else ()
        return not any([isinstance(kind, (Histogram, Collected)) for kind in kinds])  # noqa: C419

    @property
    def result_is_extreme(self) -> bool:
        """Whether the most extreme samples decide the result. `Bootstrap` refuses such a metric."""
        return False

    @property
    def result_is_ragged(self) -> bool:
        """Whether the result's shape depends on the data.

        `Grouped` and `Bootstrap` refuse such a metric, and `check_metric` lets its result follow
        the order of the rows.
        """
        return False

    @property
    def ranked_inputs(self) -> tuple[str, ...]:
        """The names of the inputs of which only the order counts.

        On a device without float64, `update` raises an error if float64 values of these inputs
        would become ties in float32.
        """
        return ()

    # What a metric defines

    def check_options(self) -> None:
        """Raise ValueError for bad options. Called on construction."""

    def fields(self) -> Mapping[str, Kind]:
        """Declare the state.

        Returns:
            The kind of each field, by name.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fields()")

    def faults(self) -> Mapping[str, str | None]:
        """Declare the bad values that `measure` may `batch.reject`.

        Returns:
            For each fault's name, the error that `compute` raises, or None to give NaN instead.
        """
        return {}

    def measure(self, *arguments: Any, **inputs: Any) -> Mapping[str, Any]:
        """Measure one batch. Define it as `measure(self, batch, pred, target)`, or the like.

        The parameters after `batch` name the inputs. Any name other than `pred` and `target` is an
        extra, which is optional if it has a default. Inputs arrive unchecked, in their own dtypes
        and shapes, and `batch.ops.floating` converts one to float32 or wider. An input must be an
        array, so a dict `pred` needs `.on(pred="key")`.

        Unless the metric has the tag `measures_on_host`, this method must not inspect values,
        because that would wait for the device and break compiling. Use `batch.skip` and
        `batch.reject` instead.

        Args:
            *arguments: A `Batch`.
            **inputs: The inputs that its further parameters name.

        Returns:
            Each field's per-sample values, which its kind reduces under the mask and the weights.
            A single value for the whole batch raises an error.
        """
        raise NotImplementedError(f"{type(self).__name__} must define measure()")

    def result(self, ops: Kernels, totals: Mapping[str, Any]) -> Any:
        """Compute the result from the state's totals.

        This method usually runs in NumPy float64. It runs in the framework if `compute` is traced.

        Args:
            ops: The backend's primitives. `ops.xp` is the array API namespace.
            totals: What each field's kind has gathered.

        Returns:
            An array, or a dict of them.
        """
        raise NotImplementedError(f"{type(self).__name__} must define result()")

    # What a user calls

    def init(self, like: Any = None) -> State:
        """Make the state of no samples.

        Args:
            like: A backend's name, or an array whose device to use; by default NumPy.

        Returns:
            A dict of arrays.
        """
        return self._pipeline.init(like)[""]

    def update(
        self, state: State, *inputs: Any, mask: Any = None, weights: Any = None, **extras: Any
    ) -> State:
        """Add a batch. Nothing is changed in place, and only a host metric waits for the device.

        Args:
            state: What `init`, `update` or `merge` gave.
            *inputs: `pred` and `target`, or the one input of a metric such as `Mean`.
            mask: True for the samples that count. It matches their leading axes.
            weights: How much each sample counts, in the same layout.
            **extras: Inputs by name. An extra that the metric does not read raises an error.

        Returns:
            The state after the batch.
        """
        names = plan_of(self).positional_names(len(inputs), extras)
        if len(inputs) > 2 or any(name in extras for name in names):
            message = "update takes the state, then pred and target, then all else by name"
            raise InputError(message, type(self).__name__)
        given = {"pred": None, "target": None, "mask": mask, "weights": weights}
        given = {**given, **dict(zip(names, inputs, strict=True)), **extras}
        return with_error_context(self, "", self._pipeline.update, {"": state}, given)[""]

    def merge(self, state: State, other: State) -> State:
        """Merge two states.

        Args:
            state: A state of this metric.
            other: Another state of this metric.

        Returns:
            The state of the samples of both.
        """
        return with_error_context(self, "", plan_of(self).merge, state, other)

    def compute(self, state: State) -> Any:
        """Compute the result. Bad values in a batch raise ValueError, or in a trace give NaN.

        Args:
            state: A state of this metric.

        Returns:
            An array of the state's backend, or a dict of such arrays. On JAX without x64, floats
            are float32. The mean of no samples is NaN.
        """
        return with_error_context(self, "", plan_of(self).compute, state)

    def on(self, **sources: Source) -> Self:
        """Choose where inputs come from, `mask` and `weights` among them.

        A string is looked up first as a key of the input itself, then among the extras, and then as
        a key of `pred` or `target`. A function receives any mapping as a plain dict, so write
        `outputs["logits"]` and not `outputs.logits`.

        A metric's own mask applies together with the batch's `mask`, which may hide padding. It
        replaces the batch's mask only if it is a function of that mask, or is None.

        Args:
            **sources: A source for each input. A string names an extra, or a key of a dict input. A
                function is called with the inputs that its parameters name; a single parameter of
                any other name gets the input itself. None drops an optional input.

        Returns:
            A copy of this metric that reads those sources.

        >>> from xutils import metrics as M
        >>> metric = M.Accuracy().on(pred="logits", mask=lambda target: target != 0)
        """
        return dataclasses.replace(self, _sources=tuple({**dict(self._sources), **sources}.items()))

    # Hints for users of other libraries

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(f"a metric is not called: {usage(type(self).__name__)}")

    if not TYPE_CHECKING:  # a type checker would take any attribute to exist

        def __getattr__(self, name):
            if name in METHOD_HINTS:
                raise AttributeError(f"a metric has no {name}: {METHOD_HINTS[name]}")
            return object.__getattribute__(self, name)

    # Private hooks, and what `__init_subclass__` records about a class

    _pipeline: ClassVar[Pipeline]
    """The pipeline of this metric alone, which `init` and `update` run."""
    _declared_inputs: ClassVar[dict[str, bool]] = {}
    """The parameters of the method `_inputs_named_by`, and whether each is required."""
    _flags: ClassVar[tuple[str, ...]] = ()
    """The names of a built-in metric's options that are annotated as `bool`."""
    _inputs_named_by: ClassVar[str] = "per_sample"
    """The method whose parameters name the inputs. A class that lacks it uses `measure`."""
    _is_users: ClassVar[bool] = False
    """Whether the method that names the inputs was written outside this library."""
    _is_library_class: ClassVar[bool] = True
    _has_user_result: ClassVar[bool] = False
    _has_user_bounds: ClassVar[bool] = False
    _is_strict: ClassVar[bool | None] = None
    """Whether `result` refuses to rely on conventions. None if the metric has no such mode.

    A metric that has the mode sets this to False, and `_strict_copy` sets it to True.
    """

    def _required_inputs(self) -> dict[str, bool]:
        return self._declared_inputs

    def _input_spec(self) -> InputSpec:
        """Describe the inputs. Wrappers, and metrics with unusual inputs, extend this."""
        required = self._required_inputs()
        forms: dict[str, Form] = dict.fromkeys(self.ranked_inputs, "ranked array")
        has_own = hasattr(type(self), "_is_one_sample")  # Dynamo cannot follow `__getattr__`
        kinds = self.fields() if self._is_users else {}
        return InputSpec(
            required,
            dict.fromkeys(required, "anything") if self.measures_on_host else forms,
            dict(self._sources),
            self._is_users,
            self._is_built_in(),
            self._is_one_sample if has_own else None,  # type: ignore[attr-defined]
            checked_counts={n: k.shape for n, k in kinds.items() if type(k) is Counts},
        )

    def _wrapper_spec(self) -> WrapperSpec:
        """Describe how wrappers change the way that this metric runs."""
        return WrapperSpec()

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        """Declare the counters that `measure` may cast votes on, by name."""
        return {}

    def _strict_copy(self) -> "Metric":
        """Return a copy whose `result` claims only what the samples support, for `Bootstrap`.

        The copy gives NaN for 0 / 0 and for a tail that few samples reach. In an average, it gives
        no class a score of exactly 0 or 1, because such a class would show no spread.
        """
        if self._is_strict is None:
            return self
        strict = copy.copy(self)
        object.__setattr__(strict, "_is_strict", True)
        return strict

    def _canonical(self) -> "Metric":
        """Return the equivalent metric that runs in this one's place. Wrappers reorder here."""
        return self

    def _is_built_in(self) -> bool:
        """Whether no user code runs: the class is the library's, and no option is a function."""
        options = [getattr(self, option.name) for option in dataclasses.fields(self)]
        functions = [x for x in options if callable(x) and not isinstance(x, Metric)]
        return self._is_library_class and not functions

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls) or "__post_init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} must not define __init__ or __post_init__: declare its options "
                "under @dataclass(frozen=True), and check them in check_options()"
            )
        measure = getattr(cls, cls._inputs_named_by, cls.measure)
        if [*inputs_of(measure, skip=1)][:1] in (["pred"], ["target"], ["values"]):
            raise TypeError(f"{measure.__qualname__} lacks batch: take (self, batch, pred, ...)")
        # Read the signature here, since torch.compile cannot when it traces a constructor.
        cls._declared_inputs = inputs_of(measure, skip=2)
        cls._is_users = not measure.__module__.startswith("xutils.")
        cls._is_library_class = cls.__module__.startswith("xutils.")
        cls._has_user_result = not cls.result.__module__.startswith("xutils.")
        # A new formula, such as one minus the accuracy, may reverse a built-in metric's direction.
        owner = next(base for base in cls.__mro__ if "higher_is_better" in vars(base))
        users = [base for base in cls.__mro__ if not base.__module__.startswith("xutils.")]
        has_new_formula = any(not _FORMULA.isdisjoint(vars(base)) for base in users)
        cls._has_user_bounds = any("result_bounds" in vars(base) for base in users)
        if has_new_formula and owner.__module__.startswith("xutils."):
            cls.higher_is_better = None  # type: ignore[assignment, method-assign]
        if cls._is_library_class:
            declared = [inspect.get_annotations(base) for base in cls.__mro__]
            cls._flags = tuple(name for own in declared for name in own if own[name] is bool)

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            if not (option.compare and self.__dataclass_params__.eq):  # type: ignore[attr-defined]
                raise TypeError(
                    f"equal metrics share compiled code, so {type(self).__name__} must compare all "
                    "its options: leave out eq=False and compare=False, and give arrays as tuples"
                )
            value = _frozen(getattr(self, option.name))
            if option.name in self._flags and not isinstance(value, bool):
                message = f"{option.name} must be True or False, got {value!r}"
                raise InputError(message, type(self).__name__)
            object.__setattr__(self, option.name, value)
        with_error_context(self, "", self.check_options)
        if not self._is_library_class:
            with_error_context(self, "", check_direction, self.higher_is_better)
        if self._has_user_bounds:
            with_error_context(self, "", check_result_bounds, self.result_bounds)
        other = self._canonical()
        plan = with_error_context(self, "", self._make_plan) if other is self else plan_of(other)
        object.__setattr__(self, "__plan__", plan)
        object.__setattr__(self, "_pipeline", Pipeline({"": plan}))

    def _make_plan(self) -> Plan:
        return Plan(self, self._input_spec(), self._wrapper_spec(), self._ambiguities())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name not in _DERIVED})
        for option in dataclasses.fields(self):
            if READ_AS in option.metadata:  # old pickles lack the option
                vars(self).setdefault(option.name, option.metadata[READ_AS])
            if option.name in self._flags:  # older pickles may hold 1 or "yes"
                vars(self)[option.name] = bool(getattr(self, option.name))
        self.__post_init__()


def _frozen(option: Any) -> Any:
    """Convert lists to tuples and NumPy scalars to Python's, so that options hash consistently."""
    if isinstance(option, list) or type(option) is tuple:
        return tuple(_frozen(item) for item in option)
    return option.item() if isinstance(option, np.generic) else option
