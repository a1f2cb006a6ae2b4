"""The adapter for Flax Linen: a module beside its variables, and `TrainState`."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from flax import errors, linen

from xutils.backend import Parameter, Runner, SplitModel, Weights, adapter_for
from xutils_jax.models.linen_modes import in_eval_mode
from xutils_jax.models.linen_running import LinenRunner
from xutils_jax.models.linen_weights import layers_of
from xutils_jax.models.pytrees import PytreeModels, first_array, on_accelerator, pytree_weights


class LinenModels(PytreeModels):
    module_types = (linen.Module,)

    def owns(self, value: Any) -> bool:
        return isinstance(value, linen.Module) or _is_train_state(value)

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if isinstance(getattr(model, "__self__", model), linen.Module):
            if variables is None:
                raise ValueError("a Linen module needs its weights: pass variables=")
            variables = _collections_of(variables) if _is_train_state(variables) else variables
        if not isinstance(model, linen.Module):
            return super().split(model, variables)
        return SplitModel(lambda weights, _: model.bind(weights), variables, first_array(variables))

    @contextmanager
    def evaluating(self, model: Any) -> Iterator[None]:
        is_linen = isinstance(getattr(model, "__self__", model), linen.Module)
        try:
            with linen.intercept_methods(in_eval_mode) if is_linen else nullcontext():
                yield
        except (
            errors.ScopeCollectionNotFound,
            errors.ApplyScopeInvalidVariablesTypeError,
        ) as error:
            error.add_note(
                'variables= takes every collection, as init returns them: {"params": params}, plus '
                '"batch_stats" if the model has batch statistics'
            )
            raise
        except errors.InvalidRngError as error:
            error.add_note('Pass a key from step=: model(inputs, rngs={"name": key})')
            raise

    def copy_to_accelerator(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        if getattr(model, "scope", None) is None:
            raise TypeError("a Linen module needs its weights: pass module.bind(variables)")
        module, variables = model.unbind()
        return module, on_accelerator(variables, half), on_accelerator(inputs, half)

    def parameters(self, model: Any) -> list[Parameter]:
        if isinstance(model, linen.Module):
            raise TypeError("a Linen module holds no parameters: pass its variables")
        return adapter_for(model.params).parameters(model.params)

    def is_box(self, value: Any) -> bool:
        return isinstance(value, linen.meta.AxisMetadata)

    def runner(self, model: Any, variables: Any) -> Runner | None:
        if not isinstance(model, linen.Module):
            return None
        model, variables = _unbound(model, variables)
        variables = _collections_of(variables) if _is_train_state(variables) else variables
        return LinenRunner(model, variables)

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        if not isinstance(model, linen.Module):
            return super().weights(model, variables, example)
        model, variables = _unbound(model, variables)
        weights = pytree_weights(variables)
        weights.library = "flax"
        weights.layers = layers_of(model, weights.arrays, example)
        return weights


def _unbound(model: linen.Module, variables: Any) -> tuple[linen.Module, Any]:
    if model.scope is not None:
        model, own = model.unbind()
        variables = own if variables is None else variables
    if variables is None:
        raise ValueError(
            "a Linen module holds no weights: for the model, pass variables=, and as the source or "
            "the reference, pass module.bind(variables)"
        )
    return model, variables


def _collections_of(state: Any) -> Any:
    """The variables in a `TrainState`: its parameters, and fields such as `batch_stats`."""
    fields = {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
    del fields["opt_state"]
    collections = {name: value for name, value in fields.items() if isinstance(value, Mapping)}
    # Many programs store all the collections from `init` in `params`.
    return {**collections, **state.params} if "params" in state.params else collections


def _is_train_state(value: Any) -> bool:
    module = sys.modules.get("flax.training.train_state")  # importing it imports optax
    return module is not None and isinstance(value, module.TrainState)


MODELS = LinenModels()
