"""torch's generators."""

import os
from typing import Any

import numpy as np
import torch

from xutils.backend import Array, Random

# In a CPU generator's state, the Mersenne Twister's words follow 24 bytes of bookkeeping.
_TWISTER_WORDS = slice(3, 3 + 624)


class TorchRandom(Random):
    def generator(self, entropy: np.random.SeedSequence, like: Array) -> Any:
        generator = torch.Generator("cpu" if like is None else like.device)
        generator.manual_seed(int(entropy.generate_state(1, np.uint64)[0]))
        if generator.device.type == "cpu":
            # manual_seed keeps only 32 bits, so two of 80,000 streams would likely collide.
            state = generator.get_state()
            state.numpy().view(np.uint64)[_TWISTER_WORDS] = entropy.generate_state(624)
            generator.set_state(state)
        return generator

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def initial_seed(self) -> int:
        return torch.initial_seed()

    def get_state(self) -> Any:
        state: dict[str, Any] = {"cpu": torch.get_rng_state().numpy()}
        for kind, module in _accelerators().items():
            # An uninitialized accelerator has drawn nothing, and reading its state would start it.
            if not hasattr(module, "is_initialized") or module.is_initialized():
                devices = range(module.device_count())
                state[kind] = [module.get_rng_state(device).numpy() for device in devices]
        return state

    def set_state(self, state: Any) -> None:
        # A generator's state is a CPU tensor, whatever the default device is.
        torch.set_rng_state(torch.tensor(state["cpu"], device="cpu"))
        for kind, module in _accelerators().items():
            states = state.get(kind, [])[: module.device_count()]
            if states and _is_yet_to_start(module):
                # Before initialization torch queues calls, and runs a queued seed after this state.
                module.init()
            for device, saved in enumerate(states):
                module.set_rng_state(torch.tensor(saved, device="cpu"), device)

    def make_deterministic(self) -> None:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        if not torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False


def _accelerators() -> dict[str, Any]:
    """The current accelerator's module, such as `torch.cuda`, keyed by its device type."""
    device = torch.accelerator.current_accelerator(check_available=True)
    return {} if device is None else {device.type: torch.get_device_module(device)}


def _is_yet_to_start(module: Any) -> bool:
    if not hasattr(module, "init") or module.is_initialized():
        return False
    # A process forked after initialization, such as a loader's worker, cannot initialize again.
    return not getattr(module, "_is_in_bad_fork", lambda: False)()


RANDOM = TorchRandom()
