"""After Ctrl-C at any moment, each batch counts for all metrics or for none."""

import signal
import sys
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

import xutils as xu
from xutils import metrics as M
from xutils.evaluation import _buffering

ROWS = 64
LABELS = np.arange(ROWS) % 10
METRICS = {
    "table": M.Bootstrap(M.ConfusionMatrix(10), 2),
    "sum": M.Sum().on(values="ones"),
    "each": M.PerSample(M.Mean().on(values="ones")),
}
ON_HOST = {"host": M.PerSample(M.mean_of_each(lambda value: value).on(values="ones"))}


def check_counts(evaluator, returned):
    """The interrupted batch may or may not count, but all earlier ones do. Gives their number."""
    state = evaluator.state_dict()
    fields, rows = state["fields"], int(state["samples"])
    counts = [
        x.sum() for name, x in fields["table"].items() if name in ("matrix", "bootstrap_rows")
    ]
    counts += [
        fields["sum"]["sum"],
        *[len(own["samples"]["value"]) for n, own in fields.items() if n in ("each", "host")],
    ]
    assert len(counts) == len(fields) + 1 and set(map(int, counts)) == {rows}
    assert rows in (ROWS * returned, ROWS * (returned + 1))
    return rows // ROWS


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no such timer")
@pytest.mark.timeout(method="thread")  # the other method needs the same timer
def test_a_timer_interrupts(backend):
    batch = {"pred": backend(LABELS), "target": backend(LABELS), "ones": backend(np.ones(ROWS))}
    evaluator, returned = xu.Evaluator(METRICS), 1
    evaluator.update(**batch)  # JAX does not promise to survive an interrupt of its imports
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 5e-3, 30):
            with suppress(KeyboardInterrupt):
                # It repeats, since Python drops an interrupt that comes during a finalizer.
                try:
                    signal.setitimer(signal.ITIMER_REAL, delay, 1)
                    while True:
                        evaluator.update(**batch)
                        returned += 1
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            returned = check_counts(evaluator, returned)
    finally:
        signal.signal(signal.SIGALRM, earlier)


@pytest.mark.parametrize("more", [{}, ON_HOST], ids=["arrays", "with a host metric"])
def test_every_line_of_the_evaluator_is_interrupted(monkeypatch, more):
    monkeypatch.setattr(_buffering, "MAX_BATCHES", 2)
    metrics = {**METRICS, **more, "table": M.Bootstrap(M.ConfusionMatrix(2), 2)}
    batch = {"pred": LABELS % 2, "target": LABELS % 2, "ones": np.ones(ROWS)}
    for stop in count():
        evaluator, returned, lines = xu.Evaluator(metrics), 0, count()

        def trace(frame, event, argument, stop=stop, lines=lines):
            if event == "line" and next(lines) == stop:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_filename.endswith(("_updater.py", "_log.py")) else None

        earlier = sys.gettrace()
        try:
            sys.settrace(trace)
            for _ in range(4):
                evaluator.update(**batch)
                returned += 1
            evaluator.state_dict()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(earlier)
        returned = check_counts(evaluator, returned)
        evaluator.update(**batch)
        assert check_counts(evaluator, returned + 1) == returned + 1
    assert stop > 100
