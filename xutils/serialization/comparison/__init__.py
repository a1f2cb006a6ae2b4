"""Finding the layer at which a ported model first differs from its reference."""

# mypy: implicit-reexport

from xutils.serialization.comparison.comparing import compare_layers
from xutils.serialization.comparison.results import LayerComparison, LayerResult
