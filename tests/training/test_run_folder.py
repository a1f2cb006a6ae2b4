import io
import json
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tests.data.saved_forms import every_form
from tests.libraries import environment
from xutils import Evaluator, distributed
from xutils import metrics as M
from xutils.training import LogProgress, RunFolder


def curves(folder):
    """What TensorBoard shows: each tag's (step, value) pairs."""
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    return {
        tag: [
            (event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)
        ]
        for tag in events.PluginTagToContent("scalars")
    }


def test_a_report_goes_to_the_history_and_to_tensorboard(tmp_path):
    evaluator = Evaluator({"recall": M.Recall(2, average=None), "cells": M.ConfusionMatrix(2)})
    evaluator.update(np.array([0, 1, 1]), np.array([0, 0, 1]))
    with RunFolder(tmp_path, tensorboard=True) as run:
        run.record(evaluator.compute(), 7, prefix="valid")
    entry = {"step": 7, "valid/recall": [0.5, 1], "valid/cells": [[1, 1], [0, 1]]}
    assert RunFolder(tmp_path).history() == [entry]
    assert json.loads((tmp_path / "history.jsonl").read_text()) == entry
    assert curves(tmp_path) == {"valid/recall/0": [(7, 0.5)], "valid/recall/1": [(7, 1)]}


def test_arrays_nested_dicts_and_text_are_recorded(tmp_path, backend):
    loss = {"kl": backend(np.array(0.5, ml_dtypes.bfloat16)), "gan": float("inf")}
    with RunFolder(tmp_path, tensorboard=True) as run:
        run.record({"loss": loss, "note": "größer\n", "best": None}, backend(3))
    assert run.history() == [
        {"step": 3, "loss/kl": 0.5, "loss/gan": np.inf, "note": "größer\n", "best": None}
    ]
    assert curves(tmp_path) == {"loss/kl": [(3, 0.5)], "loss/gan": [(3, np.inf)]}


def test_what_cannot_be_recorded_is_named_and_leaves_no_trace(tmp_path):
    run = RunFolder(tmp_path)
    with pytest.raises(TypeError, match="'model' must be a number, array or text, got object"):
        run.record({"loss": 1, "model": object()}, 1)
    with pytest.raises(ValueError, match="'step' for itself"):
        run.record({"step": 2}, 1)
    with pytest.raises(ValueError, match="tensorboard=True"):
        run.writer.flush()
    assert run.history() == []


def test_two_runs_keep_their_own_logs(tmp_path, capsys):
    first, second = RunFolder(tmp_path / "a" / "run"), RunFolder(tmp_path / "b" / "run")
    first.log("naïve")
    list(LogProgress(second.logger, [0], name="Train"))
    assert (first.path / "log.txt").read_text("utf-8") == "naïve\n"
    line = (second.path / "log.txt").read_text()
    assert line.startswith("Train | 1/1 | ")
    assert capsys.readouterr().out == f"naïve\n{line}"


