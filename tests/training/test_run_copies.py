"""What a run folder passes its entries on to: the CSV, and a function."""

import csv
import functools
import math
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.data.saved_forms import every_form
from xutils import distributed
from xutils.training import RunFolder, _csv_copy


def table(folder):
    """What is quoted comes back as text, and all else as a number."""
    with (folder / "history.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_columns_may_come_late_and_in_any_order(tmp_path, backend):
    run = RunFolder(tmp_path, csv=True)
    run.record({"loss": 0.1 + 0.2}, 1)
    run.record({"f1": backend([0.5, 1.0]), "cells": np.eye(2), "best": None}, 1, prefix="valid")
    run.record({"valid": {"f1": [0.25, -math.inf]}, "loss": -1e-300}, 2)
    assert table(tmp_path) == [
        ["step", "loss", "valid/f1/0", "valid/f1/1"],
        [1, 0.1 + 0.2, "", ""],
        [1, "", 0.5, 1],
        [2, -1e-300, 0.25, -math.inf],
    ]


def test_known_columns_are_appended_without_reading_the_history(tmp_path, monkeypatch):
    run = RunFolder(tmp_path, csv=True)
    run.record({"loss": 1, "rate": 2}, 1)
    monkeypatch.delattr(_csv_copy, "read_history")
    for step in (2, 3):
        run.record({"rate": 3}, step)
    assert table(tmp_path)[1:] == [[1, 1, 2], [2, "", 3], [3, "", 3]]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        *[(text, text) for text in ("007", 'a,"b";c', "one\ntwo\rthree\n", "größer 猫", "a=b")],
        *[(text, f"'{text}") for text in ("=1+1", "-2", "+x", "@A1", " =1", "\tx")],
        ("\udc80", r"\udc80"),
    ],
)
def test_text_stays_text(tmp_path, text, shown):
    run = RunFolder(tmp_path, csv=True)
    for step in (1, 2):  # written anew, and appended
        run.record({text: text}, step)
    assert table(tmp_path) == [["step", shown], [1, shown], [2, shown]]
    assert run.history()[1] == {"step": 2, text: text}


def test_a_resumed_run_has_each_step_once(tmp_path):
    for step, name in enumerate(("loss", "loss", "lost")):
        RunFolder(tmp_path, csv=step == 1).record({name: 10 + step}, step)
    run = RunFolder(tmp_path, csv=True)
    assert table(tmp_path) == [["step", "loss", "lost"], [0, 10, ""], [1, 11, ""], [2, "", 12]]
    run.rewind(0)
    assert table(tmp_path) == [["step", "loss"], [0, 10]]
    run.record({"loss": 21}, 1)
    assert table(tmp_path) == [["step", "loss"], [0, 10], [1, 21]]
    assert table(RunFolder(tmp_path, csv=True, clear=True).path) == [["step"]]


@every_form
def test_a_history_saved_by_other_tools_gives_the_same_table(tmp_path, saved):
    (tmp_path / "history.jsonl").write_bytes(saved('{"step": 1, "note": "größer"}\n'))
    RunFolder(tmp_path, csv=True).record({"note": "β"}, 2)
    assert table(tmp_path) == [["step", "note"], [1, "größer"], [2, "β"]]


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-3]),
        lambda path: path.write_text("b;a;step\n2;1;1\n"),
    ],
    ids=["removed", "torn", "saved by a spreadsheet"],
)
def test_a_changed_table_is_written_anew(tmp_path, spoil):
    run = RunFolder(tmp_path, csv=True)
    run.record({"a": 1, "b": 2}, 1)
    spoil(tmp_path / "history.csv")
    run.record({"a": 3}, 2)
    assert table(tmp_path) == [["step", "a", "b"], [1, 1, 2], [2, 3, ""]]


def test_the_csv_takes_no_name(tmp_path):
    with pytest.raises(TypeError, match=r"the file is history\.csv"):
        RunFolder(tmp_path, csv="mine.csv")


