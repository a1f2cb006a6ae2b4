"""NumPy's arrays are always whole."""

from xutils.backend.shards import Shards

SHARDS = Shards()
