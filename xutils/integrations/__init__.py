"""Metrics for Lightning and Hugging Face. Each class imports its framework when it is created."""

from xutils.integrations._lightning import LightningMetrics
from xutils.integrations._transformers import TransformersMetrics

__all__ = ["LightningMetrics", "TransformersMetrics"]
