"""Flax NNX modules, and Linen modules with their variables."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax

from xutils.backend.models import Blueprint, Models, SplitModel

# Linen has no eval mode; by convention a module takes one of these arguments.
_LINEN_EVAL_ARGUMENTS = {
    "train": False,
    "training": False,
    "is_training": False,
    "deterministic": True,
    "use_running_average": True,
}


@dataclass(frozen=True)
class NNXBlueprint(Blueprint):
    graph: Any

    def build(self, weights: Any, counters: Any) -> Any:
        from flax import nnx

        return nnx.merge(self.graph, weights, counters, copy=True)

    def counters(self, model: Any) -> Any:
        from flax import nnx

        # A model that samples in eval mode must not draw the same noise for every batch.
        return nnx.state(model, nnx.RngCount)


@dataclass(frozen=True)
class LinenBlueprint(Blueprint):
    module: Any

    def build(self, weights: Any, counters: Any) -> Any:
        return self.module.bind(weights)


class JaxModels(Models):
    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if _is_module(model, "flax.nnx"):
            from flax import nnx

            if variables is not None:
                raise ValueError("an NNX module holds its own weights: leave out variables=")
            graph, *states = nnx.split(model, nnx.RngCount, ...)
            counters, weights = states
            return SplitModel(NNXBlueprint(graph), weights, _first_array(weights), counters)
        if variables is None and _is_module(getattr(model, "__self__", model), "flax.linen"):
            raise ValueError("a Linen module needs its weights: pass variables=")
        if _is_module(model, "flax.linen"):
            return SplitModel(LinenBlueprint(model), variables, _first_array(variables))
        return super().split(model, variables)

    @contextmanager
    def evaluating(self, model: Any) -> Iterator[None]:
        model = getattr(model, "__self__", model)  # a method, such as model.encode
        if not _is_module(model, "flax.nnx"):
            with _evaluating_linen() if _is_module(model, "flax.linen") else nullcontext():
                yield
            return
        from flax import nnx

        modules = [module for _, module in nnx.iter_modules(model)]
        before = [dict(vars(module)) for module in modules]
        changes = []
        try:
            model.eval()
            changes = [
                (module, name, old)
                for module, attributes in zip(modules, before, strict=True)
                for name, old in attributes.items()
                if vars(module)[name] is not old
            ]
            yield
        finally:
            for module, name, old in changes:
                vars(module)[name] = old


@contextmanager
def _evaluating_linen() -> Iterator[None]:
    from flax import errors, linen

    try:
        with linen.intercept_methods(_in_eval_mode):
            yield
    except (errors.ScopeCollectionNotFound, errors.ApplyScopeInvalidVariablesTypeError) as error:
        error.add_note(
            'variables= takes every collection, as init gives them: {"params": params}, with '
            '"batch_stats" beside it if the model has those'
        )
        raise


def _in_eval_mode(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
    """Gives a top-level Linen module the eval-mode arguments that it takes and was not given."""
    if context.module.scope is not None and not context.module.path:
        signature = inspect.signature(context.orig_method)
        missing = signature.parameters.keys() - signature.bind_partial(*args, **kwargs).arguments
        kwargs = {k: v for k, v in _LINEN_EVAL_ARGUMENTS.items() if k in missing} | kwargs
    return method(*args, **kwargs)


def _is_module(model: Any, package: str) -> bool:
    """Flax is slow to import, and a program that has not imported it has none of its modules."""
    return package in sys.modules and isinstance(model, sys.modules[package].Module)


def _first_array(tree: Any) -> Any:
    return next((leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)), None)


MODELS = JaxModels()
