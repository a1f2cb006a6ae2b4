"""The random interface. The defaults are for a framework without a global generator."""

from __future__ import annotations

from typing import Any

import numpy as np

from xutils.backend.arrays import Array


class Random:
    """One framework's random number generators."""

    def generator(self, entropy: np.random.SeedSequence, like: Array) -> Any:
        """Create the framework's own generator or key, for the device of `like`."""
        raise NotImplementedError

    def seed(self, seed: int) -> None:
        """Seed the global generators, on all devices."""

    def initial_seed(self) -> int:
        """The last seed of the global generator, if the framework remembers it."""
        raise NotImplementedError

    def get_state(self) -> Any:
        """The global generators' state as a tree of NumPy arrays and plain values, or None."""
        return None

    def set_state(self, state: Any) -> None:
        """Restore a state that `get_state` returned."""

    def make_deterministic(self) -> None:
        """Prefer algorithms that give the same bits in every run."""
