"""NumPy has no modules: a model is a tree of arrays, which the defaults handle."""

from xutils.backend.models import Models

MODELS = Models()
