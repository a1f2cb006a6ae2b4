"""The JAX backend of xutils, with adapters for NNX, Linen and Equinox."""

import xutils  # noqa: F401 (pickles may name a module of this package that has moved)
