"""`load_weights`."""

import os
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from xutils._util import children, tree_items, tree_map
from xutils.backend import (
    Array,
    TreeWeights,
    Weights,
    adapter_for,
    backend_for,
    dotted,
    imported_adapters,
    without_collections,
)
from xutils.serialization.format import CheckpointError
from xutils.serialization.location import StorageOptions, locate
from xutils.serialization.tree import is_array
from xutils.serialization.weights.converting import Convert, converted
from xutils.serialization.weights.files import tensors_at, understanding
from xutils.serialization.weights.filling import check_sums, fill
from xutils.serialization.weights.legacy import modernized, without_unsaved
from xutils.serialization.weights.matching import Plan, plan_for
from xutils.serialization.weights.names import Rename, renamed
from xutils.serialization.weights.tensors import Tensors, tensors_of_model, tensors_of_tree

_REFUSALS = 5  # in one message; they come in dozens that are alike


@dataclass(frozen=True)
class LoadedWeights:
    """What `load_weights` did.

    Args:
        model: The same object, unless that is immutable. For a Linen module, its new variables.
        missing: The model's weights that the source lacks, or has in a shape that does not fit.
        unused: The source's tensors that the model has no place for.
    """

    model: Any
    missing: list[str]
    unused: list[str]

    def __repr__(self) -> str:
        model = type(self.model).__name__
        return f"LoadedWeights(model=<{model}>, missing={self.missing}, unused={self.unused})"


def load_weights(
    model: Any,
    source: Any,
    rename: Rename = None,
    convert: Convert = None,
    strict: bool = True,
    variables: Any = None,
    *,
    example: Any = None,
    storage_options: StorageOptions = None,
    trust_pickle: bool = False,
) -> LoadedWeights:
    """Fill a model from another or from a file, converting each layer's layout by its role.

    Values take on the model's dtypes, devices and sharding.

    Args:
        model: A torch, NNX, Linen or Equinox model, or a tree of arrays. An Equinox model with
            batch norms is the pair `(model, state)`.
        source: Such a model, with a Linen module bound to its variables. Or a path or URL: a file
            of `save`, a step's folder, safetensors or their index, a Hugging Face folder, a file
            of `torch.save`, an `.npz`, Flax msgpack or an Orbax checkpoint.
        rename: A function from the source's dotted name to the model's, or to None to leave the
            tensor out. Or a dict that does so for prefixes; one that becomes "" picks that subtree.
            In a prefix, `*` is any text within one key, as in {"layer*.conv": "stage*.conv"}.
            The words for a layer's parts, such as `weight` and `kernel`, need no renaming.
        convert: Lays out tensors in place of the layer's role. A dict from patterns such as
            "*.c_attn.weight" to functions of a NumPy array, or one function of the source's name
            and the array. Each gives the array as the model keeps it, or a dict of such arrays by
            the model's names, or None to leave it to the role. It may be called more than once.
        strict: Whether a missing or unused tensor is an error, which leaves the model untouched.
        variables: A Linen module's variables, which may be abstract, from `jax.eval_shape`.
        example: An input of a compact Linen module, or a tuple or dict of its arguments. It is
            asked for if the module's convolutions cannot be found without.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.
        trust_pickle: Whether to read a file of `torch.save` with a torch below 2.10, which cannot
            keep such a file from running code.

    Returns:
        The filled `model`, with the dotted names of what is `missing` and `unused`.

    >>> import numpy as np
    >>> of_torch = {"fc.weight": np.array([[1.0, 2.0], [3.0, 4.0]]), "head.bias": np.zeros(9)}
    >>> loaded = load_weights({"fc": {"kernel": np.zeros((2, 2))}}, of_torch, strict=False)
    >>> loaded.model["fc"]["kernel"].tolist(), loaded.unused
    ([[1.0, 3.0], [2.0, 4.0]], ['head.bias'])
    """
    if not isinstance(trust_pickle, bool):  # "no" would be truthy
        raise TypeError(f"trust_pickle must be True or False, got {trust_pickle!r}")
    weights = _weights_of(model, variables, example) or _weights_of_tree(model, variables)
    weights.check_fillable()
    is_path = isinstance(source, (str, os.PathLike))
    label = source if is_path else f"the {type(source).__name__}"
    with ExitStack() as files:
        if is_path:
            location = locate(source, storage_options)
            tensors, library = tensors_at(location, files, trust_pickle), None
        else:
            tensors, library = _tensors_in_memory(source, example)
        if not tensors:
            raise CheckpointError(f"{label} holds no tensors")
        tensors = renamed(tensors, rename, weights.arrays, is_model=library is not None)
        if (as_saved := weights.as_saved()) and as_saved.arrays.keys() == tensors.keys():
            weights = as_saved
        tensors = modernized(converted(tensors, convert), weights)
        across = None not in (library, weights.library) and library != weights.library
        plan = without_unsaved(plan_for(weights, tensors, across), weights)
        if lines := _objections(plan, strict):
            raise CheckpointError(
                "\n".join([f"{label} does not fit, so nothing was loaded", *lines])
            )
        check_sums(plan.transfers)
        try:
            with understanding(label) if is_path else nullcontext():
                fill(weights, plan.transfers, tensors)
        except Exception as error:
            error.add_note("A model that is filled in place may now have some of the new weights")
            raise
    return LoadedWeights(weights.filled(), plan.missing, plan.unused)


