"""JAX's random keys. JAX is imported late, because `set_seed` loads this in torch programs too."""

import os
import sys
import warnings
from typing import Any

import numpy as np

from xutils.backend import Array, Random

_DETERMINISTIC_FLAG = "--xla_gpu_exclude_nondeterministic_ops"


class JaxRandom(Random):
    def generator(self, entropy: np.random.SeedSequence, like: Array) -> Any:
        import jax

        # The key is committed to no device, so it goes wherever it is used.
        words = jax.numpy.asarray(entropy.generate_state(2))
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    def make_deterministic(self) -> None:
        flags = os.environ.get("XLA_FLAGS", "")
        if _DETERMINISTIC_FLAG in flags:
            return
        os.environ["XLA_FLAGS"] = f"{flags} {_DETERMINISTIC_FLAG}=true".strip()
        if _started_on_gpu():
            warnings.warn(
                "JAX has already started on the GPU and may not become deterministic: "
                "call set_seed before the first JAX operation",
                stacklevel=3,
            )


def _started_on_gpu() -> bool:
    # Every public way to query the platform would initialize JAX.
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized() and bridge.default_backend() == "gpu")


RANDOM = JaxRandom()
