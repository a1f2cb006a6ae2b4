"""Numbered checkpoints of a run, from one process or several."""

from xutils.serialization.checkpoint.checkpointer import Checkpointer

__all__ = ["Checkpointer"]
