"""Files with a row for each sample: reading them in bounded memory, and joining them."""

# mypy: implicit-reexport

from xutils.cli._tables.cells import Cells, blocks
from xutils.cli._tables.formats import format_of
from xutils.cli._tables.samples import read_samples
from xutils.cli._tables.scratch import Scratch
