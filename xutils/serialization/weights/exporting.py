"""`save_weights`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xutils._util import PathLike, check_choice
from xutils.backend import path_of
from xutils.serialization.format import CODES, CheckpointError, Entry, to_json, write_container
from xutils.serialization.location import StorageOptions, locate
from xutils.serialization.tree import layers_field
from xutils.serialization.weights.ambiguities import find_ambiguities
from xutils.serialization.weights.converting import Convert, converted
from xutils.serialization.weights.matching import Transfer, plan_for
from xutils.serialization.weights.models import weights_of
from xutils.serialization.weights.name_summary import summarize_names
from xutils.serialization.weights.names import Rename, renamed
from xutils.serialization.weights.target_model import TargetModel
from xutils.serialization.weights.tensors import tensor_of, tensors_of_model
from xutils.serialization.weights.validation import MAX_ERRORS, ignored_by

_FORMATS = {"torch": "pt", "flax": "flax"}  # which transformers looks for in the metadata


def save_weights(
    path: PathLike,
    model: Any,
    layout: str = "torch",
    rename: Rename = None,
    *,
    convert: Convert = None,
    variables: Any = None,
    ignore_settings: bool | Collection[str] = False,
    example: Any = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write a model's weights as safetensors with torch's or Flax's names and layouts, atomically.

    The file needs no xutils: read it with `safetensors`, and pass it to `load_state_dict`.

    Args:
        path: The file, or its URL.
        model: A torch, NNX, Linen or Equinox model, as for `load_weights`.
        layout: "torch", or "flax" for the dotted paths of an NNX module's state.
        rename: Maps the default names to the names to write: a function, or a dict of prefixes as
            for `load_weights`.
        convert: Overrides the layout of some tensors, by the model's names. As for `load_weights`,
            but each function returns the array as the file should store it.
        variables: The variables of a Linen module that is not bound.
        ignore_settings: `["flatten"]` if a linear layer beside a flatten needs no reordering.
        example: An input of a compact Linen module, as for `load_weights`.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.

    Notes:
        No model of the other library is needed, and only one weight is held in memory at a time. A
        `Sequential` and the library's own attention layer get the other library's names. In
        `rename`, only None leaves a tensor out. A tied weight is written under each of its names.
        The kernel of a transposed convolution has Flax's default layout, `transpose_kernel=False`.

        A layer of unknown layout, or next to a flatten, raises an error until `convert` lays it
        out. The model that reads the file needs the same settings, such as padding and epsilon.
        Only `load_weights` checks them against the file.

        To read a file of `layout="flax"` without xutils, load it with
        `safetensors.numpy.load_file`, and nest it with
        `flax.traverse_util.unflatten_dict(arrays, sep=".")`. Then call
        `nnx.replace_by_pure_dict(state, nested)` on `state = nnx.state(model)`, and
        `nnx.update(model, state)`.
    """
    check_choice("layout", layout, tuple(_FORMATS))
    location, weights = locate(path, storage_options), weights_of(model, variables, example)
    if weights is None or weights.library is None:
        raise TypeError(
            f"expected a torch, NNX, Linen or Equinox model, got {type(model).__name__}; to store "
            "a tree of arrays as it is, use save"
        )
    source = tensors_of_model(weights)
    target = TargetModel(weights, converted(source, convert), layout)
    plan = plan_for(target, target.tensors, cross_library=layout != weights.library)
    errors = list(dict.fromkeys([*target.errors, *plan.errors, *plan.mismatches.values()]))
    if not errors and (left_out := plan.unused or plan.absent):
        errors.append(
            f"{summarize_names(left_out)} would not each get a name of their own in the layout of "
            f"{layout}: have convert= return one of them in a dict, under another name"
        )
    ignored = ignored_by(ignore_settings)
    if errors := errors[:MAX_ERRORS] or find_ambiguities(target, plan, source, ignored):
        raise CheckpointError("\n  ".join([f"cannot save {path}, so nothing was written", *errors]))

    if isinstance(rename, Mapping):  # a prefix that becomes "" must not drop the other weights
        rename = {"": "", **rename}
    transfers = {transfer.name: transfer for transfer in plan.transfers}
    specs = {name: replace(tensor_of(name, np.empty(0)), tie=name) for name in transfers}
    names = {new: str(spec.tie) for new, spec in renamed(specs, rename, specs, True).items()}
    entries = {new: _entry(transfers[old], path) for new, old in names.items()}
    forms = [[name, {"array": name, "backend": "numpy"}] for name in entries]
    layers = {
        path_of(new): target.layers[path_of(old)]
        for new, old in names.items()
        if path_of(old) in target.layers and not transfers[old].pieces[0].tensor.is_converted
    }
    fields = {"tree": to_json({"dict": forms}), "layers": layers_field(layers)}
    write_container(location, entries, fields, 1, {"format": _FORMATS[layout]})


def _entry(transfer: Transfer, path: PathLike) -> Entry:
    if transfer.dtype.name not in CODES:
        raise CheckpointError(
            f"cannot save {path}: safetensors has no {transfer.dtype}, the dtype of "
            f"{transfer.name}; cast it by convert="
        )
    return Entry(transfer.dtype, transfer.layout.shape, transfer.values)
