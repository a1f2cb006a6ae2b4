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
    """The path through the model, joined by dots. A tied weight comes once under each name."""
    array: Array
    trainable: bool = True

    @property
    def is_named_bias_or_scale(self) -> bool:
        return self.name.rpartition(".")[2] in ("bias", "scale")


@dataclass
class SplitModel:
    """A model taken apart, so that its weights can be arguments of a compiled step."""

    build: Callable[[Any, Any], Any]
    """The callable model in eval mode, from `weights` and `carried`."""
    weights: Any
    like: Array
    """A weight whose device the batches go to, or None if there are no weights."""
    carried: Any = None
    """The state that a call changes, and that the next must start from."""
    next_carried: Callable[[Any, Any, Any], Any] | None = None
    """That state after a call, from the built model and the `weights` and `carried` it got."""
    keep: Callable[[Any], None] | None = None
    """Leaves the last such state in the model itself."""

    @classmethod
    def whole(cls, model: Any, like: Array = None) -> "SplitModel":
        """A model that stands for its own weights."""
        return cls(_itself, model, like)


class ModelAdapter(ObjectStorage):
    """What xutils needs of one library's models."""

    module_types: tuple[type, ...] = ()
    """The classes of the library's objects that have a training mode."""

    def owns(self, value: Any) -> bool:
        """Whether `value` is one of this library's models, or of its containers of weights."""
        return False

    # Evaluating

    def split(self, model: Any, variables: Any) -> SplitModel | None:
        """`model` taken apart, or None for a callable whose weights are out of reach."""
        if variables is None:
            return None
        like = next((leaf for leaf in tree_leaves(variables) if is_array(leaf)), None)
        return SplitModel(partial(_bound, model), variables, like)

    def evaluating(self, model: Any) -> AbstractContextManager[Any]:
        """A context without gradients, with `model` in eval mode if it is this library's.

        It covers the model that `split` describes, and puts every mode back on leaving.
        """
        return nullcontext()

    def evaluating_captured(self, module: Any, names: Set[str]) -> AbstractContextManager[Any]:
        """As `evaluating`, for a module that the user's code holds. That code uses `names`."""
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
        """Give the copies of `model` one state. All processes of `group`, or of all, call this."""

    def copy_to_accelerator(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        """Copies of the model, its variables and the inputs, on the accelerator if there is one.

        With `half`, their floats are float16.
        """
        raise TypeError(f"expected a torch or Flax module, got {type(model).__name__}")

    # Parameters

    def parameters(self, model: Any) -> list[Parameter]:
        """The parameters of a model, or of a tree: its "params", if it has that key."""
        if isinstance(model, Mapping) and "params" in model:
            model = model["params"]
        return named_arrays(model)

    def is_box(self, value: Any) -> bool:
        """Whether `value` wraps one weight, and adds nothing to its name."""
        return False

    def gradients(self, holder: Any) -> list[Array]:
        """The gradient arrays in a leaf of a tree, which may be an object of this library."""
        if is_array(holder):
            return [holder]
        raise TypeError(f"expected a tree of gradient arrays, got {type(holder).__name__}")

    def is_bias_or_scale(self, parameter: Parameter) -> bool:
        """Whether weight decay should spare `parameter`."""
        return bool(parameter.array.ndim == 1)

    def norms_and_biases(self, model: Any) -> list[Array]:
        """The normalisation layers' parameters, and the convolution and linear layers' biases."""
        return [p.array for p in self.parameters(model) if p.is_named_bias_or_scale]

    # Storing

    def init_record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        """A constructor's arguments as a pair that this library's models can keep."""
        return args, kwargs

    def is_state(self, value: Any) -> bool:
        """Whether `value` is what one of this library's models keeps beside itself."""
        return False

    def layers(self, model: Any) -> dict[str, Layer]:
        """The layers of `model` by their paths, as far as they show without a call or a read."""
        return {}

    def runner(self, model: Any, variables: Any) -> Runner | None:
        """What runs `model` with its layers tapped, or None if it is no model of this library."""
        return None

    def weights(self, model: Any, variables: Any, example: Any) -> Weights | None:
        """The weights of `model`, or None if it is no model of this library.

        `example` is an input, for a library whose layers show only in a call.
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


def _itself(model: Any, carried: None) -> Any:
    return model


def _bound(function: Callable[..., Any], variables: Any, carried: None) -> Any:
    return partial(function, variables)
