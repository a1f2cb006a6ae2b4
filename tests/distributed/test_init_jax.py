"""What `init` asks of JAX, which is a mock here: its detection of clusters reaches the network."""

from unittest import mock

import jax
import pytest

from xutils import distributed
from xutils_jax import collectives

TORCHRUN = {"RANK": 5, "LOCAL_RANK": 1, "WORLD_SIZE": 8, "MASTER_ADDR": "::1", "MASTER_PORT": 29500}


@pytest.fixture(autouse=True)
def initialize(monkeypatch):
    monkeypatch.setattr(collectives.cloud_tpu_init, "running_in_cloud_tpu_vm", False)
    monkeypatch.setattr(
        jax.distributed, "initialize", mock.create_autospec(jax.distributed.initialize)
    )
    return jax.distributed.initialize


@pytest.mark.parametrize(
    ("variables", "changed"),
    [
        ({}, {}),
        ({"JAX_COORDINATOR_PORT": 7000}, {"coordinator_address": "[::1]:7000"}),
        ({"JAX_COORDINATOR_ADDRESS": "localhost:1"}, {"coordinator_address": "localhost:1"}),
        ({"JAX_LOCAL_DEVICE_IDS": "0,1"}, {"local_device_ids": None}),
    ],
)
def test_torchruns_variables_give_jax_a_port_and_a_device(launched, initialize, variables, changed):
    launched(**TORCHRUN, **variables)
    distributed.init("jax")
    expected = {"coordinator_address": "[::1]:29501", "num_processes": 8, "process_id": 5}
    expected |= {"local_device_ids": 1, "cluster_detection_method": "deactivate", **changed}
    assert expected.items() <= initialize.call_args.kwargs.items()


@pytest.mark.parametrize("cluster", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "tpu"])
def test_on_a_cluster_jax_detects_the_processes_itself(launched, initialize, monkeypatch, cluster):
    if cluster == "tpu":
        monkeypatch.setattr(collectives.cloud_tpu_init, "running_in_cloud_tpu_vm", True)
    else:
        launched(**{cluster: 4})
    distributed.init("jax", timeout=30)
    initialize.assert_called_once_with(
        initialization_timeout=30, heartbeat_timeout_seconds=30, shutdown_timeout_seconds=30
    )


def test_nothing_is_started_in_a_single_process_or_a_second_time(launched, initialize):
    launched(SLURM_STEP_NUM_TASKS=1)
    distributed.init("jax")
    launched(**TORCHRUN)
    with mock.patch.object(jax.distributed, "is_initialized", return_value=True):
        distributed.init("jax")
    initialize.assert_not_called()
