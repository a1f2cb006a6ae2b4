"""NumPy's collectives, which cover a single process."""

from xutils.backend import Collectives


class NumpyCollectives(Collectives):
    """Between processes, NumPy arrays travel through the collectives of torch or JAX."""


COLLECTIVES = NumpyCollectives()
