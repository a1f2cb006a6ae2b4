"""Reading files from transformers' `save_pretrained` with `from_pretrained`'s conversion tables.

Since transformers 5, many models name their weights differently from their files, and some fuse
several tensors into one.
"""

import copy
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from xutils.backend import Unread
from xutils_torch.storage import STORAGE, is_dense


class _Part(NamedTuple):
    """A tensor of the file that a converter takes, and the converter's pattern that it matched."""

    name: str
    pattern: str
    tensor: Unread


def has_conversion_tables(module: Any) -> bool:
    """Whether `module` is a model of transformers 5 or later."""
    modeling = sys.modules.get("transformers.modeling_utils")
    is_pretrained = modeling is not None and isinstance(module, modeling.PreTrainedModel)
    return is_pretrained and find_spec("transformers.conversion_mapping") is not None


def convert_to_model_names(
    tensors: dict[str, Unread], model: Any, own: dict[str, Any]
) -> dict[str, Unread]:
    """Convert `tensors` to fit `own`, the model's weights by name.

    A table is used only if it makes more tensors fit, because some tables would corrupt a state
    dict that already has the model's names.
    """

    def fitting(candidate: dict[str, Unread]) -> tuple[int, int]:
        """How many tensors fit a weight by name and shape, and how many by name."""
        shapes = {name: tensor.spec.shape for name, tensor in candidate.items() if name in own}
        fits = [shape == _shape(own[name]) for name, shape in shapes.items()]
        return sum(fits), len(fits)

    if fitting(tensors)[0] == len(tensors):
        return tensors
    from transformers.conversion_mapping import get_model_conversion_mapping

    # With no table, only the base model's prefix is added or removed.
    tables: list[list[Any]] = [[], get_model_conversion_mapping(model)]
    return max([tensors, *[_by_table(t, tensors, model, own) for t in tables]], key=fitting)


def _shape(weight: Any) -> tuple[int, ...] | None:
    return tuple(weight.shape) if is_dense(weight) else None


def _by_table(
    table: list[Any], tensors: dict[str, Unread], model: Any, own: dict[str, Any]
) -> dict[str, Unread]:
    from transformers import core_model_loading as loading

    renamings = [entry for entry in table if isinstance(entry, loading.WeightRenaming)]
    converters = [entry for entry in table if isinstance(entry, loading.WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    made: list[tuple[str, str, Unread]] = []
    groups: dict[str, list[_Part]] = defaultdict(list)
    for name in sorted(tensors, key=loading.dot_natural_key):  # experts are stacked in this order
        new, pattern = loading.rename_source_key(
            name, renamings, converters, model.base_model_prefix, own
        )
        if new not in own and (name in own or pattern):
            made.append((name, name, tensors[name]))
        elif pattern:
            groups[new].append(_Part(name, pattern, tensors[name]))
        else:
            made.append((name, new, tensors[name]))
    for first, parts in groups.items():
        convert = partial(_convert, by_pattern[parts[0].pattern], first, parts, model)
        try:
            results = convert(_meta_tensor)
        except (IndexError, RuntimeError, ValueError):  # the caller reports unconverted parts
            made += [(part.name, part.name, part.tensor) for part in parts]
            continue
        for new, result in results.items():
            tensor = Unread(STORAGE.spec(result), partial(_read, convert, new))
            made.append((parts[0].name, new, tensor))
    counts = Counter(new for _, new, _ in made)
    result = {new if counts[new] == 1 else old: tensor for old, new, tensor in made}
    return result if len(result) == len(made) else tensors  # give up if two names collide


def _convert(
    converter: Any, first: str, parts: list[_Part], model: Any, fetch: Callable[[Unread], Any]
) -> dict[str, Any]:
    converter = copy.deepcopy(converter)  # add_tensor mutates the converter
    for part in parts:
        converter.add_tensor(first, part.name, part.pattern, partial(fetch, part.tensor))
    results = converter.convert(first, model=model, config=model.config)
    if isinstance(results, tuple):  # transformers 5.0 gives its errors too
        results = results[0]
    return {name: each[0] if isinstance(each, list) else each for name, each in results.items()}


def _meta_tensor(tensor: Unread) -> Any:
    return torch.empty(tensor.spec.shape, dtype=getattr(torch, tensor.spec.dtype), device="meta")


def _read(convert: Callable[..., dict[str, Any]], name: str) -> np.ndarray[Any, Any]:
    return STORAGE.read(convert(lambda tensor: STORAGE.place(tensor.read(), {}, None))[name])
