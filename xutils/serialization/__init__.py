"""Saving and loading trees, models and whole runs, as safetensors files with no pickle."""

from xutils.serialization._checkpointer import Checkpointer
from xutils.serialization._errors import CheckpointError
from xutils.serialization._models import (
    capture_init,
    deserialize_model,
    load_model,
    save_model,
    serialize_model,
    swap_state,
)
from xutils.serialization._structure import copy_state
from xutils.serialization._trees import load, save

__all__ = [
    "CheckpointError",
    "Checkpointer",
    "capture_init",
    "copy_state",
    "deserialize_model",
    "load",
    "load_model",
    "save",
    "save_model",
    "serialize_model",
    "swap_state",
]
