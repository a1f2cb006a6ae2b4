import random

import numpy as np
import pytest

from tests.libraries import to_numpy
from tests.serialization.helpers import python, run
from xutils.seeding import fixed_seed_worker, generator, get_state, set_seed, set_state
from xutils.serialization import load, save


def uniform(backend, source, count):
    if backend.backend == "torch":
        import torch

        return to_numpy(torch.rand(count, generator=source, device=source.device))
    if backend.backend == "jax":
        import jax

        return to_numpy(jax.random.uniform(source, count))
    return source.random(count)


def global_draws(backend):
    draws = [random.gauss(), np.random.normal()]
    if backend.backend == "torch":
        import torch

        draws.append(torch.randn((), device=backend.device).item())
    return draws


def test_set_seed_seeds_python_and_numpy_as_their_own_calls_do():
    set_seed(np.int64(3), backends=[])
    assert random.random() == random.Random(3).random()
    assert np.random.rand() == np.random.RandomState(3).rand()


def test_the_state_goes_through_a_file(tmp_path, backend):
    set_seed(1, backends=backend.backend)
    global_draws(backend)  # leaves a spare Gaussian behind
    save(tmp_path / "state", get_state())
    expected = global_draws(backend)
    for like in (None, backend.backend):
        set_state(load(tmp_path / "state", like=like))
        assert global_draws(backend) == expected


def test_streams_repeat_and_are_independent(backend):
    labels = [(0,), (1,), (0, "a"), (0, "b"), (0, "a", "b"), (0, "ab"), (0, "b", "a"), (0, 0)]
    labels += [(0, "0"), (0, 0, 0), (2**32,), (0, "")]
    draws = [uniform(backend, generator(*label, like=backend(0.0)), 4000) for label in labels]
    assert np.abs(np.corrcoef(draws) - np.eye(len(labels))).max() < 4 / 4000**0.5
    again = generator(np.int32(0), "a", like=backend(0.0))
    assert (uniform(backend, again, 4000) == draws[2]).all()


def test_streams_are_the_same_in_every_run_and_release():
    code = """
        import sys
        from xutils.seeding import generator, set_seed
        set_seed(0, deterministic=True, backends=["numpy"])
        assert not {"torch", "jax"} & set(sys.modules)
        print(generator(0, "shuffle", 3, like="numpy").permutation(5))
    """
    for hash_seed in "12":
        assert run(python(code), PYTHONHASHSEED=hash_seed).stdout == "[2 0 1 3 4]\n"


def test_fixed_workers():
    def first_draw(worker):
        fixed_seed_worker(worker)
        return np.random.rand()

    draws = [first_draw(worker) for worker in range(70)]
    assert draws[:15] == [np.random.RandomState(2 ** (17 + i)).rand() for i in range(15)]
    assert len(set(draws)) == 70
    assert first_draw(69) == draws[69]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: set_seed(None), "seed must"),
        (lambda: set_seed(2**32), "seed must"),
        (lambda: set_seed(0, backends=["pytorch"]), "unknown backend"),
        (lambda: generator(0.5, like="numpy"), "seed must"),
        (lambda: generator(0, object(), like="numpy"), "strings or integers"),
        (lambda: generator(0, like=[1.0]), "like must"),
        (lambda: set_state({"numpy": None}), "get_state"),
    ],
)
def test_mistakes(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
