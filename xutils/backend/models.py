"""The interface to a model library. The defaults treat a model as a plain tree of arrays."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from xutils._util import is_array, tree_items, tree_leaves
from xutils.backend.arrays import Array
from xutils.backend.layers import Layer
from xutils.backend.running import Runner
from xutils.backend.storage import ObjectStorage
from xutils.backend.weights import Weights


class Parameter(NamedTuple):
    name: str
    """The dotted path through the model. A tied weight is listed once under each of its names."""
    array: Array
    trainable: bool = True

    @property
    def is_named_bias_or_scale(self) -> bool:
        return self.name.rpartition(".")[2] in ("bias", "scale")


@dataclass
class SplitModel:
    """A model taken apart, so that its weights can be arguments of a compiled step."""

    build: Callable[[Any, Any], Any]
    """Builds the callable model, in eval mode, from `weights` and `carried`."""
    weights: Any
    like: Array
    """A weight whose device the batches go to, or None if there are no weights."""
    carried: Any = None
    """The mutable state, such as a cache, that each call passes on to the next call."""
    next_carried: Callable[[Any, Any, Any], Any] | None = None
    """Returns the new `carried` after a call, given the built model, `weights` and `carried`."""
    keep: Callable[[Any], None] | None = None
    """Writes the final `carried` back into the original model."""

    @classmethod
    def whole(cls, model: Any, like: Array = None) -> "SplitModel":
        """Wrap a model that is passed to the step whole, in place of its weights."""
        return cls(_identity, model, like)


class ModelAdapter(ObjectStorage):
    """The operations that xutils needs on the models of one library."""

    module_types: tuple[type, ...] = ()
    """The classes of the library's objects that have a training mode."""

    def owns(self, value: Any) -> bool:
        """Whether `value` is a model or a container of weights from this library."""
        return False

    # Evaluating

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        """Separate `model` from its weights. Return None for a callable with hidden weights."""
        if variables is None:
            return None
        like = next((leaf for leaf in tree_leaves(variables) if is_array(leaf)), None)
        return SplitModel(partial(_bound, model), variables, like)

    def evaluating(self, model: Any) -> AbstractContextManager[Any]:
        """A context that disables gradients, and sets eval mode if `model` is from this library.

        The context also applies to the model that `split` builds. It restores all modes on exit.
        """
        return nullcontext()

    def evaluating_captured(self, module: Any, names: Set[str]) -> AbstractContextManager[Any]:
        """Like `evaluating`, for a module captured by user code. That code mentions `names`."""
        return self.evaluating(module)

    def is_training(self, module: Any) -> bool:
        """Whether `module` has a dropout or a batch normalisation that is in training mode."""
        return False

    def callables_in(self, module: Any) -> list[Any]:
        """The plain functions that `module` wraps, which may hold further modules."""
        return []

    def narrowing_inputs(self, model: Any) -> AbstractContextManager[Any]:
        """A context in which `model` takes float64 arguments, and rounds them to float32."""
        return nullcontext()

    def align_replicas(self, model: Any, group: Any) -> None:
        """Synchronize the replicas of `model`. Every process of `group` must call this."""

    def copy_to_accelerator(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        """Copy the model, its variables and the inputs to the accelerator, if there is one.

        With `half`, floating-point arrays are cast to float16.
        """
        raise TypeError(f"expected a torch or Flax module, got {type(model).__name__}")

    # Parameters

    def parameters(self, model: Any) -> list[Parameter]:
        """The parameters of a model or a tree. If the tree has "params", only those count."""
        if isinstance(model, Mapping) and "params" in model:
            model = model["params"]
        return named_arrays(model)

    def is_box(self, value: Any) -> bool:
        """Whether `value` is a wrapper of one weight that adds nothing to the weight's name."""
        return False

    def gradients(self, holder: Any) -> list[Array]:
        """The gradient arrays in a leaf of a tree, which may be an object of this library."""
        if is_array(holder):
            return [holder]
        raise TypeError(f"expected a tree of gradient arrays, got {type(holder).__name__}")

    def is_bias_or_scale(self, parameter: Parameter) -> bool:
        """Whether `parameter` should be excluded from weight decay."""
        return bool(parameter.array.ndim == 1)

    def norms_and_biases(self, model: Any) -> list[Array]:
        """The normalisation layers' parameters, and the convolution and linear layers' biases."""
        return [p.array for p in self.parameters(model) if p.is_named_bias_or_scale]

    # Storing

    def init_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        """Pack a constructor's arguments as a pair that this library's models can store."""
        return args, kwargs

    def is_state(self, value: Any) -> bool:
        """Whether `value` is a model's separate state object, such as Equinox's `State`."""
        return False

    def layers(self, model: Any) -> dict[str, Layer]:
        """The layers of `model` by path, as far as they are known without calling the model."""
        return {}

    def runner(self, model: Any, variables: Any) -> Runner | None:
        """A runner that can tap the layers of `model`, or None for another library's model."""
        return None

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        """The weights of `model`, or None for another library's model.

        `example` is a sample input, for a library whose layers exist only during a call.
        """
        return None


def named_arrays(tree: Any) -> list[Parameter]:
    parameters = [Parameter(".".join(map(str, path)), leaf) for path, leaf in tree_items(tree)]
    for name, leaf, _ in parameters:
        if not is_array(leaf):
            place = f" at {name}" if name else ""
            raise TypeError(
                f"expected a model or a tree of arrays, got {type(leaf).__name__}{place}"
            )
    return parameters


def _identity(model: Any, carried: None) -> Any:
    return model


def _bound(function: Callable[..., Any], variables: Any, carried: None) -> Any:
    return partial(function, variables)
