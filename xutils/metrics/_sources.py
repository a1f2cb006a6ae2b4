"""Where a metric's inputs come from."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from xutils._tree import has_text, is_array, tree_leaves
from xutils.backend import Array, Arrays
from xutils.metrics._checks import InputError, real

Source = str | Callable[..., Any] | None
Inputs = dict[str, Any]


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


@dataclass(frozen=True)
class Route:
    """The way to one input of a metric."""

    name: str
    required: bool
    source: Source
    is_direct: bool
    """Whether no source was chosen, so that it is the argument of the same name."""
    reads: tuple[str, ...]
    """The names in `update` that it may read."""

    @classmethod
    def to(cls, name: str, required: bool, sources: Mapping[str, Source]) -> "Route":
        source = sources.get(name, name)
        if callable(source):
            reads = tuple(key for key, needed in inputs_of(source, 0).items() if needed)
        else:
            reads = (source or name,)  # dropping an input on purpose counts as reading it
        return cls(name, required, source, name not in sources, reads)

    def follow(self, inputs: Inputs) -> Any:
        if self.is_direct:
            found = _own_value(self.name, inputs)
            if found is None and self.required:
                raise InputError(
                    f"needs {self.name}, but got only {_listed(inputs)}: pass {self.name}= (in "
                    f"evaluate, return it from step=), or name its source with .on({self.name}=...)"
                )
            return found
        if isinstance(self.source, str):
            return self._look_up(self.source, inputs)
        return None if self.source is None else self._call(self.source, inputs)

    def reads_its_own_input(self, inputs: Inputs) -> bool:
        if self.name in self.reads:
            return True
        if callable(self.source):
            return not self._is_called_by_name(inputs)
        return isinstance(inputs.get(self.name), Mapping)

    def _is_called_by_name(self, inputs: Inputs) -> bool:
        return bool(self.reads) and all(name in inputs for name in self.reads)

    def _look_up(self, key: str, inputs: Inputs) -> Any:
        candidates = [inputs.get(self.name), inputs, inputs.get("pred"), inputs.get("target")]
        places = [place for place in candidates if isinstance(place, Mapping)]
        for place in places:
            if key in place:
                return place[key]
        raise InputError(
            f"takes {self.name} from {key!r}, which is neither an extra nor a key of a dict "
            f"input; there are {_listed(*places)}"
        )

    def _call(self, function: Callable[..., Any], inputs: Inputs) -> Any:
        if self._is_called_by_name(inputs):
            return function(*[inputs[name] for name in self.reads])
        own = _own_value(self.name, inputs)
        if len(self.reads) > 1 or own is None:
            raise InputError(
                f"the function that gives {self.name} takes ({', '.join(self.reads)}); name its "
                f"parameters after the inputs, which are {_listed(inputs)}"
            )
        return function(own)


def _listed(*places: Mapping[Any, Any]) -> str:
    names = {str(name) for place in places for name in place} - {"_rows"}
    return ", ".join(sorted(names)) or "nothing"


def _own_value(name: str, inputs: Inputs) -> Any:
    if name == "values" and name not in inputs and "target" not in inputs:
        return inputs.get("pred")  # update(x) on an Evaluator of Mean and its kin
    return inputs.get(name)


def plan_routes(inputs: dict[str, bool], sources: dict[str, Source]) -> list[Route]:
    """`inputs` says of each of a metric's inputs whether it is required."""
    inputs = {**inputs, "mask": False, "weights": False}
    for name, source in sources.items():
        if name not in inputs:
            raise InputError(f"has no input {name!r}; its inputs are {', '.join(inputs)}")
        is_dropped = source is None and not inputs[name]
        if not (isinstance(source, str) or callable(source) or is_dropped):
            raise InputError(f"the source of {name} must be a key or a function, got {source!r}")
    return [Route.to(name, needed, sources) for name, needed in inputs.items()]


def bind(routes: list[Route], positional: tuple[Any, ...], named: Inputs) -> Inputs:
    """The arguments of a metric's `update`, all by name."""
    first = routes[0]
    alone = len(positional) == 1 and first.is_direct and first.name not in named
    names = (first.name,) if alone else ("pred", "target")[: len(positional)]
    if len(positional) > 2 or any(name in named for name in names):
        raise InputError("update takes the state, then pred and target, then all else by name")
    given = {**dict(zip(names, positional, strict=True)), **named}
    given = {name: value for name, value in given.items() if value is not None}
    check_all_read(routes, given)
    return given


def gather(
    routes: list[Route], dict_inputs: tuple[str, ...], ops: Arrays, given: Inputs, like: Array
) -> Inputs:
    """A metric's own inputs. One that takes dicts of losses also gets the batch's `_length`."""
    inputs = {}
    for route in routes:
        if route.is_direct and route.name in ("mask", "weights") and route.name not in given:
            continue  # as in most calls
        value = route.follow(given)
        if value is None:
            continue
        if callable(route.source):
            value = to_backend(ops, value, like)
        if is_array(value):
            inputs[route.name] = real(ops, route.name, value)
        elif isinstance(value, dict) and route.name in dict_inputs:
            inputs[route.name] = value
        else:
            raise InputError(_not_an_array(route.name, value))
        if route.name == "mask" and "mask" in given and not route.reads_its_own_input(given):
            inputs["_batch_mask"] = given["mask"]  # it may hide padding, so it always applies
    if dict_inputs:
        leaves = tree_leaves([given.get("target"), given.get("pred"), given.get("_rows")])
        lengths = [leaf.shape[0] for leaf in leaves if is_array(leaf) and leaf.ndim]
        inputs["_length"] = lengths[0] if lengths else None
    return inputs


def _not_an_array(name: str, value: Any) -> str:
    if isinstance(value, dict):
        got, cure = f"dict with the keys {list(value)}", f'choose one with .on({name}="key")'
    elif has_text(value):
        got, cure = f"{type(value).__name__} of text", "replace names by their indices"
    else:
        got, cure = type(value).__name__, f"stack it, or choose a part: .on({name}=lambda x: x[0])"
    return f"{name} must be an array, got a {got}: {cure}"


def check_all_read(routes: list[Route], inputs: Inputs) -> None:
    """A misspelt or misplaced input must not be dropped silently."""
    read = {"pred", "target", "mask", *[name for route in routes for name in route.reads]}
    read.update([route.name for route in routes if route.reads_its_own_input(inputs)])
    unread = [name for name in inputs if name not in read]
    if unread:
        raise InputError(
            f"no metric reads {', '.join(unread)}; what is read is {', '.join(sorted(read))}. "
            "Leave it out, or give it to a metric with .on(...)"
        )


def to_backend(ops: Arrays, value: Any, like: Array) -> Any:
    """The arrays, numbers and lists of numbers in `value`, on one device and without gradients."""
    if is_array(value) or isinstance(value, (int, float)):
        return ops.detach(ops.asarray(value, like))
    if isinstance(value, Mapping):
        return {key: to_backend(ops, item, like) for key, item in value.items() if item is not None}
    if not isinstance(value, (list, tuple)):
        return value
    if all(isinstance(leaf, Real) for leaf in tree_leaves(value)):
        return ops.asarray(value, like)
    items = [to_backend(ops, item, like) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
