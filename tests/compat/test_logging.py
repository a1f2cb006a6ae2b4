import io
import logging
import sys
from pathlib import Path

import pytest

from tests.training.test_run_folder import curves
from xutils import compat as utils


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Home and working folders deep inside a temporary one, and no log folder afterwards."""
    for name in ("_users/_home", "_projects/_work"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "_users/_home"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "_users/_home"))
    monkeypatch.chdir(tmp_path / "_projects/_work")
    yield
    utils.set_log_path(None)


def file_in(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    (file := Path(folder, "weights")).touch()
    return file


@pytest.mark.parametrize(
    ("name", "stdin", "remove", "kept", "asked"),
    [
        ("_temp", io.StringIO(), True, False, False),
        ("_temp/", Terminal(), False, True, False),
        ("run", Terminal("y\n"), True, False, True),
        ("run", Terminal("n\n"), True, True, True),
        ("run", Terminal("\n"), True, True, True),
        ("run", Terminal(), True, True, True),
        ("run", io.StringIO("y\n"), True, True, False),
        ("run", None, True, True, False),
    ],
)
def test_when_a_folder_is_emptied(monkeypatch, capsys, name, stdin, remove, kept, asked):
    monkeypatch.setattr(sys, "stdin", stdin)
    file = file_in(Path(name, "inner"))
    utils.ensure_path(name, remove=remove)
    assert Path(name).is_dir()
    assert (file.exists(), "Empty it?" in capsys.readouterr().out) == (kept, asked)


@pytest.mark.parametrize(
    "path", [".", "", "..", "../_work", "../../_projects", "../../_users", "../../_users/_home"]
)
def test_the_working_and_home_folders_and_those_above_are_kept(monkeypatch, capsys, path):
    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    file = file_in(path)
    utils.ensure_path(path)
    assert file.exists()
    assert "Keeping" in capsys.readouterr().out


def test_what_a_link_points_to_is_kept(tmp_path):
    file = file_in(tmp_path / "_data")
    utils.ensure_path(Path("_run/inner"))
    links = [Path("_link"), Path("_run/link"), Path("_run/inner/link")]
    for link in links:
        link.symlink_to(file.parent)
    for path in ("_link", "_link/", "_link/.", "_run"):
        utils.ensure_path(path)
    assert file.exists()
    assert [link.exists() for link in links] == [True, False, False]


def test_log_prints_and_appends_once_a_folder_is_set(capsys):
    utils.log("before")
    log, writer = utils.set_save_path(Path("save/run"))
    log({"a": 1})
    log("second")
    log("other", filename="other.txt")
    writer.add_scalar("psnr", 30.5, 2)
    writer.close()
    assert capsys.readouterr().out == "before\n{'a': 1}\nsecond\nother\n"
    assert Path("save/run/log.txt").read_text() == "{'a': 1}\nsecond\n"
    assert Path("save/run/other.txt").read_text() == "other\n"
    assert curves(Path("save/run")) == {"psnr": [(2, 30.5)]}


def test_progress_takes_its_arguments_in_the_old_order(caplog):
    assert list(utils.LogProgress(logging.getLogger(), iter("ab"), 1, 2, "Valid", logging.ERROR))
    assert [message[:14] for message in caplog.messages] == ["Valid | 2/2 | "]


def test_the_small_helpers(clock):
    assert utils.pull_metric([{"a": 1}, {"b": 2}, {"a": None}], "a") == [1, None]
    assert (utils.bold("x"), utils.colorize("x", "31")) == ("\033[1mx\033[0m", "\033[31mx\033[0m")
    timer = utils.Timer()
    clock.now += 5
    timer.s()
    clock.now += 3600
    assert utils.time_text(timer.t()) == "1.0h"
