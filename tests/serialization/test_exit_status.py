"""A program whose last background write fails does not end as a success."""

import multiprocessing
import subprocess
import sys

import pytest

from tests.libraries import environment
from xutils.serialization import Checkpointer

PROGRAM = """
import atexit, contextlib, multiprocessing, sys
if __name__ == "__main__":
    atexit.register(print, "an earlier hook")
import numpy as np
from xutils.serialization import Checkpointer, CheckpointError

def train(*folders):
    for folder in folders:
        checkpoints = Checkpointer(folder, background=True)
        checkpoints.save(1, {"w": np.ones(2**21)})
    return checkpoints

def in_child(method, *folders):
    child = multiprocessing.get_context(method).Process(target=train, args=folders)
    child.start()
    child.join()
    print("child", child.exitcode)

if __name__ == "__main__":
    %s
"""


def ending(folder, code):
    (folder / "taken").touch()
    (folder / "program.py").write_text(PROGRAM % code)
    command, variables = [sys.executable, "program.py"], environment(PYTHONWARNINGS="")
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("end", ["pass", "sys.exit(0)"])
def test_the_status_is_one_and_all_else_ends_as_usual(tmp_path, end):
    code = f"log = open('log', 'w'); log.write('unflushed'); train('taken', 'free'); {end}"
    result = ending(tmp_path, code)
    assert (result.returncode, result.stdout) == (1, "an earlier hook\n")
    assert "a background write failed" in result.stderr and "taken" in result.stderr
    assert Checkpointer(tmp_path / "free").steps() == [1]
    assert (tmp_path / "log").read_text() == "unflushed"


@pytest.mark.parametrize(
    "code", ["train('free')", "with contextlib.suppress(CheckpointError): train('taken').wait()"]
)
def test_a_success_or_a_failure_that_was_handled_ends_with_zero(tmp_path, code):
    result = ending(tmp_path, code)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_child_of_multiprocessing_fails_for_its_own_writes_only(tmp_path, method):
    code = (
        f"in_child({method!r}, 'taken'); train('taken')._background._thread.join(); "
        f"in_child({method!r}, 'free')"
    )
    result = ending(tmp_path, code)
    assert result.stdout.splitlines()[:2] == ["child 1", "child 0"]
    assert result.stderr.count("CheckpointError: a background write failed") == 2
