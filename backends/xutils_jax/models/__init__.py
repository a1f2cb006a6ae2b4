"""An adapter for each JAX model library. `MODELS` is the adapter for plain pytrees."""

# mypy: implicit-reexport

from xutils_jax.models.pytrees import MODELS
