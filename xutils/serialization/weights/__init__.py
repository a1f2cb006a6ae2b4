"""Filling a model with the weights of another, or of another tool's file."""

from xutils.serialization.weights.files import tensors_at
from xutils.serialization.weights.loading import LoadedWeights, load_weights

__all__ = ["LoadedWeights", "load_weights", "tensors_at"]
