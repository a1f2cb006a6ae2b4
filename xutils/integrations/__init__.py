"""Metrics inside other people's training loops. Each imports its framework when it is made."""

from xutils.integrations._lightning import LightningMetrics
from xutils.integrations._transformers import TransformersMetrics

__all__ = ["LightningMetrics", "TransformersMetrics"]
