"""Where a metric's inputs come from, and what they are turned into."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from xutils._engine.checks import real
from xutils._engine.narrowing import check_narrowing, check_no_ties, to_device
from xutils._engine.strings import OBJECTS, as_strings, is_column_of_objects
from xutils._util import (
    InputError,
    children,
    is_array,
    is_listed_text,
    tree_leaves,
    tree_map,
    with_children,
)
from xutils.backend import (
    Array,
    Kernels,
    arrays_for,
    has_masked_values,
    host,
    in_numpy,
    is_compiling,
)

if TYPE_CHECKING:
    from xutils._engine.encoders import Encoder

Source = str | Callable[..., Any] | None
Inputs = dict[str, Any]
Form = Literal["array", "ranked array", "array or dict", "anything"]

LABELS = ("pred", "target")
"""The inputs that may be `Strings`."""

_NUMPY = (np.ndarray, np.generic)


def parameters_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The named parameters of `function` with their defaults, `inspect.Parameter.empty` if none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some builtins, such as torch.sigmoid, have no signature
        return {}
    return {
        p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def inputs_of(function: Callable[..., Any], skip: int) -> dict[str, bool]:
    """For each parameter after the first `skip`, whether it is required."""
    parameters = list(parameters_of(function).items())[skip:]
    return {name: default is inspect.Parameter.empty for name, default in parameters}


class Route:
    """The way to one input of a metric. Routes with the same `key` give the same value."""

    def __init__(
        self,
        name: str,
        required: bool,
        form: Form,
        sources: Mapping[str, Source],
        encode: "Encoder | None" = None,
    ) -> None:
        self.name, self.required, self.form, self.encode = name, required, form, encode
        self._has_own_mask = "mask" in sources or "weights" in sources
        self.is_direct = name not in sources
        self.source = source = sources.get(name, name)
        if not (isinstance(source, str) or callable(source) or (source is None and not required)):
            raise InputError(f"the source of {name} must be a key or a function, got {source!r}")
        if callable(source):
            self.reads = [key for key, needed in inputs_of(source, 0).items() if needed]
        else:
            self.reads = [source or name]  # dropping an input on purpose counts as reading it
        way = id(source) if callable(source) else "" if self.is_direct else f"'{source}'"
        gives = "array" if form == "ranked array" else form  # that one is only checked more closely
        self.key = f"{name} {required} {gives} {way}" + ("" if encode is None else encode.key)

    def follow(self, ops: Kernels, given: Inputs, like: Array, on_host: bool) -> Any:
        """The input as the metric takes it, or None if there is none.

        A masked array that hides something stays one: the plans must say whether that may go.
        Labels that are no numbers become `Strings`, which each plan reads in its own way.
        """
        is_plain = self.is_direct and not on_host and self.encode is None
        if is_plain and _holds_numbers(given.get(self.name)):  # as most are
            self._check_order(ops, given[self.name], like)
            return real(ops, self.name, _as_input(ops, given[self.name], like, self.name))
        value = self._find(given, _as_it_is if on_host else partial(self._converted, ops, like))
        value = to_host(value) if on_host else value
        if value is not None and self.encode is not None:
            may_be_padding = self._has_own_mask or "mask" in given or "weights" in given
            value = self.encode(self.name, value, may_be_padding)
        if value is None or self.form == "anything":
            return value
        is_array_like = isinstance(value, range) or hasattr(value, "__array__")  # as a table is
        if is_array_like and not is_array(value):
            value = cast(Any, in_numpy(value))
        if self.name in LABELS and (strings := as_strings(self.name, value)) is not None:
            return strings
        if has_masked_values(value):
            if value.dtype == np.float64 and not ops.keeps_float64(like):
                check_narrowing(value.compressed(), self.name)
            return value
        value, unrounded = to_backend(ops, value, like, self.name), value
        if _holds_numbers(value):
            self._check_order(ops, unrounded, like)
            return real(ops, self.name, value)
        if not (isinstance(value, dict) and self.form == "array or dict"):
            raise InputError(not_an_array(self.name, value))
        for key, entry in value.items():
            if not _holds_numbers(entry):
                raise InputError(f"{key!r} must be a number or an array, got {entry!r}")
        return value

    def reads_its_own_input(self, given: Inputs) -> bool:
        if self.name in self.reads:
            return True
        if callable(self.source):
            return not self._is_called_by_name(given)
        return isinstance(given.get(self.name), Mapping)

    def _check_order(self, ops: Kernels, value: Any, like: Array) -> None:
        if self.form == "ranked array":
            check_no_ties(ops, value, like, self.name)

    def _converted(self, ops: Kernels, like: Array, value: Any) -> Any:
        """An argument of the source. A function that gives a mask may see what is hidden."""
        is_guard = self.name in ("mask", "weights")
        if is_guard and is_listed_text(value):  # so that `target != "pad"` compares each label
            return np.array(value, dtype=object)
        may_see = is_guard and has_masked_values(value)
        return to_backend(ops, value.data if may_see else value, like, self.name)

    def _find(self, given: Inputs, convert: Callable[[Any], Any]) -> Any:
        if not self.is_direct and not callable(self.source):
            return None if self.source is None else self._look_up(self.source, given)
        own = given.get(self.name)
        if own is None and self.name == "values" and "target" not in given:
            own = given.get("pred")  # update(x) on an Evaluator of Mean and its kin
        if callable(self.source):
            if self._is_called_by_name(given):
                return self.source(*[convert(given[name]) for name in self.reads])
            if len(self.reads) > 1 or own is None:
                raise InputError(
                    f"the function that gives {self.name} takes ({', '.join(self.reads)}); name "
                    f"its parameters after the inputs, which are {_listed(given)}"
                )
            return self.source(convert(own))
        if own is None and self.required:
            raise InputError(
                f"needs {self.name}, but got only {_listed(given)}: pass {self.name}= (in "
                f"evaluate, return it from step=), or name its source with .on({self.name}=...)"
            )
        return own

    def _is_called_by_name(self, given: Inputs) -> bool:
        return bool(self.reads) and all(name in given for name in self.reads)

    def _look_up(self, key: str, given: Inputs) -> Any:
        candidates = [given.get(self.name), given, given.get("pred"), given.get("target")]
        places = [place for place in candidates if isinstance(place, Mapping)]
        for place in places:
            if key in place:
                return place[key]
        raise InputError(
            f"takes {self.name} from {key!r}, which is neither an extra nor a key of a dict "
            f"input; there are {_listed(*places)}"
        )


class BatchMask(Route):
    """The batch's mask, which may hide padding, and so applies beside a metric's own."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        super().__init__("mask", False, "array", sources)
        self.key += " of the batch"

    def _find(self, given: Inputs, convert: Callable[[Any], Any]) -> Any:
        return None if self.reads_its_own_input(given) else given.get("mask")


