"""`load_weights`."""

import os
from collections.abc import Collection, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

from xutils.backend import Weights
from xutils.serialization.format import CheckpointError
from xutils.serialization.location import StorageOptions, locate
from xutils.serialization.weights.converting import Convert, converted
from xutils.serialization.weights.files import tensors_at, wrap_reader_errors
from xutils.serialization.weights.filling import fill, verify_checksums
from xutils.serialization.weights.legacy import modernized, without_unsaved
from xutils.serialization.weights.matching import plan_for
from xutils.serialization.weights.models import weights_of, weights_of_tree
from xutils.serialization.weights.names import Rename, renamed
from xutils.serialization.weights.tensors import Tensors, tensors_of_model, tensors_of_tree
from xutils.serialization.weights.validation import ignored_by, nesting_advice, validate_plan

_SUBTREE_HINT = (
    'A prefix that becomes "" picks that subtree, so rename= left out the names that match no '
    'entry. To keep them, add the entry "": ""'
)


@dataclass(frozen=True)
class LoadedWeights:
    """What `load_weights` did.

    Args:
        model: The filled model: the same object, unless it is immutable. For a Linen module, its
            new variables.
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
    ignore_settings: bool | Collection[str] = False,
    example: Any = None,
    storage_options: StorageOptions = None,
    trust_pickle: bool = False,
) -> LoadedWeights:
    """Fill a model from another model or a file, converting each layer's weights to its layout.

    Values take on the model's dtypes, devices and sharding.

    Args:
        model: A torch, NNX, Linen or Equinox model, a `TrainState`, or a tree of arrays. An Equinox
            model with batch norms is the pair `(model, state)`.
        source: Such a model, with a Linen module bound to its variables. Or a path or URL: a file
            of `save`, a step's folder, safetensors or their index, a Hugging Face folder, a file
            of `torch.save`, an `.npz`, Flax msgpack or an Orbax checkpoint.
        rename: A function from the source's dotted name to the model's, or to None to leave the
            tensor out. Or a dict that maps prefixes; mapping one to "" selects only that subtree.
            In a prefix, `*` is any text within one key, as in {"layer*.conv": "stage*.conv"}.
            Parameter names such as `weight` and `kernel` need no renaming.
        convert: Overrides the automatic layout of some tensors. A dict from patterns such as
            "*.c_attn.weight" to functions of a NumPy array, or one function of the source's name
            and the array. Each returns the array in the model's layout, a dict of such arrays by
            the model's names, or None for the automatic layout. It may be called more than once.
        strict: Whether a missing or unused tensor is an error, which leaves the model untouched.
        variables: A Linen module's variables, which may be abstract, from `jax.eval_shape`.
        ignore_settings: The differences in layer settings to accept, named as in the error, such
            as `["epsilon"]`. True accepts all.
        example: An input of a compact Linen module, or a tuple or dict of its arguments. An error
            asks for it if the module's convolutions cannot be found without a call.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.
        trust_pickle: Whether to read a file of `torch.save` with a torch below 2.10, which cannot
            keep such a file from running code.

    Returns:
        The filled `model`, with the dotted names of what is `missing` and `unused`.

    Notes:
        Sources: The checksums of a file from xutils are verified before the model changes. In a
        Hugging Face folder, safetensors are preferred, then `pytorch_model.bin`, then msgpack. A
        file of `torch.save` is read with `weights_only=True`, and may also hold an
        `argparse.Namespace`. Pickle protocols 4 and 5 are refused, and pickled objects in an `.npz`
        are never read. An Orbax source may be one step of a checkpoint manager.

        Names: Layers are paired by their paths. These differences need no renaming:

        - The names of a layer's parameters, such as `weight`, `kernel`, `scale`, `embedding`,
          `running_mean` and `mean`, and each library's names for the projections of attention.
        - `layers.0`, `layers_0` and `0` in a sequence, and `blocks.0` and `blocks_0` in a list.
        - The prefixes of DDP and `torch.compile`.
        - A checkpoint's `state_dict`, `model_state_dict` or `model` key. The checkpoint's other
          keys are ignored. The `model.` that starts a flat name in a Hugging Face file is not
          removed.
        - Linen's `params` and `batch_stats`, and the other fields of a `TrainState`.
        - For a model of transformers, its base model's prefix, and the names and fused tensors that
          transformers 5 converts in `from_pretrained`.
        - torch's two forms of weight norm and of spectral norm.

        A tied weight is filled once, from any of its names. NNX's random streams and caches are
        left unchanged, and `num_batches_tracked` is copied only if both sides have it.

        In a `rename` dict, each `*` in the new prefix takes the text that the corresponding `*`
        matched. If several entries match a name, the entry with the most keys wins, and then the
        one with the most literal text. Mapping a prefix to "" drops the names that match no entry,
        unless the dict also maps "" to "". To load a file of `{"model": model, "state": state}`
        into an Equinox pair, pass `rename={"model": "0", "state": "1"}`.

        Settings: These settings are compared, because they change a layer's output in eval mode:

        - Convolutions: stride, dilation, groups, padding and padding mode. With a stride, "SAME"
          depends on the input's size, so it differs from torch's padding. The padding of a
          transposed convolution is reported as the amount that it crops from the full output.
        - Norms, including a model's own norm classes: epsilon, groups, and the number of normalized
          axes.
        - Attention and embeddings: `add_zero_attn`, `max_norm`, and the mode of an embedding bag.
        - Layers without weights, if both models have them as modules: a pooling's window, stride
          and padding, torch's activations and upsampling, and `norm_first` of torch's transformer
          layers.

        A file that xutils saved from a live model records the settings of the known layers below.
        It does not record those of a model's own norm classes or of layers without weights. Other
        files record no settings.

        Layouts: A tensor is converted according to its layer's type, never its shape. The known
        layers, with their subclasses, are linear layers, Hugging Face's `Conv1D`, convolutions of 1
        to 3 dimensions (also grouped and transposed), embeddings, multi-head attention, and batch,
        instance, group, layer and RMS norms. Layers of different types, or with different numbers
        of heads, do not fit.

        - Vectors in both models' own layers, such as a LayerScale's `gamma`, are copied. So is a
          parameter that lies beside layers, such as a class token.
        - Between libraries, any other layer raises an error. Within one library it is copied by
          name, but not to or from a linear layer or a convolution.
        - If a file records no layers, the model's layer gives the type, and the tensor's name gives
          the layout. `kernel` means Flax. `weight` means torch, or Equinox if its `bias` is None or
          has spatial axes.
        - A compact Linen module is traced with made-up inputs, or with `example`. If tracing does
          not reach a layer, its parameter names decide its type, as for a file.
        - The statistics of Equinox's batch norms load into another library only from the model, not
          from a file.

        A linear layer counts as next to a flatten if its width is a convolution's channels times at
        least 4 positions (2 in 1D, 8 in 3D), possibly plus further inputs, and no other layer
        explains that width. The error may also name the following layer, if the hidden width is
        such a multiple too. Converting only the layer at the flatten clears both. A square matrix
        counts as ambiguous if a matrix in the same module, or of the same name, is stored
        transposed. A square transposed convolution in Flax variables is ambiguous if no other one
        in the source shows the layout.

        Memory: Safetensors and msgpack are read a block at a time, directly into a torch model on
        the CPU, and otherwise through host memory for one weight. For that reason, a `convert`
        function is called once to check the fit and again to load. A `.pth` file is memory-mapped,
        so its pages count as resident although the system may drop them. A `.pth` from before torch
        1.6 is read whole. Orbax is read in batches the size of its largest array, or of 32 MB. A
        torch layer with its own loading code, such as a lazy layer or one that FSDP wraps, gets all
        its tensors together at the end. A file at a URL is first copied to the temporary folder.

    >>> import numpy as np
    >>> of_torch = {"fc.weight": np.array([[1.0, 2.0], [3.0, 4.0]]), "head.bias": np.zeros(9)}
    >>> loaded = load_weights({"fc": {"kernel": np.zeros((2, 2))}}, of_torch, strict=False)
    >>> loaded.model["fc"]["kernel"].tolist(), loaded.unused
    ([[1.0, 3.0], [2.0, 4.0]], ['head.bias'])
    """
    if not isinstance(trust_pickle, bool):  # "no" would be truthy
        raise TypeError(f"trust_pickle must be True or False, got {trust_pickle!r}")
    weights = weights_of(model, variables, example) or weights_of_tree(model, variables)
    weights.check_fillable()
    is_path = isinstance(source, (str, os.PathLike))
    label = source if is_path else f"the {type(source).__name__}"
    with ExitStack() as files:
        if is_path:
            location = locate(source, storage_options)
            tensors, theirs = tensors_at(location, files, trust_pickle), None
        else:
            tensors, theirs = _tensors_in_memory(source, example)
        if not tensors:
            raise CheckpointError(f"{label} holds no tensors")
        originals, library = tensors, theirs and theirs.library
        tensors = renamed(tensors, rename, weights.arrays, is_model=library is not None)
        if (as_saved := weights.as_saved()) and as_saved.arrays.keys() == tensors.keys():
            weights = as_saved
        tensors = modernized(converted(tensors, convert), weights)
        cross_library = None not in (library, weights.library) and library != weights.library
        plan = without_unsaved(plan_for(weights, tensors, cross_library), weights)
        layers, ignored = theirs.layers if theirs else None, ignored_by(ignore_settings)
        lines = validate_plan(weights, plan, originals, layers, strict, ignored)
        # This applies without `strict` too, which would load nothing and leave the model untrained.
        if rename is None and (advice := nesting_advice(plan)):
            lines = [advice]
        if lines:
            if plan.absent and isinstance(rename, Mapping) and "" in rename.values():
                lines.append(_SUBTREE_HINT)
            heading = f"{label} does not fit, so nothing was loaded"
            raise CheckpointError("\n".join([heading, *lines]))
        verify_checksums(plan.transfers)
        try:
            with wrap_reader_errors(label) if is_path else nullcontext():
                fill(weights, plan.transfers, tensors)
        except Exception as error:
            error.add_note("A model that is filled in place may now have some of the new weights")
            raise
    return LoadedWeights(weights.filled(), plan.missing, plan.unused)


def _tensors_in_memory(source: Any, example: Any) -> tuple[Tensors, Weights | None]:
    """Return the tensors of a model or a tree, and also its `Weights` if it is a model."""
    is_plain = isinstance(source, dict)
    weights = None if is_plain else weights_of(source, None, example)
    if weights is not None and weights.library:
        return tensors_of_model(weights), weights
    return tensors_of_tree(source), None
