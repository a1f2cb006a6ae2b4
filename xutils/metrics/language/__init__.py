"""Metrics of language models."""

from xutils.metrics.language.perplexity import Perplexity

__all__ = ["Perplexity"]
