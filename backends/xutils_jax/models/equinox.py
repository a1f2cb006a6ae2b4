"""The adapter for Equinox, whose modules are pytrees that may have functions among their leaves."""

from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import equinox as eqx
import jax

from xutils.backend import Layer, Node, Parameter, Runner, SplitModel, Weights
from xutils_jax.models.equinox_calls import EquinoxCalls
from xutils_jax.models.equinox_running import EquinoxRunner
from xutils_jax.models.equinox_weights import EquinoxWeights, layers_of
from xutils_jax.models.pytrees import PytreeModels
from xutils_jax.storage import pytree_node

_JITTED: Any = type(eqx.filter_jit(abs))


class EquinoxModels(PytreeModels):
    module_types = (eqx.Module,)

    def owns(self, value: Any) -> bool:
        return isinstance(value, eqx.Module)

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        return super().split(eqx.nn.inference_mode(_without_jit(model)), variables)

    @contextmanager
    def evaluating(self, model: Any) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            if self.owns(model) and "shape" in str(error):
                error.add_note(
                    "The model is given a whole batch. If it takes one sample, as Equinox's own "
                    "layers do, pass equinox.filter_vmap(model)"
                )
            raise

    def evaluating_captured(self, module: Any, names: Set[str]) -> AbstractContextManager[Any]:
        """Only check the mode, since the module is immutable and may be in use for training."""
        if not names & {"inference", "inference_mode"} and _is_training(_without_jit(module)):
            raise ValueError(
                f"an Equinox {type(module).__name__} that the model or the step holds is in "
                "training mode, which cannot be changed from outside: use "
                "equinox.nn.inference_mode(module) there, or pass the module itself as the model"
            )
        return nullcontext()

    def callables_in(self, module: Any) -> list[Any]:
        leaves = jax.tree.leaves(_without_jit(module), lambda node: type(node) is _JITTED)
        leaves = [leaf.__wrapped__ if type(leaf) is _JITTED else leaf for leaf in leaves]
        return [leaf for leaf in leaves if callable(leaf)]

    def parameters(self, model: Any) -> list[Parameter]:
        def is_state(node: Any) -> bool:
            return isinstance(node, eqx.nn.StateIndex)

        return super().parameters(eqx.filter(model, eqx.is_inexact_array, is_leaf=is_state))

    def trainable_tree(self, model: Any) -> Any:
        return eqx.filter(model, eqx.is_inexact_array)

    def node(self, value: Any) -> Node | None:
        """Activations and other functions are code, so they are taken from the template."""
        if not self.owns(value):
            return None
        functions, rest = eqx.partition(value, lambda x: callable(x) and not isinstance(x, type))
        if not jax.tree.leaves(functions):
            return pytree_node(value)
        node = pytree_node(rest)
        return Node(node.content, lambda content: eqx.combine(node.rebuild(content), functions))

    def immutable_models(self, model: Any) -> EquinoxCalls | None:
        return EquinoxCalls() if self.owns(model) else None

    def is_state(self, value: Any) -> bool:
        return isinstance(value, eqx.nn.State)

    def layers(self, model: Any) -> dict[str, Layer]:
        return layers_of(model)

    def runner(self, model: Any, variables: Any) -> Runner | None:
        return EquinoxRunner(model, variables)

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        if variables is not None and not self.is_state(variables):
            raise ValueError("beside an Equinox model, variables= takes only its State")
        return EquinoxWeights(model, variables)


def _is_training(model: Any) -> bool:
    """Whether any layer has `inference=False`. A dropout with a rate of 0 does not count."""

    def is_idle(node: Any) -> bool:
        return isinstance(node, eqx.nn.Dropout) and isinstance(node.p, (int, float)) and not node.p

    leaves = jax.tree.leaves_with_path(model, is_idle)
    switch = jax.tree_util.GetAttrKey("inference")
    return any(path[-1:] == (switch,) and leaf is False for path, leaf in leaves)


def _without_jit(model: Any) -> Any:
    """Unwrap `filter_jit`, which hides a module's `inference` flags from `inference_mode`."""

    def is_jitted(node: Any) -> bool:
        return type(node) is _JITTED and isinstance(node.__wrapped__, eqx.Module)

    return jax.tree.map(
        lambda node: _without_jit(node.__wrapped__) if is_jitted(node) else node,
        model,
        is_leaf=is_jitted,
    )


MODELS = EquinoxModels()
