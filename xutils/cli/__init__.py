"""The command `xutils`."""

import sys

from xutils._util import require


def main() -> None:
    try:
        require("click", "cli")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}")
    from xutils.cli._commands import xutils

    # After glibc frees a block this large, it reuses smaller blocks instead of unmapping them. That
    # saves a page fault per page of every image: see M_MMAP_THRESHOLD in mallopt(3).
    bytes(2**24)
    xutils(prog_name="xutils")
