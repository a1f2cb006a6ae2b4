import logging

import pytest

from xutils.training import LogProgress

LOGGER = logging.getLogger("test")


@pytest.fixture(autouse=True)
def log_everything(caplog):
    caplog.set_level(logging.DEBUG, "test")


def counts(caplog):
    return [message.split(" | ")[1] for message in caplog.messages]


def test_a_line_shows_its_own_items_values_and_the_rate_of_finished_items(caplog, clock):
    progress = LogProgress(LOGGER, range(4), updates=2, name="Train", level=logging.DEBUG)
    for item in progress:
        clock.now += 0.25
        progress.update(loss=f"{item}%")
    assert caplog.messages == [
        "Train | 2/4 | 4.0 it/sec | Loss 1%",
        "Train | 4/4 | 4.0 it/sec | Loss 3%",
    ]
    assert {record.levelno for record in caplog.records} == {logging.DEBUG}


@pytest.mark.parametrize(("seconds", "speed"), [(12.5, "12.5 sec/it"), (2e4, "oo sec/it")])
def test_slow_loops_show_seconds_per_item(caplog, clock, seconds, speed):
    for _ in LogProgress(LOGGER, [0]):
        clock.now += seconds
    assert caplog.messages == [f"LogProgress | 1/1 | {speed}"]


@pytest.mark.parametrize(
    ("items", "options", "expected"),
    [
        (range(100), {}, ["20/100", "40/100", "60/100", "80/100", "100/100"]),
        (range(10), {"updates": 3}, ["4/10", "7/10", "10/10"]),
        (range(2), {}, ["1/2", "2/2"]),
        (range(9), {"updates": 0}, []),
        ([], {}, []),
        (iter([]), {}, []),
        (iter(range(6)), {}, ["1/?", "2/?", "4/?", "6/?"]),
        (iter(range(6)), {"total": 6, "updates": 2}, ["3/6", "6/6"]),
    ],
)
def test_lines_are_spread_evenly_and_end_with_the_last_item(caplog, items, options, expected):
    seen = list(LogProgress(LOGGER, items, **options))
    assert seen == list(range(len(seen)))
    assert counts(caplog) == expected


def test_next_works_and_each_iter_starts_again():
    progress = LogProgress(LOGGER, "abc")
    items = iter(progress)
    assert (next(progress), next(items), list(items)) == ("a", "b", ["c"])
    assert list(progress) == ["a", "b", "c"]
