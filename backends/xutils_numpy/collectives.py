"""NumPy has no engine of its own. Its arrays travel through whichever framework's is running."""

from xutils.backend import Collectives

COLLECTIVES = Collectives()
