"""The metric protocol."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from xutils._tree import is_array, tree_leaves, tree_map
from xutils.backend import Array, Arrays, arrays_for, arrays_like
from xutils.metrics._batch import Batch, Weighted
from xutils.metrics._checks import InputError, check_not_reduced
from xutils.metrics._schema import Fields, Schema, State, host, pack, unpack
from xutils.metrics._sources import (
    Inputs,
    Route,
    Source,
    bind,
    gather,
    inputs_of,
    plan_routes,
    to_backend,
)
from xutils.metrics.kinds import Kind, Samples
from xutils.metrics.kinds._totals import Faults

_BAD_WEIGHTS = {
    "bad_weights": "weights are negative, infinite or NaN, or samples have a mask that is neither "
    "0 nor 1 (a mask is true for what counts: compare yours to make it so)"
}


@dataclass(frozen=True)
class Metric:
    """A frozen, hashable configuration with pure functions over a state, a dict of arrays.

    Use `init`, `update`, `merge` and `compute`, or hand the metric to an `Evaluator`. To write one,
    make a frozen dataclass that defines `fields`, `measure` and `result`:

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

    # What a metric defines

    def check_options(self) -> None:
        """Raise ValueError for bad options. Called on construction."""

    def fields(self) -> Mapping[str, Kind]:
        """The kind of each field of the state."""
        raise NotImplementedError(f"{type(self).__name__} must define fields()")

    def faults(self) -> Mapping[str, str | None]:
        """The bad values that `measure` may `batch.reject`, each with what `compute` then says.

        A fault with no message makes the result NaN instead.
        """
        return {}

    def measure(self, *arguments: Any, **inputs: Any) -> Mapping[str, Any]:
        """Each field's per-sample values. It takes a `Batch`, then each input by its name."""
        raise NotImplementedError(f"{type(self).__name__} must define measure()")

    def result(self, ops: Arrays, totals: Mapping[str, Any]) -> Any:
        """An array or a dict of arrays, from what each field's kind has gathered."""
        raise NotImplementedError(f"{type(self).__name__} must define result()")

    # What a user calls

    def init(self, like: Any = None) -> State:
        """The state of no samples. `like` is a backend's name, or an array whose device to use."""
        return pack(self._schema.empty(*arrays_like(like)))

    def update(
        self, state: State, *inputs: Any, mask: Any = None, weights: Any = None, **extras: Any
    ) -> State:
        """The state after one more batch, `(pred, target)` for most metrics.

        `mask` and `weights` match the leading axes of the per-sample values. Nothing is changed in
        place, and nothing waits for the device.
        """
        try:
            given = bind(self._routes, inputs, {"mask": mask, "weights": weights, **extras})
            ops, like = arrays_for(*tree_leaves(given), *self._arrays_of(state))

            def advance(fields: Fields, given: Inputs) -> Fields:
                deltas = self._deltas(ops, self._route(ops, given, fields["bad_weights"]))
                self._check_fixed(ops, deltas)
                return self._schema.merge(ops, fields, deltas)

            fields, given = self._fields_on(ops, state, like), to_backend(ops, given, like)
            with ops.quiet():
                return pack(ops.on_mesh(advance, fields, given))
        except InputError as error:
            raise self._blamed(error) from None

    def merge(self, state: State, other: State) -> State:
        """The state of the samples of both."""
        try:
            ops, like = arrays_for(*self._arrays_of(state), *self._arrays_of(other))
            first, second = self._fields_on(ops, state, like), self._fields_on(ops, other, like)
        except InputError as error:
            raise self._blamed(error) from None
        with ops.quiet():
            return pack(self._schema.merge(ops, first, second))

    def compute(self, state: State) -> Any:
        """The result: an array, or a dict of them. NaN of no samples.

        Bad values that `update` counted raise ValueError; under a trace they give NaN.
        """
        try:
            arrays = self._arrays_of(state)
            ops, like = arrays_for(*arrays)
            fields = self._fields_on(ops, state, like)
            if any(ops.is_traced(array) for array in arrays):
                return self._conclude(ops, self._totals(ops, fields))
            result = self._finish(self._schema.save(ops, fields))
        except InputError as error:
            raise self._blamed(error) from None
        return tree_map(lambda array: ops.asarray(array, like), result)

    def on(self, **sources: Source) -> Self:
        """This metric with other sources for its inputs, `mask` and `weights` among them.

        A string names an extra or a key of a dict input. A function is given the inputs that its
        parameters name; a single parameter of another name gets the input itself. None drops an
        optional input.

        >>> from xutils import metrics as M
        >>> metric = M.Accuracy().on(pred="logits", mask=lambda target: target != 0)
        """
        return dataclasses.replace(self, _sources=tuple({**dict(self._sources), **sources}.items()))

    # What wrappers override

    @property
    def _dict_inputs(self) -> tuple[str, ...]:
        """The inputs that may be dicts of arrays."""
        return ()

    @property
    def _is_ragged(self) -> bool:
        """Whether the shape of the result depends on the data."""
        return False

    def _inputs(self) -> dict[str, bool]:
        """For each input, whether it is required."""
        return self._declared_inputs

    def _all_sources(self) -> dict[str, Source]:
        return dict(self._sources)

    def _including(self, fields: Iterable[str]) -> "Metric":
        """This metric, enlarged to hold `fields` if its fields depend on the data's keys."""
        return self

    def _fault_kind(self, fault: str) -> Kind:
        return Faults()

    # The machinery, which the Evaluator shares

    _declared_inputs: ClassVar[dict[str, bool]] = {}
    _is_users: ClassVar[bool] = False
    _schema: ClassVar[Schema]
    _routes: ClassVar[list[Route]]
    _faults: ClassVar[dict[str, str | None]]

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls) or "__post_init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} must not define __init__ or __post_init__: declare its options "
                "under @dataclass(frozen=True), and check them in check_options()"
            )
        measure = getattr(cls, "per_sample", cls.measure)
        # Read here, for torch.compile cannot read a signature when it traces a construction.
        cls._declared_inputs = inputs_of(measure, skip=2)
        cls._is_users = not measure.__module__.startswith("xutils.")

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            if not (option.compare and self.__dataclass_params__.eq):  # type: ignore[attr-defined]
                raise TypeError(
                    f"equal metrics share compiled code, so {type(self).__name__} must compare all "
                    "its options: leave out eq=False and compare=False, and give arrays as tuples"
                )
            object.__setattr__(self, option.name, _frozen(getattr(self, option.name)))
        try:
            self.check_options()
            routes = plan_routes(self._inputs(), self._all_sources())
        except InputError as error:
            raise self._blamed(error) from None
        faults = {**self.faults(), **_BAD_WEIGHTS}
        schema = Schema({**self.fields(), **{name: self._fault_kind(name) for name in faults}})
        for name, value in {"_routes": routes, "_faults": faults, "_schema": schema}.items():
            object.__setattr__(self, name, value)

    def _blamed(self, error: InputError) -> InputError:
        return InputError(error.args[0], type(self).__name__)

    def _arrays_of(self, state: State) -> list[Array]:
        if not isinstance(state, Mapping) or not all(is_array(array) for array in state.values()):
            raise InputError(
                f"the first argument must be the state from init(), got {type(state).__name__}"
            )
        return list(state.values())

    def _fields_on(self, ops: Arrays, state: State, like: Array) -> Fields:
        own, _ = arrays_for(*state.values())
        fields = unpack(self._schema, own, state)
        if own.xp is not ops.xp:
            return self._schema.restore(ops, self._schema.save(own, fields), like)
        return dict(tree_map(lambda array: ops.asarray(array, like), fields))

    def _route(self, ops: Arrays, given: Inputs, like: Array) -> Inputs:
        return gather(self._routes, self._dict_inputs, ops, given, like)

    def _deltas(self, ops: Arrays, inputs: Inputs, rows: Array = None) -> Fields:
        """What one batch adds to each field. `rows` is false for the rows that are padding."""
        inputs = dict(inputs)
        weights = inputs.pop("weights", None)
        masks = [inputs.pop(name) for name in ("mask", "_batch_mask") if name in inputs]
        batch = Batch(ops, masks, weights, inputs.pop("_length", None))
        if rows is not None:
            batch.skip(~rows)
        measured = self.measure(batch, **inputs)
        if weights is not None:
            batch.reject("bad_weights", batch._spread(not_a_weight(ops, batch._weights)))
        for mask in masks:
            if ops.kind(mask) != "bool":
                batch.reject("bad_weights", batch._spread(_not_a_mask(ops, mask)))

        deltas = {}
        for name, values in (*measured.items(), *batch._rejected.items()):
            # A key found in the data, as in "mean/kl", has the kind of the field without it.
            kind = self._schema.get(name) or self._schema.get(name.partition("/")[0])
            if kind is None:
                raise InputError(f"measure gave {name!r}, which fields() and faults() do not name")
            if self._is_users and name in measured:
                check_not_reduced(name, values, kind.sample_ndim, inputs)
            if isinstance(values, Weighted):
                deltas[name] = kind.delta(batch._reweighted(values.weights), values.values)
            else:
                deltas[name] = kind.delta(batch, values)
        return deltas

    def _check_fixed(self, ops: Arrays, deltas: Fields) -> None:
        """Outside an Evaluator, nothing can add a field, or grow one under a trace."""
        for name, delta in deltas.items():
            if name not in self._schema:
                raise InputError(
                    "got a dict of values: name its keys, as in Loss(keys=('kl', 'ce'))"
                )
            if self._schema[name].grows and ops.is_traced(delta["weight"]):
                raise InputError(
                    "keeps every sample, and a compiled function cannot grow its state: pass "
                    "capacity=<most samples>, or use an Evaluator"
                )

    def _totals(self, ops: Arrays, fields: Fields) -> dict[str, Any]:
        return {name: kind.read(ops, fields[name]) for name, kind in self._schema.items()}

    def _problems(self, ops: Arrays, totals: Mapping[str, Any]) -> list[tuple[Array, str | None]]:
        """How often each fault occurred, beside its message."""
        problems = [(totals[name], message) for name, message in self._faults.items()]
        for name, kind in self._schema.items():
            if isinstance(kind, Samples) and kind.capacity is not None:
                message = f"samples did not fit into capacity={kind.capacity}: raise it"
                problems.append((ops.xp.clip(totals[name]["seen"] - kind.capacity, min=0), message))
        return problems

    def _conclude(self, ops: Arrays, totals: Mapping[str, Any]) -> Any:
        """The result, NaN if there was a fault."""
        result = self.result(ops, totals)
        spoilt = ops.xp.stack([count > 0 for count, _ in self._problems(ops, totals)])
        return spoil(ops, result, ops.xp.any(spoilt))

    def _finish(self, saved: Fields) -> Any:
        """The result in NumPy, from the saved form."""
        ops = host()
        with ops.quiet():
            totals = self._totals(ops, saved)
            for count, message in self._problems(ops, totals):
                if message is not None and np.any(count):
                    raise InputError(f"{int(np.sum(count))} {message}", type(self).__name__)
            return tree_map(np.asarray, self._conclude(ops, totals))


def not_a_weight(ops: Arrays, weights: Array) -> Array:
    weights = ops.floating(weights)
    return ~((weights >= 0) & (weights < math.inf))


def _not_a_mask(ops: Arrays, mask: Array) -> Array:
    """For each row, whether it looks like an index, a length or an additive mask."""
    mask = ops.floating(mask)
    odd = (mask != 0) & (mask != 1)
    return ops.xp.any(odd, axis=tuple(range(1, odd.ndim))) if odd.ndim > 1 else odd


def spoil(ops: Arrays, result: Any, spoilt: Array) -> Any:
    """`result`, or NaN in its place if the scalar `spoilt` is true."""
    if not ops.is_traced(spoilt) and not spoilt:
        return result
    return tree_map(lambda array: ops.xp.where(spoilt, math.nan, ops.floating(array)), result)


def _frozen(option: Any) -> Any:
    """Lists as tuples and NumPy's scalars as Python's, so that options hash and print alike."""
    if isinstance(option, list) or type(option) is tuple:
        return tuple(_frozen(item) for item in option)
    return option.item() if isinstance(option, np.generic) else option
