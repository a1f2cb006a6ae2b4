"""Metrics by name, for configuration files."""

import ast
import difflib
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, dataclass_transform, get_args, get_origin

from xutils._engine.inputs import parameters_of
from xutils._engine.metric import Metric
from xutils._engine.migration_hints import explain_bad_arguments
from xutils._engine.plan import plan_of
from xutils._util import documented

Factory = TypeVar("Factory", bound=Callable[..., Metric])
Class = TypeVar("Class", bound=type[Metric])

_BUILT_IN: dict[str, Callable[..., Metric]] = {}
_USERS: dict[str, Callable[..., Metric]] = {}
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_ABBREVIATIONS = {
    "fid": "frechet_distance",
    "kid": "kernel_distance",
    "cmmd": "kernel_distance(kernel=cmmd)",
}


def register(name: str) -> Callable[[Factory], Factory]:
    """Let `create` build a metric of your own. Your name overrides a built-in metric's name.

    Args:
        name: What `create` calls it.

    Returns:
        A decorator for a metric's class, or for a function that returns a metric.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f'register takes a name, as in @register("my_metric"), got {name!r}')

    def add(factory: Factory) -> Factory:
        taken = _USERS.get(name)
        # A notebook cell that is run again may register the same definition twice.
        if taken and _origin(taken) != _origin(factory):
            raise ValueError(f"{name!r} already names {_origin(taken)}: choose another")
        _USERS[name] = factory
        return factory

    return add


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def built_in(name: str) -> Callable[[Class], Class]:
    """Make a library metric a frozen dataclass, register it, and complete its `help()`."""

    def add(cls: Class) -> Class:
        _BUILT_IN[name] = documented(dataclass(frozen=True)(cls))
        explain_bad_arguments(cls)
        return cls

    return add


def registered() -> dict[str, Callable[..., Metric]]:
    """List the metrics that `create` can build.

    Returns:
        Each metric's class or function, by name.
    """
    return {**_BUILT_IN, **_USERS}


def create(text: str) -> Metric:
    """Build the metric that `text` describes. The text is parsed, never evaluated.

    Args:
        text: A registered name, with arguments if it has any. An argument is a number, a tuple, a
            quoted string, a bare word (read as a string), or another metric with its parentheses.
            An argument that names an input sets its source, as `Metric.on` does.

    Returns:
        The metric.

    >>> from xutils import metrics as M
    >>> M.create("accuracy(top_k=5, pred=logits)") == M.Accuracy(top_k=5).on(pred="logits")
    True
    """
    return create_with(text, {}, {})


def create_with(text: str, defaults: Mapping[str, Any], changed: Mapping[str, Any]) -> Metric:
    """As `create`. `defaults` fill the options that `text` leaves out, and `changed` override it.

    Entries that are not options of the metric are ignored.
    """
    return _metric(_parsed(text), defaults, changed)


def parse_metric_options(text: str) -> dict[str, Any]:
    """Return the options that `text` states, by name."""
    return _stated(_parsed(text))


def parse_metric_name(text: str, cure: str | None = None) -> str:
    """Return the metric's name in `text`. `cure` ends the error if no known name is close."""
    return _name_of(_parsed(text), cure)


def _parsed(text: str) -> ast.Call:
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f"cannot read {text!r}: write a metric as name(option=value), with quotes around text "
            "that is not a plain word"
        ) from None
    return node if isinstance(node, ast.Call) else ast.Call(node, [], [])


def _name_of(call: ast.Call, cure: str | None = None) -> str:
    name, known = ast.unparse(call.func), registered()
    if name not in known:
        nearest = difflib.get_close_matches(name.lower(), known, n=1)
        nearest = [_ABBREVIATIONS[name.lower()]] if name.lower() in _ABBREVIATIONS else nearest
        cure = cure or f"known: {', '.join(known)}"
        hint = f"did you mean {nearest[0]!r}?" if nearest else cure
        raise ValueError(f"unknown metric {name!r}; {hint}")
    return name


def _options_of(call: ast.Call) -> list[str]:
    factory = registered()[_name_of(call)]
    return [option for option in parameters_of(factory) if not option.startswith("_")]


def _stated(call: ast.Call) -> dict[str, Any]:
    stated = dict(zip(_options_of(call), map(_value, call.args), strict=False))
    return stated | {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}


def _metric(call: ast.Call, defaults: Mapping[str, Any], changed: Mapping[str, Any]) -> Metric:
    name, options = _name_of(call), _options_of(call)
    factory = registered()[name]
    given = {key: defaults[key] for key in options[len(call.args) :] if key in defaults}
    given |= {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    given |= {key: changed[key] for key in options[len(call.args) :] if key in changed}
    arguments = [_value(argument) for argument in call.args]
    if _stated(call).get("tokenize", "") is None:  # sacrebleu has a tokenizer that is named "none"
        raise ValueError(
            f'{name}: write tokenize="none" in quotes, or leave it out for the default'
        )
    sources = {key: value for key, value in given.items() if key not in options}
    try:
        metric = factory(*arguments, **{k: given[k] for k in given if k in options})
    except TypeError as error:
        cause = _missing_option(call, given, defaults) or f"{name}: {error}"
        raise ValueError(f"{cause}; its options are {', '.join(options)}") from None
    unknown = sorted(set(sources) - {route.name for route in plan_of(metric).routes})
    if unknown:
        raise ValueError(
            f"{name} has no option {unknown[0]!r}; it has {', '.join(options) or 'none'}"
        )
    return metric.on(**sources) if sources else metric


def _missing_option(call: ast.Call, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Say how to write the first required option that is left out, or return ""."""
    name, options = _name_of(call), _options_of(call)
    for option in options[len(call.args) :]:
        parameter = inspect.signature(registered()[name]).parameters[option]
        if parameter.default is parameter.empty and option not in given:
            values = ["..."]
            if get_origin(parameter.annotation) is Literal:
                values = list(get_args(parameter.annotation))
            elif len(call.args) == 1 and options[0] in defaults:  # as in prdc(5) of files
                values = [ast.unparse(call.args[0])]
            forms = " or ".join(f"{name}({option}={value})" for value in values)
            return f"{name} needs {option}, as in {forms}"
    return ""


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return _metric(node, {}, {})
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    if ast.unparse(node) == "-inf":
        return -math.inf
    if isinstance(node, (ast.Tuple, ast.List)):
        return tuple(_value(item) for item in node.elts)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        text = ast.unparse(node).replace(" ", "")  # `unparse` spaces out a path such as a/b
        raise ValueError(
            f"cannot read {text}: give a number, a word, a metric, or text in quotes, as in "
            f'"{text}"'
        ) from None


def _origin(factory: Any) -> str:
    return f"{factory.__module__}.{getattr(factory, '__qualname__', factory)}"
