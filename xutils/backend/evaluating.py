"""Eval mode for a model, and for the modules that the user's code calls."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from xutils.backend.closures import ModuleSearch
from xutils.backend.lookup import imported_adapters
from xutils.backend.models import ModelAdapter


@contextmanager
def eval_mode(model: Any, *others: Any) -> Iterator[list[Any]]:
    """Disable gradients, and put `model` and every module that it or `others` hold in eval mode.

    The context yields a list of `model` and those modules, and restores their modes on exit.
    """
    before = _search(model, others)
    with ExitStack() as stack:
        # A plain callable does not show which framework it uses.
        for adapter in imported_adapters():
            stack.enter_context(adapter.evaluating(model))
        for module in before.modules:
            stack.enter_context(_adapter_of(module).evaluating_captured(module, before.names))
        yield [model, *[module for module in before.modules if module is not model]]
        known = {id(module) for module in before.modules}
        for module in _search(model, others).modules:
            if id(module) not in known and _adapter_of(module).is_training(module):
                raise ValueError(
                    f"a {type(module).__name__} was made or loaded during the run, and is in "
                    "training mode: create it before the run, or put it in eval mode yourself"
                )


def _adapter_of(module: Any) -> ModelAdapter:
    return next(a for a in imported_adapters() if isinstance(module, a.module_types))


def _search(model: Any, others: tuple[Any, ...]) -> ModuleSearch:
    adapters = imported_adapters()
    search = ModuleSearch({kind: a.callables_in for a in adapters for kind in a.module_types})
    search.add_inside(model)
    for other in others:
        search.add(other)
    return search
