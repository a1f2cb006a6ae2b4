"""Plumbing that knows no array library: trees, files, text and options."""

# mypy: implicit-reexport

from xutils._util.caller import warn_caller
from xutils._util.columns import aligned, aligned_lines
from xutils._util.direction import Direction, check_direction, direction_at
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
from xutils._util.migration import (
    SETTLED,
    initial_value,
    migrate_state,
    migrated_description,
    without_dropped_sizes,
)
from xutils._util.monitors import check_mode, with_plain_names
from xutils._util.npz import open_npz
from xutils._util.options import (
    InputError,
    check_choice,
    check_integer,
    check_positive,
    check_range,
    with_function_name,
    with_own_code,
)
from xutils._util.publishing import publish
from xutils._util.text import append_line, as_csv, numbered_lines, pluralize, repeated
from xutils._util.tree import (
    KeyPath,
    children,
    flatten_names,
    is_array,
    is_listed_data,
    is_listed_numbers,
    is_listed_text,
    is_not_plain,
    is_number,
    map_plain,
    tree_items,
    tree_leaves,
    tree_map,
    with_children,
)
