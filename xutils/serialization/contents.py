"""Listing what a file, a checkpoint or a run's folder holds, from the file headers."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from xutils._util import PathLike, children, tree_items, tree_leaves
from xutils.backend import ArraySpec, Composite, Placeholder, dotted
from xutils.serialization.checkpoint import MAIN_FILE, StepFolder
from xutils.serialization.format import FileKind, Reader, kind_of, open_reader, wrap_os_errors
from xutils.serialization.location import Location, locate
from xutils.serialization.tree import StoredArray, decode, lazy_tree
from xutils.serialization.weights import tensors_at


@dataclass(frozen=True)
class Contents:
    source: str
    entries: Mapping[str, Any]
    """An `ArraySpec` or a plain value for each dotted name."""
    aliases: Mapping[str, str]
    """Maps each additional name of a tied array to the array's name in `entries`."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Metadata about the whole file, such as the model's class."""
    steps: Mapping[int, Mapping[str, float]] = field(default_factory=dict)
    """For a run's folder, each step's metrics. The other fields then describe the last step."""


def contents_of(path: PathLike, trust_pickle: bool = False) -> Contents:
    location = locate(path)
    with wrap_os_errors("load", location):
        if location.is_folder():
            run = StepFolder(location)
            if steps := {step: run.metrics(step) for step in run.steps()}:
                return replace(_safetensors_contents(run.file(max(steps))), steps=steps)
            if (location / MAIN_FILE).is_file():
                return _safetensors_contents(location / MAIN_FILE)
        elif kind_of(location) is FileKind.SAFETENSORS:
            return _safetensors_contents(location)
    with ExitStack() as files:
        tensors = tensors_at(location, files, trust_pickle).items()
    specs = {name: x.unusable or ArraySpec(x.dtype, x.shape) for name, x in tensors}
    return _contents(location, specs, {name: x.tie for name, x in tensors})


def _safetensors_contents(file: Location) -> Contents:
    with open_reader(file, header_only=True) as reader, reader.parsing():
        leaves = _named_leaves(lazy_tree(reader), ())
        ties = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, StoredArray)}
        return replace(_contents(file, _with_specs(leaves), ties), facts=_facts(reader))


def _contents(source: Location, entries: Mapping[str, Any], ties: Mapping[str, object]) -> Contents:
    first_names = {tie: name for name, tie in reversed(list(ties.items()))}
    aliases = {name: first_names[tie] for name, tie in ties.items() if first_names[tie] != name}
    return Contents(str(source), {n: x for n, x in entries.items() if n not in aliases}, aliases)


def _with_specs(leaves: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.spec if isinstance(x, StoredArray) else x for name, x in leaves.items()}


def _named_leaves(tree: Any, prefix: tuple[Any, ...]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for keys, leaf in tree_items(tree, _is_one_entry, prefix):
        if isinstance(leaf, Composite):
            named |= _named_leaves(leaf.content, keys)
        else:
            named[dotted(keys)] = leaf.detail if isinstance(leaf, Placeholder) else leaf
    return named


def _is_one_entry(tree: Any) -> bool:
    """A list of plain values counts as one entry: it can be long, as in an RNG state."""
    if isinstance(tree, (list, tuple)):
        return not any(isinstance(leaf, (StoredArray, Composite)) for leaf in tree_leaves(tree))
    return not children(tree)


def _facts(reader: Reader) -> dict[str, Any]:
    if not reader.fields:
        return reader.metadata
    stored = {
        key: decode(reader, key) for key in ("class", "init", "processes") if key in reader.fields
    }
    facts: dict[str, Any] = {"format version": reader.fields["version"]}
    if "class" in stored:
        facts["class"] = "{module}.{name}".format(**stored["class"])
    for arguments in stored.get("init", {}).values():
        facts |= _with_specs(_named_leaves(arguments, ("init",))) if arguments else {}
    if "processes" in stored:
        facts["processes"] = stored["processes"]["count"]
    if "metrics" in reader.fields:
        facts |= decode(reader, "metrics")
    return facts
