"""The quickstart prints what scikit-learn prints."""

import re
import subprocess
import sys

import pytest

from tests.libraries import ROOT, environment, params


@pytest.mark.parametrize("framework", params("torch-inductor", "jax"), indirect=True)
def test_the_quickstart_agrees_with_scikit_learn(framework):
    command = [sys.executable, ROOT / "examples/quickstart.py"]
    printed = subprocess.run(
        command, env=environment(), capture_output=True, text=True, check=True
    ).stdout
    assert {"torch": "torch", "jax": "flax"}[framework.backend] in printed
    rows = re.findall(r"^\S+ +([\d.]+) +([\d.]+)$", printed, re.MULTILINE)
    assert len(rows) >= 4
    assert all(ours == theirs and float(ours) > 0.9 for ours, theirs in rows)
