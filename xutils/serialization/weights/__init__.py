"""Transferring weights between models of any two libraries, and from other tools' files."""

# mypy: implicit-reexport

from xutils.serialization.weights.converting import Convert, converted
from xutils.serialization.weights.exporting import save_weights
from xutils.serialization.weights.files import tensors_at
from xutils.serialization.weights.layer_pairs import LayerPair, paired_layers
from xutils.serialization.weights.legacy import modernized
from xutils.serialization.weights.loading import LoadedWeights, load_weights
from xutils.serialization.weights.matching import Plan, Transfer, plan_for
from xutils.serialization.weights.name_summary import summarize_names
from xutils.serialization.weights.names import Rename, renamed
from xutils.serialization.weights.tensors import (
    WITHOUT_VALUES,
    ancestors,
    tensor_of,
    tensors_of_model,
)
