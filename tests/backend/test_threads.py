"""The thread pool that runs NumPy's blocks."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from tests.libraries import environment
from xutils import metrics as M
from xutils_numpy import threads


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)


def test_calls_overlap_and_come_back_in_order(two_threads):
    both = threading.Barrier(2, timeout=60)
    assert threads.map_in_threads(lambda item: (both.wait(), item)[1], range(4)) == [0, 1, 2, 3]


def test_the_callers_error_state_holds_and_errors_come_through(two_threads):
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        threads.map_in_threads(np.reciprocal, [1.0, 0.0])


def test_a_launchers_limit_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (
        threads.map_in_threads(lambda _: threading.get_ident(), "ab") == [threading.get_ident()] * 2
    )


def test_it_works_while_the_interpreter_exits():
    program = (
        "import atexit; from xutils_numpy import threads; threads.thread_count = lambda: 2; "
        "atexit.register(lambda: print(threads.map_in_threads(abs, [-1, -2])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert printed == "[1, 2]\n"


def test_average_precision_in_several_blocks(two_threads):
    rng = np.random.default_rng(0)
    scores, truth = rng.random((30_000, 40), np.float32), rng.random((30_000, 40)) < 0.01
    found = M.average_precision(scores, truth, num_classes=40, average=None)
    np.testing.assert_allclose(found, average_precision_score(truth, scores, average=None))
