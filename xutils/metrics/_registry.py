"""Metrics by name, for configuration files."""

import ast
import difflib
from collections.abc import Callable
from typing import Any, TypeVar

from xutils.metrics._base import Metric
from xutils.metrics._sources import parameters_of

Factory = TypeVar("Factory", bound=Callable[..., Metric])

_FACTORIES: dict[str, Callable[..., Metric]] = {}
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def register(name: str) -> Callable[[Factory], Factory]:
    """A decorator that lets `create` build a metric class, or call a function that returns one."""
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f'register takes a name, as in @register("my_metric"), got {name!r}')

    def add(factory: Factory) -> Factory:
        # A notebook cell that runs again defines the same thing anew.
        if name in _FACTORIES and _origin(_FACTORIES[name]) != _origin(factory):
            raise ValueError(f"{name!r} already names {_origin(_FACTORIES[name])}: choose another")
        _FACTORIES[name] = factory
        return factory

    return add


def registered() -> dict[str, Callable[..., Metric]]:
    """What `create` knows, by name."""
    return dict(_FACTORIES)


def create(text: str) -> Metric:
    """The metric that `text` describes. The text is parsed, never evaluated.

    Arguments are literals, bare words (strings) or other metrics. One that names an input gives its
    source, as `Metric.on` does.

    >>> from xutils import metrics as M
    >>> M.create("accuracy(top_k=5, pred=logits)") == M.Accuracy(top_k=5).on(pred="logits")
    True
    """
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"cannot read {text!r}: write a metric as name(option=value)") from None
    return _metric(node if isinstance(node, ast.Call) else ast.Call(node, [], []))


def _metric(call: ast.Call) -> Metric:
    name = ast.unparse(call.func)
    if name not in _FACTORIES:
        nearest = difflib.get_close_matches(name.lower(), _FACTORIES, n=1)
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(_FACTORIES)}"
        raise ValueError(f"unknown metric {name!r}; {hint}")
    factory = _FACTORIES[name]
    options = [option for option in parameters_of(factory) if not option.startswith("_")]
    given = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    sources = {key: value for key, value in given.items() if key not in options}
    try:
        metric = factory(*map(_value, call.args), **{k: given[k] for k in given if k in options})
    except TypeError as error:
        raise ValueError(f"{name}: {error}; its options are {', '.join(options)}") from None
    unknown = sorted(set(sources) - {route.name for route in metric._routes})
    if unknown:
        raise ValueError(
            f"{name} has no option {unknown[0]!r}; it has {', '.join(options) or 'none'}"
        )
    return metric.on(**sources) if sources else metric


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return _metric(node)
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id, node.id)
    if isinstance(node, (ast.Tuple, ast.List)):
        return tuple(_value(item) for item in node.elts)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise ValueError(
            f"cannot read {ast.unparse(node)!r}: give a number, a word, a string or a metric"
        ) from None


def _origin(factory: Any) -> str:
    return f"{factory.__module__}.{getattr(factory, '__qualname__', factory)}"
