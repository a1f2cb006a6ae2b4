"""NumPy's arrays are always whole."""

from xutils.backend import Shards

SHARDS = Shards()
