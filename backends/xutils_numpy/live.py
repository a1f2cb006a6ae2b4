"""NumPy has no models whose state could be taken out."""

from typing import Any

from xutils.backend import Holder


class NumpyLive:
    def holders(self, *template: Any) -> dict[Any, Holder]:
        return {}


LIVE = NumpyLive()
