"""Sharded storage for NumPy."""

from xutils.backend import Shards


class NumpyShards(Shards):
    """NumPy arrays are never sharded, so the defaults apply."""


SHARDS = NumpyShards()