def test_text_that_the_console_cannot_show_is_escaped_there(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    RunFolder(tmp_path).log("β")
    assert console.buffer.getvalue().strip() == rb"\u03b2"
    assert (tmp_path / "log.txt").read_text("utf-8") == "β\n"


def test_a_folder_is_continued_and_rewound_only_on_request(tmp_path):
    for step in (1, 2, 3):
        with RunFolder(tmp_path, tensorboard=True) as run:
            run.record({"loss": step}, step)
    assert curves(tmp_path) == {"loss": [(1, 1), (2, 2), (3, 3)]}
    with RunFolder(tmp_path, tensorboard=True) as run:
        run.rewind(1)
        run.record({"loss": 20}, 2)
    assert run.history() == [{"step": 1, "loss": 1}, {"step": 2, "loss": 20}]
    assert curves(tmp_path) == {"loss": [(1, 1), (2, 20)]}


@every_form
def test_a_history_saved_by_other_tools_reads_the_same_and_can_be_continued(tmp_path, saved):
    text = '{"step": 1, "loss": 0.5}\n{"step": 2, "note": "größer"}\n'
    (tmp_path / "history.jsonl").write_bytes(saved(text))
    run = RunFolder(tmp_path)
    run.record({"loss": 0.25}, 3)
    assert run.history() == [*map(json.loads, text.splitlines()), {"step": 3, "loss": 0.25}]


@pytest.mark.parametrize("torn", [b"{", b'{"step": 2, "loss": 0.12', b"\0" * 9, b"\0" * 90])
def test_a_half_written_line_is_skipped_and_never_glued_to_the_next(tmp_path, torn):
    (tmp_path / "history.jsonl").write_bytes(b'{"step": 1}\n' + torn)
    run = RunFolder(tmp_path)
    with pytest.warns(UserWarning, match="line 2: skipped a half-written entry"):
        assert run.history() == [{"step": 1}]
    run.record({}, 2)
    with pytest.warns(UserWarning, match="line 2"):
        assert run.history() == [{"step": 1}, {"step": 2}]


def test_a_file_of_another_kind_is_an_error(tmp_path):
    (tmp_path / "history.jsonl").write_text('[{"step": 1}]')
    with pytest.raises(ValueError, match="line 1: expected one JSON object on each line"):
        RunFolder(tmp_path).history()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_what_was_recorded_survives_a_kill(tmp_path):
    script = """
import os, signal
from xutils.training import RunFolder
run = RunFolder(".")
run.record({"loss": 0.5}, 1)
run.log("last words")
os.kill(os.getpid(), signal.SIGKILL)
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment())
    assert process.returncode == -signal.SIGKILL
    assert RunFolder(tmp_path).history() == [{"step": 1, "loss": 0.5}]
    assert (tmp_path / "log.txt").read_text() == "last words\n"


def test_only_the_main_process_writes(tmp_path, monkeypatch, capsys):
    RunFolder(tmp_path).record({"loss": 1}, 5)
    monkeypatch.setattr(distributed, "is_main", lambda: False)
    for path in (tmp_path, tmp_path / "new"):
        with RunFolder(path, tensorboard=True, clear=True) as run:
            run.log("hello")
            run.record({"loss": 2}, 6)
            run.rewind(0)
            run.writer.add_scalar("loss", 3, 7)
    assert [path.name for path in tmp_path.iterdir()] == ["history.jsonl"]
    assert RunFolder(tmp_path).history() == [{"step": 5, "loss": 1}]
    assert capsys.readouterr().out == ""


def test_clearing_empties_the_folder_but_never_the_working_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    RunFolder("run").record({}, 1)
    with pytest.raises(ValueError, match="holds the working folder"):
        RunFolder(".", clear=True)
    assert RunFolder("run").history() == [{"step": 1}]
    assert RunFolder("run", clear=True).history() == []


def test_zeros_in_place_of_the_first_entry_lose_no_other(tmp_path):
    (tmp_path / "history.jsonl").write_bytes(bytes(25))
    run = RunFolder(tmp_path)
    run.record({"loss": 0.5}, 2)
    with pytest.warns(UserWarning, match="line 1: skipped"):
        assert run.history() == [{"step": 2, "loss": 0.5}]


def test_no_value_takes_the_place_of_another(tmp_path):
    values = {"a b": 1, "a_b": 2, "/a b": 3, "größe (%)": 4}
    with RunFolder(tmp_path, tensorboard=True) as run:
        for clash in ({"a/b": 1, "a": {"b": 2}}, {1: 1, "1": 2}, {"a": [1], "a/0": 2}):
            with pytest.raises(ValueError, match="two values are named"):
                run.record(clash, 0)
        run.writer.close()
        run.record(values, 1)
    assert run.history() == [{"step": 1, **values}]
    assert curves(tmp_path) == {name: [(1, value)] for name, value in values.items()}


def record_steps(run, steps, value):
    for step in steps:
        run.record({"loss": value}, step, prefix="train")
        if step % 2:
            run.record({"loss": value}, step, prefix="valid")


@pytest.mark.parametrize("in_a_new_run", [True, False])
def test_a_resume_without_a_rewind_gives_the_history_of_a_run_that_never_stopped(
    tmp_path, in_a_new_run
):
    options = {"tensorboard": True, "csv": True}
    with RunFolder(tmp_path / "whole", **options) as whole:
        record_steps(whole, [1], 10)
        record_steps(whole, [2, 3], 20)
    with RunFolder(tmp_path / "run", **options) as run:
        record_steps(run, [1, 2, 3, 4, 5], 10)
    with RunFolder(run.path, **options) if in_a_new_run else run as run:
        record_steps(run, [2, 3], 20)
    assert run.history() == whole.history()
    shown = [{name: dict(each) for name, each in curves(r.path).items()} for r in (run, whole)]
    assert shown[0] == shown[1]
    assert (run.path / "history.csv").read_text() == (whole.path / "history.csv").read_text()
    lines = (run.path / "history.replaced.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == [
        *({"step": step, "train/loss": 10} for step in (2, 3, 4, 5)),
        *({"step": step, "valid/loss": 10} for step in (3, 5)),
    ]


@pytest.mark.parametrize("again, steps", [([0, 4], range(5)), ([0, 2], range(3)), ([1], range(4))])
def test_one_value_at_an_earlier_step_leaves_the_curve(tmp_path, again, steps):
    for recorded in (range(4), again):
        run = RunFolder(tmp_path)
        for step in recorded:
            run.record({"loss": step}, step)
    assert sorted(entry["step"] for entry in run.history()) == list(steps)


def test_a_repeated_name_leaves_the_other_names_of_its_entry(tmp_path):
    RunFolder(tmp_path).record({"loss": 1, "acc": 2}, 1)
    RunFolder(tmp_path).record({"acc": 3}, 1)
    assert RunFolder(tmp_path).history() == [{"step": 1, "loss": 1}, {"step": 1, "acc": 3}]


def test_what_repeats_nothing_of_an_earlier_run_replaces_nothing(tmp_path):
    entries = [(3, "loss"), (1, "test"), (2, "loss")]
    for step, name in entries:
        RunFolder(tmp_path).record({name: 0}, step)
    run = RunFolder(tmp_path)
    for _ in range(2):
        run.record({"loss": 0}, 4)
    assert run.history() == [{"step": s, name: 0} for s, name in entries + [(4, "loss")] * 2]
