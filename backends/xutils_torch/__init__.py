"""The PyTorch backend of xutils."""

import xutils  # noqa: F401 (pickles may name a module of this package that has moved)
