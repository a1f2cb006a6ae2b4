"""Normalizing weights' names: removing wrappers, and unifying each library's parameter names."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TypeAlias

from xutils.backend import dotted, leaf_of, path_of, without_collections
from xutils.serialization.weights.prefixes import Prefix, Prefixes
from xutils.serialization.weights.tensors import Tensors

Rename: TypeAlias = Callable[[str], str | None] | Mapping[str, str | None] | None

_MODEL_KEYS = ("state_dict", "model_state_dict", "model")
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
_TORCH_ATTENTION = re.compile(r"(in|q|k|v)_proj_(weight|bias)")
_BOOKKEEPING = re.compile(r"(.*\.)?(num_batches_tracked|rngs\.(\w+\.)?(key|count))")


def part_of(name: str) -> str | None:
    """Classify a parameter as its layer's "weight", "bias", "mean" or "var"."""
    fused = _TORCH_ATTENTION.fullmatch(leaf_of(name))
    return fused[2] if fused else _PARTS.get(leaf_of(name))


def projection_of(name: str) -> str | None:
    return _PROJECTIONS.get(leaf_of(path_of(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether the name is a batch counter or an RNG stream, which need not be transferred."""
    return bool(_BOOKKEEPING.fullmatch(name))


def num_slices(name: str) -> int:
    """torch's attention fuses the query, key and value projections in one tensor."""
    return 3 if leaf_of(name) in ("in_proj_weight", "in_proj_bias") else 1


def canonical_names(name: str) -> list[str]:
    """Return a name that is the same in every library, for each slice of the tensor."""
    path, _, leaf = name.rpartition(".")
    if fused := _TORCH_ATTENTION.fullmatch(leaf):
        letters = "qkv" if fused[1] == "in" else fused[1]
        return [dotted([path, _PROJECTIONS[f"{letter}_proj"], fused[2]]) for letter in letters]
    if projection := projection_of(name):
        path = dotted([path_of(path), projection])
    return [dotted([path, _PARTS.get(leaf, leaf)])]


def loose_names(name: str) -> list[str]:
    """Like `canonical_names`, but equate `layers.0`, `layers_0` and `0`, and drop `module.`."""
    name = re.sub(r"_(\d+)(?=\.|$)", r".\1", name)
    return canonical_names(re.sub(r"(?<![^.])(layers\.(?=\d+\.)|module\.)", "", name))


def renamed(tensors: Tensors, rename: Rename, own: Collection[str], is_model: bool) -> Tensors:
    """Unwrap and rename tensors, dropping any renamed to None. `own` has the model's names."""
    if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
        raise TypeError(f"rename must be a function or a dict of prefixes, got {rename!r}")
    steps = [_without_wrappers] if is_model else _UNWRAPPINGS
    variants = [tensors]
    for step in steps:
        variants.append(step(variants[-1], own))
    new_name = Prefixes(rename) if isinstance(rename, Mapping) else rename
    variant = _with_prefixes(variants, new_name.entries if isinstance(new_name, Prefixes) else [])
    named = {name: tensor.with_name(name) for name, tensor in variant.items()}
    if new_name is None:
        return named
    mapped = _mapped(named, partial(_checked, new_name))
    return mapped if is_model else _without_collections(_without_boxes(mapped, own), own)


def enclosing_prefixes(names: Collection[str], own: Collection[str]) -> list[str]:
    """Find the prefixes under which `names` has the most of `own`, if that is more than half."""
    wanted = {each for name in own for each in loose_names(name)}
    found: dict[str, set[str]] = {}
    for name in names:
        keys = name.split(".")
        for depth in range(1, len(keys)):
            if inner := wanted.intersection(loose_names(".".join(keys[depth:]))):
                found.setdefault(".".join(keys[:depth]), set()).update(inner)
                break
    most = max(map(len, found.values()), default=0)
    return [prefix for prefix, inner in found.items() if len(inner) == most > len(wanted) / 2]


def _with_prefixes(variants: list[Tensors], prefixes: list[Prefix]) -> Tensors:
    """Pick the most unwrapped variant that has all prefixes: users may include wrappers or not."""
    for variant in reversed(variants):
        if all(prefix.starts_any(variant) for prefix in prefixes):
            return variant
    lacking = next(prefix.old for prefix in prefixes if not prefix.starts_any(variants[-1]))
    starts = ", ".join(sorted(_top_keys(variants[-1]))[:10])
    raise ValueError(f"no name starts with {lacking!r} of rename=; they start with {starts}")


def _without_checkpoint(tensors: Tensors, own: Collection[str]) -> Tensors:
    """Extract the model from a training checkpoint that also holds an optimizer and the like."""
    for key in _MODEL_KEYS:
        part = {name: tensor for name, tensor in tensors.items() if tensor.nested_in == key}
        inner = _mapped(part, partial(_strip_key, key))
        if inner and (key not in _top_keys(own) or _overlap(inner, own) > _overlap(tensors, own)):
            return inner
    return tensors


def _without_wrappers(tensors: Tensors, own: Collection[str]) -> Tensors:
    tensors = _mapped(tensors, lambda name: f".{name}".replace("._orig_mod.", ".")[1:])
    is_wrapped = _top_keys(tensors) == {"module"} and "module" not in _top_keys(own)
    return _mapped(tensors, partial(_strip_key, "module")) if is_wrapped else tensors


def _without_boxes(tensors: Tensors, own: Collection[str]) -> Tensors:
    """Drop the `value` key under which NNX variables and Linen partitioned arrays are saved."""
    sizes = Counter(path_of(name) for name in tensors)

    def unboxed(name: str) -> str:
        box, _, leaf = name.rpartition(".")
        is_boxed = box and leaf in ("value", "raw_value") and sizes[box] == 1
        return box if is_boxed and not any(name.endswith(each) for each in own_values) else name

    own_values = [name for name in own if leaf_of(name) == "value"]
    return _mapped(tensors, unboxed)


def _without_collections(tensors: Tensors, own: Collection[str]) -> Tensors:
    if "params" in _top_keys(own):
        return tensors
    return _mapped(tensors, without_collections(tensors).get)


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
    first, second = ({loose_names(name)[0] for name in each} for each in (names, others))
    return len(first & second)


def _top_keys(names: Collection[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def _strip_key(key: str, name: str) -> str:
    return name.removeprefix(f"{key}.")


def _checked(rename: Callable[[str], str | None], name: str) -> str | None:
    if not isinstance(new := rename(name), str | None):
        raise TypeError(f"rename must give a name or None, and gave {new!r} for {name}")
    return new
