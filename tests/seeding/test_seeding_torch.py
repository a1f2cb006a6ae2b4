import os
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.serialization.helpers import python, run
from xutils import metrics as M
from xutils.backend import Backend
from xutils.seeding import fixed_seed_worker, generator, seed_worker, set_seed


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        set_seed(0, deterministic=True, backends=["torch"])
        yield
    torch.use_deterministic_algorithms(False)


def test_set_seed_imports_torch_and_seeds_it():
    code = """
        import sys
        from xutils.seeding import set_seed
        set_seed(5)
        assert "jax" not in sys.modules
        torch = sys.modules["torch"]
        assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(5))
        assert not torch.are_deterministic_algorithms_enabled()
    """
    run(python(code))


def test_deterministic_sets_the_switches_and_only_warns(deterministic):
    assert torch.backends.cudnn.deterministic and not torch.backends.cudnn.benchmark
    assert "CUBLAS_WORKSPACE_CONFIG" in os.environ
    with pytest.warns(UserWarning, match="does not have a deterministic implementation"):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))


def test_our_primitives_have_deterministic_forms(deterministic, request):
    # An operation with no deterministic algorithm warns, which is an error here.
    ops, device = Backend("torch").ops, request.config.getoption("device")
    values = torch.tensor([1.0, 2.0, 4.0], device=device)
    index = torch.tensor([1, 0, 1], device=device)
    assert ops.segment_sum(values, index, 2).tolist() == [2, 5]
    assert ops.segment_max(values, index, 2).tolist() == [2, 4]
    assert ops.segment_count(index, 2).tolist() == [1, 2]
    assert ops.put_rows(values, index[:2], values[1:]).tolist() == [4, 2, 4]
    assert ops.label_rank(values[None], index[:1]).tolist() == [1]
    image = torch.rand(2, 3, 16, 16, device=device, requires_grad=True)
    similarity = M.ssim(image, image.detach(), data_range=1.0)
    similarity.sum().backward()
    assert similarity.tolist() == pytest.approx([1, 1]) and image.grad.isfinite().all()


def test_a_stream_is_a_mersenne_twister_filled_from_all_the_entropy():
    entropy = np.random.SeedSequence(2**100)
    twister = np.random.MT19937()
    words = {"key": entropy.generate_state(624), "pos": 624}
    twister.state = {"bit_generator": "MT19937", "state": words}
    draws = torch.rand(1000, generator=Backend("torch").random.generator(entropy, None))
    assert (draws.numpy() * 2**24 == twister.random_raw(1000) % 2**24).all()
    assert torch.randperm(6, generator=generator(0, "a", like="torch")).tolist() == [
        1,
        0,
        3,
        4,
        2,
        5,
    ]


class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return np.random.rand(), torch.initial_seed()


def two_epochs(worker_init_fn, seed):
    set_seed(seed, backends=["torch"])
    with warnings.catch_warnings():
        # The workers touch nothing of JAX's, and may outnumber the cores.
        warnings.filterwarnings("ignore", ".*(fork|worker processes in total)")
        loader = DataLoader(Draws(), batch_size=None, num_workers=2, worker_init_fn=worker_init_fn)
        return [*loader, *loader]


def test_each_worker_and_epoch_has_a_reproducible_stream():
    items = two_epochs(seed_worker, 0)
    assert len({draw for draw, _ in items}) == 4
    assert items == two_epochs(seed_worker, 0) != two_epochs(seed_worker, 1)
    for worker, (draw, seed) in zip([0, 1, 0, 1], items, strict=True):
        words = np.random.SeedSequence([worker, seed - worker]).generate_state(4)
        assert draw == np.random.RandomState(words).rand()


def test_fixed_workers_repeat_every_epoch():
    draws = [draw for draw, _ in two_epochs(fixed_seed_worker, 0)]
    assert draws[:2] == draws[2:] and draws[0] != draws[1]
