"""Finding the parts that are the state of a live object, such as `model.state_dict()`.

Restoring such a part as a plain tree would succeed and leave the object as it was.
"""

import functools
import gc
from itertools import chain, compress
from typing import Any

from xutils._util import KeyPath, children
from xutils.backend import Holder, imported_backends
from xutils.serialization.tree import CONTAINERS, holder_of, node_of


def live_holders(parts: dict[str, Any]) -> dict[KeyPath, Holder]:
    """The holders that load through to those objects, by their place in `parts`."""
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


def _instances_of(cls: type) -> list[Any]:
    """A state has no reference to its owner, so the garbage collector's list is searched."""
    kinds = {id(kind) for kind in _with_subclasses(cls)}
    # These lazy steps run within one call of `list`, so no other thread runs between them. A
    # reference to a tuple that a thread is still building would make that thread fail.
    objects: list[Any] = []
    fill = map(objects.extend, map(gc.get_objects, [None]))
    found = compress(objects, map(kinds.__contains__, map(id, map(type, objects))))
    # The list holds itself, and would keep every object of the program until a collection.
    empty = map(list.clear, [objects])
    return list(chain(filter(None, fill), found, filter(None, empty)))


def _with_subclasses(cls: type) -> list[type]:
    subclasses: list[type] = type.__subclasses__(cls)
    return [cls, *(kind for child in subclasses for kind in _with_subclasses(child))]
