"""Finding the parts that are the state of a live object, such as `model.state_dict()`.

Restoring such a part as a plain tree would succeed and leave the object as it was.
"""

import functools
import gc
from collections.abc import Container, Mapping
from itertools import chain, compress
from typing import Any

from xutils._util import KeyPath, children, tree_items
from xutils.backend import Holder, imported_backends
from xutils.serialization.format import CheckpointError
from xutils.serialization.tree import CONTAINERS, holder_of, node_of


def live_holders(parts: dict[str, Any]) -> dict[KeyPath, Holder]:
    """Map each such part's path in `parts` to a holder that loads into the live object."""
    values: dict[KeyPath, Any] = {}
    loaded: list[Holder] = []

    def visit(value: Any, keys: KeyPath) -> None:
        if holder := holder_of(value):
            loaded.append(holder)
            return
        values.setdefault(keys, value)
        if node := node_of(value):
            visit(node.content, keys)
        elif type(value) in CONTAINERS:
            for key, item in children(value) or ():
                visit(item, (*keys, key))

    for name, part in parts.items():
        visit(part, (name,))
    instances_of = functools.cache(_instances_of)
    found = [backend.live.holders(values, loaded, instances_of) for backend in imported_backends()]
    return {keys: holder for holders in found for keys, holder in holders.items()}


def refuse_ambiguous(
    holders: Mapping[KeyPath, Holder], parts: Container[str], saved: Any, path: object
) -> None:
    """Raise if the checkpoint has another part that also fits the live model.

    The user may have passed the model's state only as a template for an EMA or a best copy.
    """
    filling = {keys[0] for keys, holder in holders.items() if holder.state() is not None}
    for name in filling & saved.keys():
        own = _shapes(saved[name])
        for other in (other for other in saved if other not in parts):
            if own and (theirs := _shapes(saved[other])) and (own <= theirs or theirs <= own):
                raise CheckpointError(
                    f"cannot load {path}: the part {name!r} is the state of a live model, and the "
                    f"saved {other!r} fits that model too. To load {name!r} into it, pass the "
                    "model itself. To load a separate copy, pass copy_state(model)"
                )


def _shapes(part: Any) -> set[tuple[KeyPath, Any]]:
    return {(keys, leaf.shape) for keys, leaf in tree_items(part) if hasattr(leaf, "shape")}


def _instances_of(cls: type) -> list[Any]:
    """Find all instances through the garbage collector: a state has no link to its owner."""
    kinds = {id(kind) for kind in _with_subclasses(cls)}
    # These lazy steps run within one call of `list`, so no other thread runs between them.
    # Holding a reference to a tuple that another thread is still building makes it fail.
    objects: list[Any] = []
    fill = map(objects.extend, map(gc.get_objects, [None]))
    found = compress(objects, map(kinds.__contains__, map(id, map(type, objects))))
    # The list contains itself, so it would keep every object alive until the next collection.
    empty = map(list.clear, [objects])
    return list(chain(filter(None, fill), found, filter(None, empty)))


def _with_subclasses(cls: type) -> list[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    return [cls, *(kind for child in subclasses for kind in _with_subclasses(child))]