def _weights_of(model: Any, variables: Any, example: Any) -> Weights | None:
    is_pair = type(model) is tuple and len(model) == 2 and variables is None
    if is_pair and any(adapter.is_state(model[1]) for adapter in imported_adapters()):
        model, variables = model
    return adapter_for(model).weights(model, variables, example)


def _weights_of_tree(tree: Any, variables: Any) -> Weights:
    if children(tree) is None or variables is not None:
        raise TypeError(
            "expected a torch, NNX, Linen or Equinox model to fill, or a tree of arrays without "
            f"variables=, got {type(tree).__name__}"
        )
    items = [(dotted(keys), leaf) for keys, leaf in tree_items(tree)]
    leaves = dict(items)
    names = without_collections(leaves)
    arrays = {new: leaves[old] for old, new in names.items() if is_array(leaves[old])}

    def place(values: np.ndarray[Any, Any], old: Array) -> Array:
        return backend_for(old).storage.place(values, {}, old)

    def rebuild(new: dict[str, Array]) -> Any:
        values = iter([new.get(names.get(name, ""), leaf) for name, leaf in items])
        return tree_map(lambda _: next(values), tree)

    return TreeWeights(arrays, {}, place, rebuild)


def _tensors_in_memory(source: Any, example: Any) -> tuple[Tensors, str | None]:
    """And the library, if it is a model."""
    is_plain = isinstance(source, dict)
    weights = None if is_plain else _weights_of(source, None, example)
    if weights is not None and weights.library:
        return tensors_of_model(weights), weights.library
    return tensors_of_tree(source), None


def _objections(plan: Plan, strict: bool) -> list[str]:
    misfits = [f"{name} ({why})" for name, why in plan.misfits.items() if name in plan.missing]
    found = {"missing": plan.absent, "misshapen": misfits, "unused": plan.unused} if strict else {}
    lines = [f"  {refusal}" for refusal in plan.refusals[:_REFUSALS]]
    lines += [f"  {kind}: {', '.join(entries)}" for kind, entries in found.items() if entries]
    if lines and not plan.refusals:
        lines.append(_advice(plan))
    return lines


def _advice(plan: Plan) -> str:
    """`strict=False` is no cure for names that differ: it would leave those layers untrained."""
    if not plan.missing:
        return "Every weight of the model was found. To pass over the rest, use strict=False"
    if plan.absent and plan.unused:
        return (
            "The unused tensors may be the missing ones under other names: map them with rename=, "
            "and split or join them with convert=. In rename=, None drops a tensor"
        )
    return (
        f"The source has nothing that fits {len(plan.missing)} of the model's weights: check that "
        "the model is built as the source's was. Only if those are new layers that you will "
        "train, such as a head, leave them untrained with strict=False"
    )
