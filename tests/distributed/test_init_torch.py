"""What `init` asks of torch."""

from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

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
