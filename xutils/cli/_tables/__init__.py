"""Files with a row for each sample: reading them in bounded memory, and joining them."""

from xutils.cli._tables.cells import Cells, blocks
from xutils.cli._tables.formats import format_of
from xutils.cli._tables.samples import read_samples
from xutils.cli._tables.scratch import Scratch

__all__ = ["Cells", "Scratch", "blocks", "format_of", "read_samples"]
