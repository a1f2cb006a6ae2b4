import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

from tests.distributed import loopback
from tests.libraries import environment, to_numpy
from xutils import compat as utils
from xutils.training import RunFolder

TWO_PROCESSES = """
import sys
import numpy as np
from xutils import compat as utils, distributed, training
from xutils.backend import backend_for

if sys.argv[1] == "torch":  # by way of a file, as torch's own store listens on every interface
    import torch.distributed as dist
    store = dist.FileStore("store", 2)
    dist.init_process_group("gloo", store=store, rank=distributed.rank(), world_size=2)
distributed.init(sys.argv[1], timeout=120)
rank, ops = distributed.rank(), backend_for(sys.argv[1]).ops

large = ops.asarray(np.full((2, 3), 40000 + 20000 * rank, np.float16))
mean = utils.reduce_tensor(large, 2)
assert mean.dtype == large.dtype and (ops.to_numpy(mean) == np.float16(50000)).all()
assert utils.reduce_tensor(ops.asarray(np.uint8(200 + rank)), 1) == 401
for own in (np.array(rank == 1), np.full((2, 1), rank, np.int32)):
    each = [ops.to_numpy(array) for array in utils.gather_tensor(ops.asarray(own), 2)]
    assert {(array.shape, array.dtype) for array in each} == {(own.shape, own.dtype)}
    assert [array.max() for array in each] == [0, 1]

metric = utils.LossMetric(is_distributed=True)
metric.update(None, None, {"loss": [{"ce": 1}, {"ce": 0, "kl": 0.1}][rank]}, [3, 1][rank])
if rank == 1:
    assert metric.compute() == {"ce": 0.75, "kl": 0.1}

run = training.RunFolder("run")
run.record({"rank": rank}, 1)
distributed.barrier()
if sys.argv[1] == "torch":
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float16, np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_a_single_process_needs_no_set_up(backend, dtype, shape):
    values = np.full(shape, 1 + 2j if dtype is np.complex64 else 1, dtype)
    tensor = backend(values)
    np.testing.assert_array_equal(to_numpy(utils.reduce_tensor(tensor, 2)), values / 2)
    (gathered,) = utils.gather_tensor(tensor, 1)
    for array in (tensor, gathered):
        np.testing.assert_array_equal(to_numpy(array), values, strict=True)


def test_gathering_from_the_wrong_number_of_processes_is_an_error():
    with pytest.raises(ValueError, match="n is 2, but there are 1"):
        utils.gather_tensor(np.ones(1), 2)


def test_two_processes(framework, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    launch = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    launch |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    launch["GLOO_SOCKET_IFNAME"] = loopback.INTERFACE
    command = [sys.executable, "-c", TWO_PROCESSES, framework.name]
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            variables = environment(RANK=rank, **launch)
            processes.append(
                stack.enter_context(subprocess.Popen(command, cwd=tmp_path, env=variables))
            )
            stack.callback(processes[-1].kill)
        assert [process.wait(180) for process in processes] == [0, 0]
    assert RunFolder(tmp_path / "run").history() == [{"step": 1, "rank": 0}]
