"""The command `xutils`."""

import sys

from xutils._util import require


def main() -> None:
    try:
        require("click", "cli")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}")
    from xutils.cli._commands import xutils

    # Once glibc has freed a block this large, it reuses smaller ones, which saves a page fault for
    # every page of every image: see M_MMAP_THRESHOLD in mallopt(3).
    bytes(2**24)
    xutils(prog_name="xutils")
