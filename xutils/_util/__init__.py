"""Plumbing that knows no array library: trees, files, text and options."""

from xutils._util.caller import warn_caller
from xutils._util.docstrings import args_from, documented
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
from xutils._util.migration import SETTLED, initial_value, migrated, migrated_description
from xutils._util.options import (
    InputError,
    names_its_errors,
    number_within,
    one_of,
    positive_number,
    whole_number,
    with_own_code,
)
from xutils._util.publishing import publish
from xutils._util.text import append_line, as_csv, counted, numbered_lines, repeated
from xutils._util.tree import (
    KeyPath,
    by_flat_name,
    children,
    is_array,
    is_listed_text,
    is_not_plain,
    is_number,
    map_plain,
    tree_items,
    tree_leaves,
    tree_map,
    with_children,
)

__all__ = [
    "SETTLED",
    "InputError",
    "KeyPath",
    "PathLike",
    "append_line",
    "args_from",
    "as_csv",
    "atomic_write",
    "by_flat_name",
    "children",
    "counted",
    "documented",
    "empty_folder",
    "initial_value",
    "is_array",
    "is_listed_text",
    "is_not_plain",
    "is_number",
    "is_unfinished",
    "is_url",
    "local_path",
    "make_durable_folder",
    "map_plain",
    "migrated",
    "migrated_description",
    "names_its_errors",
    "number_within",
    "numbered_lines",
    "one_of",
    "positive_number",
    "publish",
    "reason_to_keep",
    "repeated",
    "require",
    "tree_items",
    "tree_leaves",
    "tree_map",
    "unfinished_name",
    "warn_caller",
    "whole_number",
    "with_children",
    "with_own_code",
]
