"""Finding the layer at which a ported model first differs from its reference."""

from xutils.serialization.comparison.comparing import compare_layers
from xutils.serialization.comparison.results import LayerComparison

__all__ = ["LayerComparison", "compare_layers"]
