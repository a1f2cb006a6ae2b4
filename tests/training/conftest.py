import types

import pytest

from xutils.training import _timing


@pytest.fixture
def clock(monkeypatch):
    """A clock for the timers that moves only when a test adds to `clock.now`."""
    clock = types.SimpleNamespace(now=100.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(_timing, "time", clock)
    return clock
