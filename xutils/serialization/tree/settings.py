"""Storing a run's settings: namespaces, enums, configs, and subclasses of built-in scalars."""

import argparse
import copy
import enum
import sys
import types
from functools import partial
from typing import Any

import numpy as np

from xutils.backend import Composite, Node

NAMESPACES: dict[str, type] = {
    "argparse.Namespace": argparse.Namespace,
    "types.SimpleNamespace": types.SimpleNamespace,
}
# Use the built-in conversions, because a subclass may override `__str__` and the like.
_AS_BUILT_IN: dict[type, Any] = {
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__int__,
    float: float.__float__,
}


def settings_node(value: Any) -> Node | None:
    if isinstance(value, enum.Enum):
        return Node(value.value, type(value), fixed=False)
    for kind, cls in NAMESPACES.items():
        if isinstance(value, cls):
            return Node(dict(vars(value)), partial(_with_attributes, value), fixed=False, kind=kind)
    for cls, as_built_in in _AS_BUILT_IN.items():
        if isinstance(value, cls) and type(value) not in (cls, np.float64):
            return Node(as_built_in(value), type(value), fixed=False)
    configs = sys.modules.get("ml_collections")  # its ConfigDict is not a Mapping
    if configs is not None and isinstance(value, configs.ConfigDict):
        return Node(dict(value.items()), type(value), fixed=False)
    return None


def namespace_of(composite: Composite) -> Any:
    cls = NAMESPACES.get(composite.kind)
    return None if cls is None else _with_attributes(cls(), composite.content)


def _with_attributes(namespace: Any, attributes: dict[str, Any]) -> Any:
    namespace = copy.copy(namespace)
    vars(namespace).clear()
    vars(namespace).update(attributes)
    return namespace
