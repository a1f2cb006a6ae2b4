"""An adapter for each JAX model library. `MODELS` is the adapter for plain pytrees."""

from xutils_jax.models.pytrees import MODELS

__all__ = ["MODELS"]
