"""Moving weights between models of any two libraries, and other tools' files."""

from xutils.serialization.weights.converting import Convert, converted
from xutils.serialization.weights.exporting import save_weights
from xutils.serialization.weights.files import tensors_at
from xutils.serialization.weights.layer_pairs import LayerPair, paired_layers
from xutils.serialization.weights.legacy import modernized
from xutils.serialization.weights.loading import LoadedWeights, load_weights
from xutils.serialization.weights.matching import Plan, Transfer, plan_for
from xutils.serialization.weights.names import Rename, renamed
from xutils.serialization.weights.tensors import WITHOUT_VALUES, above, tensor_of, tensors_of_model
from xutils.serialization.weights.wording import listed

__all__ = [
    "WITHOUT_VALUES",
    "Convert",
    "LayerPair",
    "LoadedWeights",
    "Plan",
    "Rename",
    "Transfer",
    "above",
    "converted",
    "listed",
    "load_weights",
    "modernized",
    "paired_layers",
    "plan_for",
    "renamed",
    "save_weights",
    "tensor_of",
    "tensors_at",
    "tensors_of_model",
]
