"""Texts of 50,000 words, whose table of all pairs would take 312 MB even in single bits."""

import json
import subprocess
import sys

import pytest

from tests.libraries import environment

PROGRAM = """
import json, sys
import numpy as np
import xutils as xu

def peak():
    status = open("/proc/self/status").read()  # getrusage would start from the parent's peak
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000

said = [f"w{word}" for word in np.random.default_rng(0).integers(5000, size=50_000)]
heard = ["x" if place % 100 == 50 else word for place, word in enumerate(said)]
evaluator = xu.Evaluator({"": xu.metrics.create(sys.argv[1])})
evaluator.update(["a"], ["b"], mask=[False])
before = peak()
evaluator.update([" ".join(heard[:-2]) + sys.argv[2] + " ".join(heard[-2:])], [" ".join(said)])
print(json.dumps([evaluator.compute()[sys.argv[3]], peak() - before]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("metric", "gap", "key", "expected"),
    [
        ("wer", " ", "", 0.01),
        ("cer(details=true)", " ", "/substitutions", 500),
        ("ter", " ", "", 1.0),
        ("rouge", "\n", "/rougeLsum", 0.99),
    ],
)
def test_memory_is_not_quadratic(metric, gap, key, expected):
    command = [sys.executable, "-c", PROGRAM, metric, gap, key]
    output = subprocess.run(command, env=environment(), capture_output=True, check=True).stdout
    found, megabytes = json.loads(output)
    assert found == pytest.approx(expected)
    assert megabytes < 150
