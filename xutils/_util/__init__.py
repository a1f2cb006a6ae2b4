"""Plumbing that knows no array library: trees, files, text, options and results."""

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
from xutils._util.results import Result, counted, fitting, is_under, joined, results_of, shape_of
from xutils._util.systems import Lineup, System, is_number, line_up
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
    "Lineup",
    "PathLike",
    "Result",
    "System",
    "Unstated",
    "append_line",
    "args_from",
    "atomic_write",
    "by_flat_name",
    "children",
    "counted",
    "documented",
    "empty_folder",
    "fitting",
    "is_array",
    "is_not_plain",
    "is_number",
    "is_under",
    "is_unfinished",
    "is_url",
    "joined",
    "line_up",
    "local_path",
    "make_durable_folder",
    "map_plain",
    "names_its_errors",
    "numbered_lines",
    "one_of",
    "positive_number",
    "reason_to_keep",
    "require",
    "results_of",
    "shape_of",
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
