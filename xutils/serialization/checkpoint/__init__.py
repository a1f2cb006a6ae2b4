"""Numbered checkpoints of a run, from one process or several."""

from xutils.serialization.checkpoint.checkpointer import Checkpointer
from xutils.serialization.checkpoint.folder import MAIN_FILE, StepFolder

__all__ = ["MAIN_FILE", "Checkpointer", "StepFolder"]
