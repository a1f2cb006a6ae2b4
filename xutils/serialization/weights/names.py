"""What a weight is called: the wrappers around a name, and each library's words for one thing."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeAlias

from xutils.backend import dotted, leaf_of, path_of, without_collections
from xutils.serialization.weights.prefixes import Prefix, Prefixes
from xutils.serialization.weights.tensors import Tensors

Rename: TypeAlias = Callable[[str], str | None] | Mapping[str, str | None] | None

_KEYS_OF_THE_MODEL = ("state_dict", "model_state_dict", "model")
_PARTS = {
    **dict.fromkeys(("weight", "kernel", "scale", "embedding", "gamma"), "weight"),
    **dict.fromkeys(("bias", "beta"), "bias"),
    **dict.fromkeys(("running_mean", "mean"), "mean"),
    **dict.fromkeys(("running_var", "var"), "var"),
}
_PROJECTIONS = {
    **dict.fromkeys(("query", "query_proj", "q_proj"), "query"),
    **dict.fromkeys(("key", "key_proj", "k_proj"), "key"),
    **dict.fromkeys(("value", "value_proj", "v_proj"), "value"),
    **dict.fromkeys(("out", "output_proj", "out_proj", "o_proj"), "out"),
}
_OF_TORCHS_ATTENTION = re.compile(r"(in|q|k|v)_proj_(weight|bias)")
_BOOKKEEPING = re.compile(r"(.*\.)?(num_batches_tracked|rngs\.(\w+\.)?(key|count))")


def part_of(name: str) -> str | None:
    """Which part of a layer it is: the weight, the bias, the mean or the var."""
    fused = _OF_TORCHS_ATTENTION.fullmatch(leaf_of(name))
    return fused[2] if fused else _PARTS.get(leaf_of(name))


def projection_of(name: str) -> str | None:
    return _PROJECTIONS.get(leaf_of(path_of(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether it is a count or a random stream, which a model does as well without."""
    return bool(_BOOKKEEPING.fullmatch(name))


def count_of_parts(name: str) -> int:
    """torch has three of attention's in one tensor."""
    return 3 if leaf_of(name) in ("in_proj_weight", "in_proj_bias") else 1


def in_common_words(name: str) -> list[str]:
    """The name as every library's comes out, once for each of its parts."""
    path, _, leaf = name.rpartition(".")
    if fused := _OF_TORCHS_ATTENTION.fullmatch(leaf):
        letters = "qkv" if fused[1] == "in" else fused[1]
        return [dotted([path, _PROJECTIONS[f"{letter}_proj"], fused[2]]) for letter in letters]
    if projection := projection_of(name):
        path = dotted([path_of(path), projection])
    return [dotted([path, _PARTS.get(leaf, leaf)])]


def in_loose_words(name: str) -> list[str]:
    """As `in_common_words`, with `layers.0`, `layers_0` and `0` alike, and without DDP's name."""
    name = re.sub(r"_(\d+)(?=\.|$)", r".\1", name)
    return in_common_words(re.sub(r"(?<![^.])(layers\.(?=\d+\.)|module\.)", "", name))


def renamed(tensors: Tensors, rename: Rename, own: Collection[str], is_model: bool) -> Tensors:
    """The tensors under their new names, without those left out. The model has the names `own`."""
    if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
        raise TypeError(f"rename must be a function or a dict of prefixes, got {rename!r}")
    steps = [_without_wrappers] if is_model else _UNWRAPPINGS
    readings = [tensors]
    for step in steps:
        readings.append(step(readings[-1], own))
    new_name = Prefixes(rename) if isinstance(rename, Mapping) else rename
    reading = _with_prefixes(readings, new_name.entries if isinstance(new_name, Prefixes) else [])
    named = {name: tensor.called(name) for name, tensor in reading.items()}
    if new_name is None:
        return named
    mapped = _mapped(named, partial(_checked, new_name))
    return mapped if is_model else _without_collections(_without_boxes(mapped, own), own)


def _with_prefixes(readings: list[Tensors], prefixes: list[Prefix]) -> Tensors:
    """The barest reading that has them all: they may be written with wrappers or without."""
    for reading in reversed(readings):
        if all(prefix.starts_any(reading) for prefix in prefixes):
            return reading
    lacking = next(prefix.old for prefix in prefixes if not prefix.starts_any(readings[-1]))
    starts = ", ".join(sorted(_tops(readings[-1]))[:10])
    raise ValueError(f"no name starts with {lacking!r} of rename=; they start with {starts}")


def _without_checkpoint(tensors: Tensors, own: Collection[str]) -> Tensors:
    """The part that is the model, of a dict that has the optimizer and the like beside it."""
    for key in _KEYS_OF_THE_MODEL:
        part = {name: tensor for name, tensor in tensors.items() if tensor.nested_in == key}
        inner = _mapped(part, partial(_below, key))
        if inner and (key not in _tops(own) or _overlap(inner, own) > _overlap(tensors, own)):
            return inner
    return tensors


def _without_wrappers(tensors: Tensors, own: Collection[str]) -> Tensors:
    tensors = _mapped(tensors, lambda name: f".{name}".replace("._orig_mod.", ".")[1:])
    is_wrapped = _tops(tensors) == {"module"} and "module" not in _tops(own)
    return _mapped(tensors, partial(_below, "module")) if is_wrapped else tensors


def _without_boxes(tensors: Tensors, own: Collection[str]) -> Tensors:
    """NNX's variables and Linen's partitioned arrays are saved with a `value` inside."""
    sizes = Counter(path_of(name) for name in tensors)

    def unboxed(name: str) -> str:
        box, _, leaf = name.rpartition(".")
        is_boxed = box and leaf in ("value", "raw_value") and sizes[box] == 1
        return box if is_boxed and not any(name.endswith(each) for each in own_values) else name

    own_values = [name for name in own if leaf_of(name) == "value"]
    return _mapped(tensors, unboxed)


def _without_collections(tensors: Tensors, own: Collection[str]) -> Tensors:
    return tensors if "params" in _tops(own) else _mapped(tensors, without_collections(tensors).get)


_UNWRAPPINGS = [_without_checkpoint, _without_wrappers, _without_boxes, _without_collections]


def _mapped(tensors: Tensors, new_name: Callable[[str], str | None]) -> Tensors:
    result: Tensors = {}
    for name, tensor in tensors.items():
        if new := new_name(name):
            if new in result:
                raise ValueError(f"{result[new].name} and {name} both become {new}: rename one")
            result[new] = tensor
    return result


def _overlap(names: Collection[str], others: Collection[str]) -> int:
    first, second = ({in_loose_words(name)[0] for name in each} for each in (names, others))
    return len(first & second)


def _tops(names: Collection[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def _below(key: str, name: str) -> str:
    return name.removeprefix(f"{key}.")


def _checked(rename: Callable[[str], str | None], name: str) -> str | None:
    if not isinstance(new := rename(name), str | None):
        raise TypeError(f"rename must give a name or None, and gave {new!r} for {name}")
    return new
