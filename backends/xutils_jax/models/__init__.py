"""An adapter for each model library of JAX. Each builds on that for plain pytrees, `MODELS`."""

from xutils_jax.models.pytrees import MODELS

__all__ = ["MODELS"]