@pytest.mark.parametrize("other_has_csv", [False, True])
def test_two_programs_may_take_turns(tmp_path, other_has_csv):
    trainer, scorer = RunFolder(tmp_path, csv=True), RunFolder(tmp_path, csv=other_has_csv)
    trainer.record({"loss": 1}, 1)
    scorer.record({"acc": 2}, 1)
    trainer.record({"loss": 3}, 2)
    assert table(tmp_path) == [["step", "loss", "acc"], [1, 1, ""], [1, "", 2], [2, 3, ""]]


@pytest.mark.parametrize("name", ["loss", "new"])
def test_a_locked_table_is_a_warning_and_catches_up(tmp_path, monkeypatch, name):
    def locked(*_):
        raise PermissionError("in use")

    run = RunFolder(tmp_path, csv=True)
    run.record({"loss": 1}, 1)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="is behind.*in use"):
        for writer in ("append_line", "atomic_write"):
            patch.setattr(_csv_copy, writer, locked)
        run.record({name: 2}, 2)
    run.record({"loss": 3}, 3)
    assert [row[0] for row in table(tmp_path)] == ["step", 1, 2, 3]


def test_a_function_gets_plain_values_once_they_are_on_the_disk(tmp_path, backend):
    calls = []

    def log(data, step=None, commit=None):  # as wandb's
        calls.append((data, step, len(run.history())))

    run = RunFolder(tmp_path, on_record=log)
    values = {"f1": backend([0.5, 1.0]), "cells": np.eye(2), "note": "=a", "best": None}
    run.record(values, backend(7), prefix="valid")
    assert calls == [({"valid/f1/0": 0.5, "valid/f1/1": 1, "valid/note": "=a"}, 7, 1)]
    assert [type(x) for x in (*calls[0][0].values(), calls[0][1])] == [float, float, str, int]
    assert [path.name for path in tmp_path.iterdir()] == ["history.jsonl"]


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_function_that_fails_loses_nothing(tmp_path, action):
    sent = []

    def send(values, *, step):
        if step == 1:
            values.clear()
            raise ConnectionError("down")
        sent.append(values)

    run = RunFolder(tmp_path, csv=True, on_record=send)
    expect = pytest.raises if action == "error" else pytest.warns
    message = r"on_record failed at step 1.*ConnectionError\('down'\)"
    with warnings.catch_warnings(action=action), expect(UserWarning, match=message):
        run.record({"loss": 5}, 1)
    run.record({"loss": 6}, 2)
    assert run.history() == [{"step": 1, "loss": 5}, {"step": 2, "loss": 6}]
    assert table(tmp_path) == [["step", "loss"], [1, 5], [2, 6]]
    assert sent == [{"loss": 6}]


@pytest.mark.parametrize("function", [lambda values: None, lambda values, at: None, [print], "log"])
def test_what_cannot_take_an_entry_is_refused_before_anything_is_cleared(tmp_path, function):
    RunFolder(tmp_path).record({}, 1)
    with pytest.raises(TypeError, match=r"takes \(values, step=step\)"):
        RunFolder(tmp_path, on_record=function, clear=True)
    assert RunFolder(tmp_path).history() == [{"step": 1}]


def test_a_stand_in_for_a_method_is_taken_as_wandbs_is_before_init(tmp_path):
    @functools.wraps(lambda self, data, step=None: None)
    def log(*arguments, **options):
        raise RuntimeError("call init first")

    run = RunFolder(tmp_path, on_record=log)
    with pytest.warns(UserWarning, match="call init first"):
        run.record({}, 1)


def test_other_processes_write_and_call_nothing(tmp_path, monkeypatch):
    calls = []
    RunFolder(tmp_path).record({"loss": 1}, 5)
    monkeypatch.setattr(distributed, "is_main", lambda: False)
    run = RunFolder(tmp_path, csv=True, on_record=lambda values, step: calls.append(step))
    run.record({"loss": 2}, 6)
    run.rewind(0)
    assert ([path.name for path in tmp_path.iterdir()], calls) == (["history.jsonl"], [])
