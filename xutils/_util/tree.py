"""Functions on trees of nested mappings, lists and tuples.

None is not a leaf, unless `is_leaf` says so. torch.compile traces all of this module.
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
    """An `is_leaf` that stops at all but exact dicts, lists and tuples, so subclasses survive."""
    return type(value) not in (dict, list, tuple)


def is_listed_text(value: Any) -> bool:
    """An `is_leaf` that stops at lists of strings, nested or not, since they hold no arrays."""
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


def is_listed_numbers(value: Any) -> bool:
    """Whether `value` is a flat list of Python's own numbers."""
    plain = {int, float, bool}
    is_list = isinstance(value, (list, tuple)) and len(value) > 0
    return is_list and type(value[0]) in plain and set(map(type, value)) <= plain


def is_listed_data(value: Any) -> bool:
    """An `is_leaf` for finding arrays, which skips long lists of strings or numbers."""
    return is_listed_text(value) or is_listed_numbers(value)


def children(tree: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return a container's (key or index, value) pairs, or None if `tree` is not a container."""
    if isinstance(tree, (dict, Mapping)):
        return tree.items()
    return enumerate(tree) if isinstance(tree, (list, tuple)) else None


def with_children(tree: Any, values: list[Any]) -> Any:
    """Make a container like `tree` that holds `values`. Any mapping becomes a dict."""
    if isinstance(tree, (dict, Mapping)):
        return dict(zip(tree.keys(), values, strict=True))
    return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)


def tree_items(tree: Any, is_leaf: IsLeaf = None, path: KeyPath = ()) -> list[tuple[KeyPath, Any]]:
    """List the (path, leaf) pairs."""
    if is_leaf is not None and is_leaf(tree):
        return [(path, tree)]
    branches = children(tree)
    if branches is None:
        return [] if tree is None else [(path, tree)]
    return [item for key, branch in branches for item in tree_items(branch, is_leaf, (*path, key))]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """Map `function` over the leaves of `tree` and of `others`, in the order of `tree_items`."""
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
    """Copy plain dicts, lists and tuples, and apply `function` to every other value in them."""
    return tree_map(function, tree, is_leaf=is_not_plain)


def flatten_names(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Flatten nested mappings into one dict, joining the keys with slashes."""
    flat: dict[str, Any] = {}
    for path, value in tree_items(tree, is_leaf=lambda value: not isinstance(value, Mapping)):
        name = "/".join([str(key) for key in path])
        if name in flat:
            raise ValueError(f"two values are named {name!r}, nested or not: rename one of them")
        flat[name] = value
    return flat


def is_number(value: object) -> bool:
    return isinstance(value, (int, float))
