"""The model adapter for NumPy."""

from xutils.backend import ModelAdapter


class NumpyModels(ModelAdapter):
    """NumPy has no modules: a model is a tree of arrays, which the defaults handle."""


MODELS = NumpyModels()
