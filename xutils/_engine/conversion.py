"""Moves trees of inputs to a backend or to the host."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from xutils._engine.narrowing import to_device
from xutils._engine.strings import OBJECT_KINDS, is_column_of_objects
from xutils._util import (
    children,
    is_array,
    is_listed_data,
    is_listed_numbers,
    is_listed_text,
    tree_leaves,
    tree_map,
    with_children,
)
from xutils.backend import (
    Array,
    Kernels,
    arrays_for,
    has_masked_values,
    host,
    in_numpy,
    is_compiling,
)

_NUMPY = (np.ndarray, np.generic)


def to_backend(ops: Kernels, value: Any, like: Array, name: str | None = None) -> Any:
    """Move the arrays, numbers and lists of numbers in `value` to one device, and detach them.

    `name` is the name of the metric's input, if it is known.
    """
    if holds_numbers(value) or isinstance(value, (int, float)) or has_masked_values(value):
        return as_input(ops, value, like, name)
    if is_column_of_objects(value):  # the values of a categorical may be numbers
        return to_backend(ops, in_numpy(value), like, name)
    branches = children(value)
    if branches is None or is_listed_text(value):
        return value
    if isinstance(value, Mapping):
        return {
            key: to_backend(ops, item, like, name) for key, item in branches if item is not None
        }
    if is_listed_numbers(value) or all(isinstance(leaf, Real) for leaf in tree_leaves(value)):
        return to_device(ops, value, like, name)
    return with_children(value, [to_backend(ops, item, like, name) for _, item in branches])


def as_input(ops: Kernels, value: Any, like: Array, name: str | None) -> Array:
    """Move one array to the device and detach it.

    It is materialized, so that a metric that is compiled with the model sees the model's outputs as
    they were rounded to their dtype.
    """
    return ops.materialize(ops.detach(to_device(ops, value, like, name)))


def is_numeric(tree: Any) -> bool:
    """Whether `tree` holds only what a compiled function takes: numbers, and arrays of them."""
    branches = children(tree)
    if branches is None:
        return tree is None or isinstance(tree, (int, float)) or holds_numbers(tree)
    if type(tree) is list and tree and all(item is None for item in tree):  # missing labels
        return False
    return all(is_numeric(branch) for _, branch in branches)


def holds_numbers(value: Any) -> bool:
    if not isinstance(value, _NUMPY):
        return is_array(value) and getattr(value.dtype, "kind", None) not in OBJECT_KINDS
    if is_compiling():  # Dynamo takes only numeric arrays, and hides their dtype
        return True
    return value.dtype.kind not in "OSUT" and not has_masked_values(value)


def to_host(value: Any) -> Any:
    """Replace the framework's arrays in the tree `value` by NumPy arrays."""
    arrays = [leaf for leaf in tree_leaves(value, is_listed_data) if is_array(leaf)]
    ops, _ = arrays_for(*arrays)
    if ops is host():
        return value

    def copied(leaf: Any) -> Any:
        if not is_array(leaf) or arrays_for(leaf)[0] is host():
            return leaf
        return ops.to_numpy(ops.compiler.on_mesh(lambda whole: whole, leaf))

    return tree_map(copied, value)
