"""Saving and loading trees, models and whole runs, as safetensors files with no pickle."""

from xutils.serialization.checkpoint import Checkpointer
from xutils.serialization.contents import contents_of as contents_of  # for the command alone
from xutils.serialization.format import CheckpointError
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
from xutils.serialization.weights import LoadedWeights, load_weights

__all__ = [
    "CheckpointError",
    "Checkpointer",
    "LoadedWeights",
    "capture_init",
    "copy_state",
    "deserialize_model",
    "load",
    "load_model",
    "load_weights",
    "save",
    "save_model",
    "serialize_model",
    "swap_state",
]
