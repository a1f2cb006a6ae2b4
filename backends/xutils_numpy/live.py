"""NumPy has no live models or optimizers that a state could belong to."""

from typing import Any

from xutils.backend import Holder


class NumpyLive:
    def holders(self, *template: Any) -> dict[Any, Holder]:
        return {}


LIVE = NumpyLive()
