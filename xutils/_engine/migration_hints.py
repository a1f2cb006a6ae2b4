"""Error messages for users who call a metric as they would in another library."""

import dataclasses
import functools
from typing import Any, Literal, get_args, get_origin

from xutils._util import InputError, is_array

_EVALUATOR = 'it holds no state; evaluator = xutils.Evaluator({"name": metric}) does'
_PROBLEM = (
    "a problem is multiclass, unless threshold= makes it binary, or with num_classes multilabel"
)

METHOD_HINTS = {
    **dict.fromkeys(("to", "cuda", "cpu"), "leave that out, since the state follows the batches"),
    **{name: f"{_EVALUATOR}, and has {name}()" for name in ("reset", "state_dict")},
    "clone": "it is immutable, so use the same instance again",
}
"""What to write in place of each method that a metric lacks."""

_OPTION_HINTS = {
    "task": _PROBLEM,
    "num_labels": _PROBLEM,
    "num_classes": "leave it out, since the inputs' shapes give it",
    "labels": "the classes to average are classes=",
    "thresholds": "a fixed number of thresholds is bins=",
    "k": "write top_k=",
    "net_type": "write net=",
    "luma": "only PSNR, SSIM and MSSSIM score luma",
    "topk": "write top_k=",
    "validate_args": "leave it out, since validation never waits for a device",
}


def usage(name: str) -> str:
    return (
        f'write evaluator = xutils.Evaluator({{"name": {name}(...)}}), then '
        "evaluator.update(pred, target) for each batch, and evaluator.compute(). Or hold the state "
        "yourself: metric.compute(metric.update(metric.init(), pred, target))"
    )


def explain_bad_arguments(cls: Any) -> None:
    """Make a metric's constructor say what to write, if it gets data or an unknown option."""
    construct = cls.__init__
    options = [option.name for option in dataclasses.fields(cls)]
    choices = {
        option.name: " or ".join(map(repr, get_args(option.type)))
        for option in dataclasses.fields(cls)
        if option.default is dataclasses.MISSING and get_origin(option.type) is Literal
    }

    @functools.wraps(construct)
    def checked(self: Any, /, *arguments: Any, **named: Any) -> None:
        if any(is_array(argument) and argument.ndim > 0 for argument in arguments):
            raise InputError(f"takes options, not data: {usage(cls.__name__)}", cls.__name__)
        for name in named:
            if name not in options:
                listed = ", ".join([own for own in options if own[0] != "_"]) or "none"
                hint = f": {_OPTION_HINTS[name]}" if name in _OPTION_HINTS else ""
                raise TypeError(f"{cls.__name__} has no option {name}{hint}. It has {listed}")
        for name in choices:
            if not arguments and name not in named:
                raise TypeError(f"{cls.__name__} needs {name}: {choices[name]}")
        construct(self, *arguments, **named)

    cls.__init__ = checked
