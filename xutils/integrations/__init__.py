"""Metrics for Lightning and Hugging Face. Each class imports its framework when it is created."""

from xutils._util import publish
from xutils.integrations._lightning import LightningMetrics
from xutils.integrations._tally import Tally
from xutils.integrations._transformers import TransformersMetrics

__all__ = ["LightningMetrics", "TransformersMetrics"]

publish(__name__, Tally)
