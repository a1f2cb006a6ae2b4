"""Plumbing that knows no array library: trees, files, text and options."""

from xutils._util.docstrings import args_from, documented
from xutils._util.doubts import Unstated, unstated, value_of, warn_caller
from xutils._util.extras import require
from xutils._util.files import (
    PathLike,
    atomic_write,
    empty_folder,
    is_unfinished,
    is_url,
    local_path,
    make_durable_folder,
    reason_to_keep,
    unfinished_name,
)
from xutils._util.options import (
    InputError,
    names_its_errors,
    one_of,
    positive_number,
    whole_number,
    with_own_code,
)
from xutils._util.text import append_line, numbered_lines
from xutils._util.tree import (
    KeyPath,
    by_flat_name,
    children,
    is_array,
    is_not_plain,
    map_plain,
    tree_items,
    tree_leaves,
    tree_map,
    with_children,
)

__all__ = [
    "InputError",
    "KeyPath",
    "PathLike",
    "Unstated",
    "append_line",
    "args_from",
    "atomic_write",
    "by_flat_name",
    "children",
    "documented",
    "empty_folder",
    "is_array",
    "is_not_plain",
    "is_unfinished",
    "is_url",
    "local_path",
    "make_durable_folder",
    "map_plain",
    "names_its_errors",
    "numbered_lines",
    "one_of",
    "positive_number",
    "reason_to_keep",
    "require",
    "tree_items",
    "tree_leaves",
    "tree_map",
    "unfinished_name",
    "unstated",
    "value_of",
    "warn_caller",
    "whole_number",
    "with_children",
    "with_own_code",
]
