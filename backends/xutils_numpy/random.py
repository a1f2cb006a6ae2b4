"""NumPy's generators, including the global generator behind `np.random.rand`."""

from typing import Any

import numpy as np

from xutils.backend import Array, Random


class NumpyRandom(Random):
    def generator(self, entropy: np.random.SeedSequence, like: Array) -> Any:
        # PCG64 is named explicitly, because the choice of default_rng may change.
        return np.random.Generator(np.random.PCG64(entropy))

    def seed(self, seed: int) -> None:
        np.random.seed(seed)

    def get_state(self) -> Any:
        return np.random.get_state(legacy=False)

    def set_state(self, state: Any) -> None:
        np.random.set_state(state)


RANDOM = NumpyRandom()
