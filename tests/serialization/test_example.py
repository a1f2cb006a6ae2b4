import sys

import pytest

from tests.libraries import ROOT
from tests.serialization.helpers import run
from xutils.serialization import load


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(tmp_path, framework):
    options = ["--backend", framework.backend, "--folder", tmp_path]
    output = run([sys.executable, ROOT / "examples" / "resume.py", *options]).stdout
    assert "killed run starts at step 10" in output
    killed, steady = sorted(tmp_path.glob("*/*/final.safetensors"))
    assert killed.read_bytes() == steady.read_bytes()
    losses = load(killed, like="numpy")["losses"]
    assert len(losses) == 24 and sum(losses[-8:]) < sum(losses[:8])
