"""The model interface. The defaults treat a model as a plain tree of arrays."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from xutils._tree import is_array, tree_leaves
from xutils.backend.arrays import Array


class Blueprint:
    """A model without its weights: what a compiled step may treat as constant.

    Equal blueprints share compiled code, so subclasses are frozen dataclasses.
    """

    def build(self, weights: Any, counters: Any) -> Any:
        """The callable model, in eval mode."""
        raise NotImplementedError

    def counters(self, model: Any) -> Any:
        """What a call of the built `model` changed that the next call must start from."""
        return None


@dataclass(frozen=True)
class FunctionBlueprint(Blueprint):
    function: Callable[..., Any]

    def build(self, weights: Any, counters: Any) -> Any:
        return partial(self.function, weights)


@dataclass
class SplitModel:
    """A model taken apart, so that its weights can be arguments of a compiled step."""

    blueprint: Blueprint
    weights: Any
    like: Array
    """A weight whose device the batches go to, or None if there are no weights."""
    counters: Any = None


class Models:
    """Operations on one framework's models."""

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        """`model` taken apart, or None for a callable whose weights are out of reach."""
        if variables is None:
            return None
        like = next((leaf for leaf in tree_leaves(variables) if is_array(leaf)), None)
        return SplitModel(FunctionBlueprint(model), variables, like)

    def evaluating(self, model: Any) -> AbstractContextManager[Any]:
        """A context without gradients, with `model` in eval mode if it is this framework's.

        It covers the model that `split` describes, and puts every mode back on leaving.
        """
        return nullcontext()
