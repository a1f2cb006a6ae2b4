"""Seeds, named random streams, and the state of the global generators."""

from __future__ import annotations

import hashlib
import json
import numbers
import random
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from xutils._util import is_array, tree_map
from xutils.backend import NAMES, Array, Backend, backend_for, imported_backends, to_numpy


def set_seed(
    seed: int, *, deterministic: bool = False, backends: str | Iterable[str] | None = None
) -> None:
    """Seed the global generators of Python, NumPy and, on all its devices, torch.

    JAX has no global generator: take its keys from `generator`.

    Args:
        seed: An integer from 0 to 2**32 - 1.
        deterministic: Whether to prefer algorithms that give the same bits in every run.
        backends: The frameworks to seed; by default all that are installed.

    Notes:
        By default this imports torch, if it is installed. `backends=["jax"]` avoids that import.

        On torch, `deterministic=True` turns on deterministic algorithms, and an operation without
        one gives a warning. It also turns cuDNN's `deterministic` on and its `benchmark` off, and
        sets `CUBLAS_WORKSPACE_CONFIG=:4096:8` unless that variable is already set. On JAX, it adds
        `--xla_gpu_exclude_nondeterministic_ops=true` to `XLA_FLAGS`. `deterministic=False` leaves
        all these switches as they are. The tests check on a CPU that the switches are set.

    >>> set_seed(0, backends=["numpy"])
    >>> np.random.randint(100)
    44
    """
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, got {seed!r}")
    if backends is None:
        chosen = _installed_backends()
    else:
        names = [backends] if isinstance(backends, str) else backends
        chosen = [backend_for(name) for name in dict.fromkeys(["numpy", *names])]
    random.seed(int(seed))
    for backend in chosen:
        backend.random.seed(int(seed))
        if deterministic:
            backend.random.make_deterministic()


def generator(seed: int, *names: str | int, like: str | Array) -> Any:
    """A named random stream: the same in every process and run, and independent of every other.

    The stream is derived from a SHA-256 hash of the seed and the names.

    Args:
        seed: An integer.
        *names: Strings and integers that select the stream.
        like: A backend's name, or an array. A torch generator is on that array's device.

    Returns:
        A NumPy or torch `Generator`, or a JAX key.

    >>> generator(0, "shuffle", 3, like="numpy").permutation(5)
    array([2, 0, 1, 3, 4])
    """
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"seed must be an integer, got {seed!r}")
    for name in names:
        if not isinstance(name, (str, numbers.Integral)):
            raise ValueError(f"a stream's names are strings or integers, got {name!r}")
    if not (like is None or isinstance(like, str) or is_array(like)):
        raise ValueError(f"like must be an array or a backend's name, got {type(like).__name__}")
    label = json.dumps([part if isinstance(part, str) else int(part) for part in (seed, *names)])
    entropy = np.random.SeedSequence(int.from_bytes(hashlib.sha256(label.encode()).digest()))
    return backend_for(like).random.generator(entropy, like if is_array(like) else None)


def get_state() -> dict[str, Any]:
    """The state of the global generators of Python, NumPy and, if it is imported, torch.

    To save this state with a `Checkpointer`, pass the module `xutils.seeding` as one of the parts.

    Returns:
        A tree that `save` takes.

    >>> state, first = get_state(), np.random.rand()
    >>> set_state(state)
    >>> np.random.rand() == first
    True
    """
    version, words, spare_gaussian = random.getstate()
    states = {backend.name: backend.random.get_state() for backend in imported_backends()}
    return {
        "python": (version, np.array(words, np.uint32), spare_gaussian),
        **{name: state for name, state in states.items() if state is not None},
    }


def set_state(state: Mapping[str, Any]) -> None:
    """Restore the state of the global generators.

    Setting a state that includes GPU generators initializes CUDA. Otherwise, torch would apply an
    earlier `set_seed` after the state. This is tested against torch's queue of deferred calls, but
    not on a GPU.

    Args:
        state: A result of `get_state`. The state of a framework that is not installed is skipped.
    """
    if not isinstance(state, Mapping) or not {"python", "numpy"} <= state.keys():
        raise ValueError("set_state needs a result of get_state: a dict with 'python' and 'numpy'")
    state = tree_map(lambda x: to_numpy(x) if is_array(x) else x, state)
    version, words, spare_gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), spare_gaussian))
    for backend in _installed_backends():
        if backend.name in state:
            backend.random.set_state(state[backend.name])


def seed_worker(worker_id: int) -> None:
    """A `worker_init_fn` for torch's DataLoader that reseeds NumPy for each worker and epoch.

    torch's DataLoader already does this, with other seeds, so new code does not need this function.

    Args:
        worker_id: The worker's number, which the loader passes.
    """
    # The loader draws one seed for each epoch, and gives each worker that seed plus its id.
    epoch_seed = (backend_for("torch").random.initial_seed() - worker_id) % 2**64
    np.random.seed(np.random.SeedSequence([worker_id, epoch_seed]).generate_state(4))


def fixed_seed_worker(worker_id: int) -> None:
    """A `worker_init_fn` for validation: each worker gets the same NumPy seed in every epoch.

    `xutils.compat` offers this as `numpy_fix_init`. Unlike the original helper of that name, it
    also works past worker 14.

    Args:
        worker_id: The worker's number, which the loader passes.
    """
    seed = 2 ** (17 + worker_id)
    np.random.seed(seed if seed < 2**32 else np.random.SeedSequence(seed).generate_state(4))


def _installed_backends() -> list[Backend]:
    return [Backend(name) for name in NAMES if find_spec(name)]
