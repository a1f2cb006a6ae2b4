"""Routes: where each input of a metric comes from, and how it is converted."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from xutils._engine.checks import as_real
from xutils._engine.conversion import as_input, holds_numbers, to_backend, to_host
from xutils._engine.encoder import Encoder
from xutils._engine.narrowing import check_narrowing, check_no_ties
from xutils._engine.padding import is_list_of_rows, padded
from xutils._engine.strings import as_strings
from xutils._util import InputError, is_array, is_listed_numbers, is_listed_text, tree_leaves
from xutils.backend import Array, Kernels, has_masked_values, in_numpy

Source = str | Callable[..., Any] | None
Inputs = dict[str, Any]
Form = Literal["array", "ranked array", "array or dict", "array or rows", "anything"]
"""What an input may be. A "ranked array" is also checked for ties that rounding would create.

An "array or rows" may be a list of rows of differing lengths, which is padded into a `Table`.
"""

LABELS = ("pred", "target")
"""The inputs that may be `Strings`."""


def parameters_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Map the named parameters of `function` to their defaults, or to `inspect.Parameter.empty`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some builtins, such as torch.sigmoid, have no signature
        return {}
    return {
        p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }


def inputs_of(function: Callable[..., Any], skip: int) -> dict[str, bool]:
    """Map each parameter after the first `skip` to whether it is required."""
    parameters = list(parameters_of(function).items())[skip:]
    return {name: default is inspect.Parameter.empty for name, default in parameters}


class Route:
    """Finds and converts one input of a metric. Routes with the same `key` give the same value.

    A route `is_direct` if `.on(...)` gave it no source. `reads` lists the arguments that it uses.
    """

    def __init__(
        self,
        name: str,
        required: bool,
        form: Form,
        sources: Mapping[str, Source],
        encode: Encoder | None = None,
        is_batch_mask: bool = False,
    ) -> None:
        self.name, self.required, self.form, self.encode = name, required, form, encode
        self._has_own_mask = "mask" in sources or "weights" in sources
        self.is_direct, self._is_batch_mask = name not in sources, is_batch_mask
        self.source = source = sources.get(name, name)
        if not (isinstance(source, str) or callable(source) or (source is None and not required)):
            raise InputError(f"the source of {name} must be a key or a function, got {source!r}")
        if callable(source):
            self.reads = [key for key, needed in inputs_of(source, 0).items() if needed]
        else:
            self.reads = [source or name]  # dropping an input on purpose counts as reading it
        way = id(source) if callable(source) else "" if self.is_direct else f"'{source}'"
        gives = "array" if form == "ranked array" else form  # ranking only adds a check
        self.key = f"{name} {required} {gives} {way}" + ("" if encode is None else encode.key)
        self.key += " of the batch" if is_batch_mask else ""

    def follow(self, ops: Kernels, given: Inputs, like: Array, on_host: bool) -> Any:
        """Return the input as the metric takes it, or None if the batch has none.

        A masked array with hidden entries is returned as such, for `check_masked_array` to
        validate. Labels that are not numbers become `Strings`, which each metric converts in its
        own way.
        """
        value: Any = given.get(self.name) if self.is_direct else None
        if value is None:
            value = self._find(given, _as_it_is if on_host else partial(self._converted, ops, like))
        if type(value).__name__ == "DTensor":  # torch's own error would ask for more DTensors
            raise InputError(
                f"{self.name} is a DTensor, which a metric's state cannot take: pass its "
                ".to_local(), and sync the processes that hold different samples"
            )
        if not on_host and self.encode is None and holds_numbers(value):  # the usual case
            self._check_order(ops, value, like)
            return as_real(ops, self.name, as_input(ops, value, like, self.name))
        if self.form == "array or rows" and is_list_of_rows(value):
            return to_backend(ops, padded(ops, value, like, self.name), like, self.name)
        if on_host and self.form != "anything" and is_listed_numbers(value):
            value = np.asarray(value)  # once, so that no later step walks the list
        value = to_host(value) if on_host else value
        if value is not None and self.encode is not None:
            may_be_padding = self._has_own_mask or "mask" in given or "weights" in given
            value = self.encode(self.name, value, may_be_padding)
        if value is None or self.form == "anything":
            return value
        is_array_like = isinstance(value, range) or hasattr(value, "__array__")  # e.g. a DataFrame
        if is_array_like and not is_array(value):
            value = cast(Any, in_numpy(value))
        if self.name in LABELS and (strings := as_strings(self.name, value)) is not None:
            return strings
        if has_masked_values(value):
            if value.dtype == np.float64 and not ops.keeps_float64(like):
                check_narrowing(value.compressed(), self.name)
            return value
        value, unrounded = to_backend(ops, value, like, self.name), value
        if holds_numbers(value):
            self._check_order(ops, unrounded, like)
            return as_real(ops, self.name, value)
        if not (isinstance(value, dict) and self.form == "array or dict"):
            raise InputError(not_an_array(self.name, value))
        for key, entry in value.items():
            if not holds_numbers(entry):
                raise InputError(f"{key!r} must be a number or an array, got {entry!r}")
        return value

    def reads_its_own_input(self, given: Inputs) -> bool:
        """Whether the route uses the argument of its own name, directly or through its source."""
        if self.name in self.reads:
            return True
        if callable(self.source):
            return not self._is_called_by_name(given)
        return isinstance(given.get(self.name), Mapping)

    def _check_order(self, ops: Kernels, value: Any, like: Array) -> None:
        if self.form == "ranked array":
            check_no_ties(ops, value, like, self.name)

    def _converted(self, ops: Kernels, like: Array, value: Any) -> Any:
        """Convert an argument of a source function. A mask's source also sees hidden entries."""
        is_weighting = self.name in ("mask", "weights")
        if is_weighting and is_listed_text(value):  # so that `target != "pad"` compares each label
            return np.array(value, dtype=object)
        may_see = is_weighting and has_masked_values(value)
        return to_backend(ops, value.data if may_see else value, like, self.name)

    def _find(self, given: Inputs, convert: Callable[[Any], Any]) -> Any:
        if self._is_batch_mask:
            return None if self.reads_its_own_input(given) else given.get("mask")
        if not self.is_direct and not callable(self.source):
            return None if self.source is None else self._look_up(self.source, given)
        own = given.get(self.name)
        if own is None and self.name == "values" and "target" not in given:
            own = given.get("pred")  # update(x) on an Evaluator of Mean, Sum and the like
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


def plan_routes(
    inputs: dict[str, bool],
    forms: dict[str, Form],
    sources: dict[str, Source],
    encoders: Mapping[str, Encoder],
) -> list[Route]:
    """Make a metric's routes. `inputs` maps each input's name to whether it is required."""
    inputs = {**inputs, "mask": False, "weights": False}
    for name in sources:
        if name not in inputs:
            raise InputError(f"has no input {name!r}; its inputs are {', '.join(inputs)}")
    routes = [
        Route(name, inputs[name], forms.get(name, "array"), sources, encoders.get(name))
        for name in inputs
    ]
    if "mask" in sources:  # the batch's mask may hide padding, so it applies too
        routes.append(Route("mask", False, "array", sources, is_batch_mask=True))
    return routes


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
        how = f" (by torch.stack({name}, 1), if a DataLoader collated it from tuples)"
        got, stack = type(value).__name__, "stack it" + ("" if name in LABELS else how)
        cure = f"{stack}, or choose a part: .on({name}=lambda x: x[0])"
    return f"{name} must be an array, got a {got}: {cure}"
