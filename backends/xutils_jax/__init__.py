"""The JAX backend of xutils, with adapters for NNX, Linen and Equinox."""

import xutils
