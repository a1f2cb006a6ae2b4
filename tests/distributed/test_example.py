"""The example, started by the real torchrun."""

import re
import subprocess
import sys

import numpy as np
import pytest

from tests.distributed import jobs, loopback
from tests.libraries import ROOT, environment, params

EXAMPLE = str(ROOT / "examples" / "data_parallel.py")


def epochs_of(command, env):
    with subprocess.Popen(command, env=env, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output, _ = process.communicate(timeout=jobs.LIMIT)
        finally:
            process.terminate()  # on which torchrun ends its workers
    assert process.returncode == 0
    lines = re.findall(r"epoch (\d): acc=(.*) auroc=(.*) loss=([\d.]*)", output)
    return np.array(lines, float)


# torchrun is part of torch, so starting JAX with it takes both.
@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize("backend", params("torch", "jax"))
def test_two_processes_train_as_one_does_and_hand_over_to_it(backend, tmp_path):
    def arguments(folder, epochs):
        return [EXAMPLE, f"--backend={backend}", f"--folder={folder}", f"--epochs={epochs}"]

    port, plain = loopback.free_port(), environment(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    torchrun = [
        *(*jobs.CONFINED, "torch.distributed.run", "--nproc-per-node=2"),
        *(f"--master-addr={loopback.HOST}", f"--master-port={port}", "-m", loopback.__name__),
    ]
    first = epochs_of([*torchrun, *arguments(tmp_path, 1)], jobs.job_environment(backend, port))
    second = epochs_of([sys.executable, *arguments(tmp_path, 2)], plain)
    alone = epochs_of([sys.executable, *arguments(tmp_path / "alone", 2)], plain)

    assert alone[:, 0].tolist() == [1, 2]
    assert alone[-1, 1] > 0.6  # guessing gives 0.2
    np.testing.assert_allclose(np.concatenate([first, second]), alone, atol=5e-6)
