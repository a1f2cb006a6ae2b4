"""Saving and loading trees, models and whole runs, as safetensors files with no pickle."""

from xutils._util import publish
from xutils.serialization.checkpoint import Checkpointer
from xutils.serialization.comparison import LayerComparison, LayerResult, compare_layers
from xutils.serialization.contents import contents_of as contents_of  # only the CLI uses it
from xutils.serialization.format import CheckpointError
from xutils.serialization.location import locate as locate  # for the perceptual metrics
from xutils.serialization.tree import (
    capture_init,
    copy_state,
    deserialize_model,
    load,
    load_model,
    save,
    save_model,
    serialize_model,
    swap_state,
)
from xutils.serialization.weights import LoadedWeights, load_weights, save_weights
from xutils.serialization.weights import tensors_at as tensors_at  # for the perceptual metrics

__all__ = [
    "CheckpointError",
    "Checkpointer",
    "LayerComparison",
    "LoadedWeights",
    "capture_init",
    "compare_layers",
    "copy_state",
    "deserialize_model",
    "load",
    "load_model",
    "load_weights",
    "save",
    "save_model",
    "save_weights",
    "serialize_model",
    "swap_state",
]

publish(__name__, LayerResult)
