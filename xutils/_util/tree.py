"""The tree walker: nested mappings, lists and tuples, with the path to each leaf.

None is no leaf, unless `is_leaf` says so. torch.compile traces all of this.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, TypeAlias

KeyPath: TypeAlias = tuple[Any, ...]
"""The keys and indices that lead from a tree's root to one of its values."""

IsLeaf: TypeAlias = Callable[[Any], bool] | None


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_not_plain(value: object) -> bool:
    """An `is_leaf` that enters only exact dicts, lists and tuples, and so loses no type."""
    return type(value) not in (dict, list, tuple)


def is_listed_text(value: Any) -> bool:
    """An `is_leaf` that takes lists of strings, or of such lists, whole: they hold no array."""
    if not (
        isinstance(value, (list, tuple)) and value and isinstance(value[0], (str, list, tuple))
    ):
        return False
    if not isinstance(value[0], str):
        if not is_listed_text(value[0]) or not set(map(type, value)) <= {list, tuple}:
            return False
        value = chain.from_iterable(value)
    try:
        "".join(value)  # the quickest check that all are strings
    except TypeError:
        return False
    return True


def children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys or indices of a container, each with its value. None for anything else."""
    if isinstance(tree, (dict, Mapping)):
        return tree.items()
    return enumerate(tree) if isinstance(tree, (list, tuple)) else None


def with_children(tree: Any, values: list[Any]) -> Any:
    """A container like `tree` that holds `values`. Any mapping becomes a dict."""
    if isinstance(tree, (dict, Mapping)):
        return dict(zip(tree.keys(), values, strict=True))
    return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)


def tree_items(tree: Any, is_leaf: IsLeaf = None, path: KeyPath = ()) -> list[tuple[KeyPath, Any]]:
    """Each leaf after its path."""
    if is_leaf is not None and is_leaf(tree):
        return [(path, tree)]
    branches = children(tree)
    if branches is None:
        return [] if tree is None else [(path, tree)]
    return [item for key, branch in branches for item in tree_items(branch, is_leaf, (*path, key))]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """`function` of each leaf and its peers in `others`, in the order of `tree_items`."""
    if is_leaf is not None and is_leaf(tree):
        return function(tree, *others)
    branches = children(tree)
    if branches is None:
        return None if tree is None else function(tree, *others)
    values = [
        tree_map(function, branch, *[other[key] for other in others], is_leaf=is_leaf)
        for key, branch in branches
    ]
    return with_children(tree, values)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return [leaf for _, leaf in tree_items(tree, is_leaf)]


def map_plain(function: Callable[[Any], Any], tree: Any) -> Any:
    """Copy plain dicts, lists and tuples, and apply `function` to all else in them."""
    return tree_map(function, tree, is_leaf=is_not_plain)


def by_flat_name(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """The values of nested mappings, under their keys joined by slashes."""
    flat: dict[str, Any] = {}
    for path, value in tree_items(tree, is_leaf=lambda value: not isinstance(value, Mapping)):
        name = "/".join([str(key) for key in path])
        if name in flat:
            raise ValueError(f"two values are named {name!r}, nested or not: rename one of them")
        flat[name] = value
    return flat


def is_number(value: object) -> bool:
    return isinstance(value, (int, float))
