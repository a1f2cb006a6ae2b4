"""The base of the encoders, which convert inputs such as ids and names for their routes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xutils.backend import Array, has_masked_values


@dataclass(frozen=True)
class Encoder:
    """The abstract base of the functions that convert an input for a `Route`.

    An encoder returns an array, or None to drop the input. `may_be_padding` tells it that the batch
    has a mask or weights, so that an invalid entry may turn out not to count.
    """

    needs_host: ClassVar[bool] = True
    """Whether the encoder may have to read the values before they go into a compiled step."""

    @property
    def key(self) -> str:
        """Identifies the encoding. Metrics share the output of encoders that have the same key."""
        return type(self).__name__

    def __call__(self, name: str, value: Any, may_be_padding: bool) -> Any:
        if not has_masked_values(value):
            return self._encode(name, value, may_be_padding)
        encoded, hidden = self._encode(name, value.data, may_be_padding), value.mask
        hidden = hidden if encoded.shape == hidden.shape else hidden.reshape(-1, 1)
        return np.ma.masked_array(encoded, np.broadcast_to(hidden, encoded.shape))

    def _encode(self, name: str, value: Any, may_be_padding: bool) -> Array:
        raise NotImplementedError
