"""The quickstart prints what scikit-learn prints, and the comparison its table."""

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


@pytest.mark.slow
def test_the_example_compares_two_classifiers():
    command = [sys.executable, ROOT / "examples/compare.py"]
    printed = subprocess.check_output(command, env=environment(), text=True)
    rows = re.findall(
        r"^\w+ +(\S+) +(\S+) +(\S+) +\[(\S+), (\S+)\] +<?[\d.]+ +[\d.]+$", printed, re.MULTILINE
    )
    assert len(rows) == 3
    for a, b, difference, low, high in (map(float, row) for row in rows):
        assert min(a, b) > 0.9
        assert low < difference == pytest.approx(b - a, abs=2e-4)
        assert difference < high
