"""NumPy has no modules: a model is a tree of arrays, which the defaults handle."""

from xutils.backend import ModelAdapter

MODELS = ModelAdapter()