def plan_routes(
    inputs: dict[str, bool],
    forms: dict[str, Form],
    sources: dict[str, Source],
    encoders: Mapping[str, "Encoder"],
) -> list[Route]:
    """`inputs` says of each of a metric's inputs whether it is required."""
    inputs = {**inputs, "mask": False, "weights": False}
    for name in sources:
        if name not in inputs:
            raise InputError(f"has no input {name!r}; its inputs are {', '.join(inputs)}")
    routes = [
        Route(name, inputs[name], forms.get(name, "array"), sources, encoders.get(name))
        for name in inputs
    ]
    return [*routes, BatchMask(sources)] if "mask" in sources else routes


def to_backend(ops: Kernels, value: Any, like: Array, name: str | None = None) -> Any:
    """The arrays, numbers and lists of numbers in `value`, on one device and without gradients.

    `name` is that of the metric's input, if it is known.
    """
    if _holds_numbers(value) or isinstance(value, (int, float)) or has_masked_values(value):
        return _as_input(ops, value, like, name)
    if is_column_of_objects(value):  # the values of a categorical may be numbers
        return to_backend(ops, in_numpy(value), like, name)
    branches = children(value)
    if branches is None or is_listed_text(value):
        return value
    if isinstance(value, Mapping):
        return {
            key: to_backend(ops, item, like, name) for key, item in branches if item is not None
        }
    if all(isinstance(leaf, Real) for leaf in tree_leaves(value)):
        return to_device(ops, value, like, name)
    return with_children(value, [to_backend(ops, item, like, name) for _, item in branches])


def _as_input(ops: Kernels, value: Any, like: Array, name: str | None) -> Array:
    """In a step that is compiled with the model, metrics must see the outputs that it rounded."""
    return ops.materialize(ops.detach(to_device(ops, value, like, name)))


def is_numeric(tree: Any) -> bool:
    """Whether `tree` holds only what a compiled function takes: numbers, and arrays of them."""
    branches = children(tree)
    if branches is None:
        return tree is None or isinstance(tree, (int, float)) or _holds_numbers(tree)
    if type(tree) is list and tree and all(item is None for item in tree):  # missing labels
        return False
    return all(is_numeric(branch) for _, branch in branches)


def _holds_numbers(value: Any) -> bool:
    if not isinstance(value, _NUMPY):
        return is_array(value) and getattr(value.dtype, "kind", None) not in OBJECTS
    if is_compiling():  # Dynamo takes no others, and hides the dtype
        return True
    return value.dtype.kind not in "OSUT" and not has_masked_values(value)


def to_host(value: Any) -> Any:
    """`value` with NumPy's arrays in place of a framework's. All else stays what it is."""
    arrays = [leaf for leaf in tree_leaves(value, is_listed_text) if is_array(leaf)]
    ops, _ = arrays_for(*arrays)
    if ops is host():
        return value

    def copied(leaf: Any) -> Any:
        if not is_array(leaf) or arrays_for(leaf)[0] is host():
            return leaf
        return ops.to_numpy(ops.compiler.on_mesh(lambda whole: whole, leaf))

    return tree_map(copied, value)


def _as_it_is(value: Any) -> Any:
    return value


def _listed(*places: Mapping[Any, Any]) -> str:
    return ", ".join(sorted({str(name) for place in places for name in place})) or "nothing"


def not_an_array(name: str, value: Any) -> str:
    if isinstance(value, dict):
        got, cure = f"dict with the keys {list(value)}", f'choose one with .on({name}="key")'
    elif is_array(value) or any(isinstance(leaf, str) for leaf in tree_leaves(value)):
        got, cure = f"{type(value).__name__} of text or objects", "replace names by their indices"
    else:
        got, cure = type(value).__name__, f"stack it, or choose a part: .on({name}=lambda x: x[0])"
    return f"{name} must be an array, got a {got}: {cure}"
