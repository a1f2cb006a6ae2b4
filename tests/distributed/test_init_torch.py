"""How a torch process group starts and ends."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

from tests.distributed import loopback
from tests.libraries import environment
from xutils import distributed

TORCHRUN = {"RANK": 5, "LOCAL_RANK": 1, "WORLD_SIZE": 8, "MASTER_ADDR": "::1", "MASTER_PORT": 29500}


def test_with_cuda_it_picks_the_device_and_asks_for_nccl(launched):
    launched(**TORCHRUN)
    with (
        mock.patch.multiple(torch.cuda, is_available=lambda: True, device_count=lambda: 2),
        mock.patch.object(torch.cuda, "set_device") as set_device,
        mock.patch.object(dist, "is_nccl_available", return_value=True),
        mock.patch.object(dist, "init_process_group") as start,
    ):
        distributed.init("torch")
    set_device.assert_called_once_with(1)
    start.assert_called_once_with("cpu:gloo,cuda:nccl", timeout=timedelta(minutes=10))


def test_a_group_that_the_user_started_counts_and_not_the_variables(launched):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    launched(**TORCHRUN)
    dist.init_process_group("fake", store=FakeStore(), rank=2, world_size=3)
    try:
        with mock.patch.object(dist, "init_process_group") as start:
            distributed.init("torch")
        assert (distributed.rank(), distributed.world_size(), start.called) == (2, 3, False)
    finally:
        dist.destroy_process_group()


END_AFTER_A_COLLECTIVE = """
import numpy as np
import torch.distributed as dist
from xutils_torch.collectives import COLLECTIVES

for _ in range(300):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    COLLECTIVES.gather(np.ones(3, np.uint8), None)
    dist.destroy_process_group()
"""


def test_a_group_can_end_straight_after_a_collective():
    """The processes compete for the cores, which makes gloo's threads lag."""

    def exit_status(_):
        command = [sys.executable, "-c", END_AFTER_A_COLLECTIVE]
        variables = environment(GLOO_SOCKET_IFNAME=loopback.INTERFACE)
        return subprocess.call(command, env=variables, timeout=120)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(exit_status, range(3))) == [0, 0, 0]
