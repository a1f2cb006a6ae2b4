"""What a weight is called: the wrappers around a name, and each library's words for one thing."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from xutils.backend import dotted, without_collections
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


def leaf_of(name: str) -> str:
    return name.rpartition(".")[2]


def part_of(name: str) -> str | None:
    """Which part of a layer it is: the weight, the bias, the mean or the var."""
    fused = _OF_TORCHS_ATTENTION.fullmatch(leaf_of(name))
    return fused[2] if fused else _PARTS.get(leaf_of(name))


def projection_of(name: str) -> str | None:
    return _PROJECTIONS.get(leaf_of(name.rpartition(".")[0]))


def is_bookkeeping(name: str) -> bool:
    """Whether it is a count or a random stream, which a model does as well without."""
    return bool(_BOOKKEEPING.fullmatch(name))


def in_common_words(name: str) -> list[str]:
    """The name as every library's comes out. torch has three of attention's in one tensor."""
    path, _, leaf = name.rpartition(".")
    if fused := _OF_TORCHS_ATTENTION.fullmatch(leaf):
        letters = "qkv" if fused[1] == "in" else fused[1]
        return [dotted([path, _PROJECTIONS[f"{letter}_proj"], fused[2]]) for letter in letters]
    if projection := projection_of(name):
        path = dotted([path.rpartition(".")[0], projection])
    return [dotted([path, _PARTS.get(leaf, leaf)])]


def in_loose_words(name: str) -> list[str]:
    """As `in_common_words`, with `layers.0`, `layers_0` and `0` alike, and without DDP's name."""
    name = re.sub(r"_(\d+)(?=\.|$)", r".\1", name)
    return in_common_words(re.sub(r"(?<![^.])(layers\.(?=\d+\.)|module\.)", "", name))


def renamed(tensors: Tensors, rename: Rename, own: Collection[str], is_model: bool) -> Tensors:
    """The tensors under their new names, without those left out. The model has the names `own`."""
    if not (rename is None or callable(rename) or isinstance(rename, Mapping)):
        raise TypeError(f"rename must be a function or a dict of prefixes, got {rename!r}")
    tops = {name.partition(".")[0] for name in own}
    readings = [{name: name for name in tensors}]
    readings += _unwrappings(readings[0], tops, is_model)
    # A prefix may be written with the wrappers or without.
    prefixes = list(rename) if isinstance(rename, Mapping) else []
    for plain in reversed(readings):
        unmatched = [p for p in prefixes if not any(_starts(name, p) for name in plain.values())]
        if not unmatched:
            break
    else:
        starts = ", ".join(sorted({name.partition(".")[0] for name in readings[-1].values()})[:10])
        raise ValueError(
            f"no name starts with {unmatched[0]!r} of rename=; they start with {starts}"
        )
    result: Tensors = {}
    for old, name in plain.items():
        if new := name if rename is None else _new_name(name, rename):
            if new in result:
                raise ValueError(f"{result[new].name} and {name} both become {new}: rename one")
            result[new] = replace(tensors[old], name=name)
    return result


def _unwrappings(names: dict[str, str], tops: set[str], is_model: bool) -> Iterator[dict[str, str]]:
    """The names after each wrapper is taken off, by the names that they had."""
    names = {old: re.sub(r"(?<![^.])_orig_mod\.", "", name) for old, name in names.items()}
    yield names
    if all(name.startswith("module.") for name in names.values()) and "module" not in tops:
        yield (names := _below(names, "module"))
    if is_model:
        return
    for key in _KEYS_OF_THE_MODEL:
        inner = _below(names, key)
        if inner and (key not in tops or _below(inner, key)):
            yield from _unwrappings(inner, tops, is_model)
            return
    if all(leaf_of(name) in ("value", "raw_value") for name in names.values()):  # NNX's variables
        yield (names := {old: name.rpartition(".")[0] or name for old, name in names.items()})
    if "params" not in tops:
        inner = without_collections(names.values())
        yield {old: inner[name] for old, name in names.items() if name in inner}


def _below(names: dict[str, str], key: str) -> dict[str, str]:
    prefix = f"{key}."
    return {
        old: name.removeprefix(prefix) for old, name in names.items() if name.startswith(prefix)
    }


def _starts(name: str, prefix: str) -> bool:
    """In whole keys, so that `layer1` is no prefix of `layer10`."""
    return not prefix or f"{name}.".startswith(f"{prefix.rstrip('.')}.")


def _new_name(
    name: str, rename: Callable[[str], str | None] | Mapping[str, str | None]
) -> str | None:
    if not isinstance(rename, Mapping):
        if not isinstance(new := rename(name), str | None):
            raise TypeError(f"rename must give a name or None, and gave {new!r} for {name}")
        return new
    prefix = max([prefix for prefix in rename if _starts(name, prefix)], key=len, default=None)
    if prefix is None:
        return None if "" in rename.values() else name
    if (start := rename[prefix]) is None:
        return None
    return dotted([start.rstrip("."), name.removeprefix(prefix.rstrip(".")).lstrip(".")])
