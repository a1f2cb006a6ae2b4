"""The JAX backend of xutils, with Flax NNX and Linen models."""
