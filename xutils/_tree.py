"""Nested dicts, lists and tuples, walked the same way on every backend."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to each leaf and its peers in `others`. Any mapping becomes a dict."""
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        return {
            key: tree_map(function, value, *[other[key] for other in others])
            for key, value in tree.items()
        }
    if isinstance(tree, (list, tuple)):
        items = [tree_map(function, *peers) for peers in zip(tree, *others, strict=True)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree, *others)


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves, in the order that `tree_map` visits them. None is no leaf."""
    if isinstance(tree, (dict, Mapping)):
        branches = tree.values()
    elif isinstance(tree, (list, tuple)):
        branches = tree  # type: ignore[assignment]
    else:
        return [] if tree is None else [tree]
    leaves = []
    for branch in branches:
        leaves += [branch] if is_array(branch) else tree_leaves(branch)
    return leaves


def has_text(tree: Any) -> bool:
    return any(isinstance(leaf, str) for leaf in tree_leaves(tree))


def flat_items(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested dicts, under their keys joined by slashes."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flat_items(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value
