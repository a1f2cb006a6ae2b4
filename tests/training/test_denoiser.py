import re
import runpy
from functools import partial

import pytest

from tests.libraries import ROOT
from xutils.training import RunFolder


@pytest.fixture(autouse=True)
def one_thread(framework, request):
    """On a busy machine, torch's threads wait on each other far longer than a tiny step takes."""
    if framework.name == "torch":
        import torch

        request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
        torch.set_num_threads(1)


def test_the_example_denoises_and_a_resumed_run_ends_alike(framework, tmp_path):
    main = runpy.run_path(str(ROOT / "examples" / "denoiser.py"))["main"]

    def train(name, samples):
        options = {"framework": framework.name, "samples": samples, "out": tmp_path / name}
        main(["--evaluate-every=320", *[f"--{key}={value}" for key, value in options.items()]])
        run = RunFolder(tmp_path / name / framework.name)
        curve = [(entry["step"], entry["valid/snr"]) for entry in run.history()]
        return curve, (run.path / "log.txt").read_text()

    curve, log = train("whole", 640)
    noisy, denoised = map(float, re.findall(r"(\S+) dB", log))
    assert denoised > noisy + 3
    assert [step for step, _ in curve] == [320, 640]
    assert "Train | 40/40 | " in log

    train("resumed", 320)
    resumed_curve, resumed_log = train("resumed", 640)
    assert "Resuming after 320 samples" in resumed_log
    assert resumed_curve == [pytest.approx(point, rel=1e-6) for point in curve]
    assert resumed_log.splitlines()[-1] == log.splitlines()[-1]
