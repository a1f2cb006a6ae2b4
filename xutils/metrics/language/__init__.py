"""Metrics of language models."""

# mypy: implicit-reexport

from xutils.metrics.language.perplexity import Perplexity
