"""A killed writer's temporary files are removed before the next write needs the space."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import pytest

from tests.libraries import environment
from tests.serialization.helpers import python
from tests.serialization.test_checkpointer import file_of, fill, restored
from xutils._util import unfinished_name
from xutils.serialization import Checkpointer, CheckpointError, load, save
from xutils.serialization.format import container

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and POSIX locks")

# This script runs the call, and pauses at the named function until it reads a line from stdin.
WRITER = """
    import ast, sys, numpy as np, pkgutil
    from xutils.serialization import Checkpointer, save
    place, options, halt, call = sys.argv[1], ast.literal_eval(sys.argv[2]), *sys.argv[3:]
    owner, _, name = halt.rpartition(".")
    original = getattr(owner := pkgutil.resolve_name(owner), name)
    def halted(*arguments):
        setattr(owner, name, original)
        print(flush=True), input()
        return original(*arguments)
    setattr(owner, name, halted)
    if call == "save":
        save(place, {"w": np.full(2**17, 7)}, storage_options=options)
    else:
        Checkpointer(place, keep=1).save(int(call), {"w": np.full(2**17, int(call))})
"""
IN_THE_WRITE = "xutils.serialization.format.container._start_writeback"
BEFORE_PRUNING = "xutils.serialization.checkpoint.folder.StepFolder.delete"
BEFORE_THE_COMMIT = "xutils.serialization.location.remote.Remote.check_size"


@contextlib.contextmanager
def halted(place, halt, call="save", options=None, **variables):
    command, pipe = python(WRITER, place, options, halt, call), subprocess.PIPE
    with subprocess.Popen(command, env=environment(**variables), stdin=pipe, stdout=pipe) as writer:
        assert writer.stdout.readline()
        yield writer


def kill(*arguments, **options):
    with halted(*arguments, **options) as writer:
        writer.kill()
    assert writer.returncode == -signal.SIGKILL


def leftovers(folder):
    return list(folder.rglob("*.xutils-tmp"))


def backdate(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture
def room_for_two(tmp_path, monkeypatch):
    """A write fails as on a full disk once the folder holds over two and a half files of 1 MB."""

    def checked(file, flushed):
        file.flush()
        if sum(path.stat().st_size for path in tmp_path.rglob("*")) > 2.5 * 2**20:
            raise OSError(28, "No space left on device")
        return flushed

    monkeypatch.setattr(container, "_start_writeback", checked)


@pytest.mark.usefixtures("room_for_two")
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("halt", "killed"),
    [(IN_THE_WRITE, 1), (IN_THE_WRITE, 3), (IN_THE_WRITE, 9), (BEFORE_PRUNING, 2)],
)
def test_a_run_with_room_for_two_goes_on_after_a_kill(tmp_path, halt, killed, background):
    parts = {"w": np.full(2**17, 1)}
    Checkpointer(tmp_path).save(1, parts)
    kill(tmp_path, halt, killed)
    with Checkpointer(tmp_path, keep=1, background=background) as checkpoints:
        assert checkpoints.restore(parts) == parts["w"][0]
        for step in (3, 4):
            checkpoints.save(step, parts)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".xutils-job", "step-00000004"]


def test_the_files_of_other_processes_go_too_before_the_write(tmp_path, monkeypatch):
    fill(tmp_path, [None])
    folders = [file_of(tmp_path, step).parent / "processes-0123456789ab" for step in (0, 5)]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "00001.safetensors").touch()
    (tmp_path / ".xutils-job").write_text("a killed job")
    monkeypatch.setattr(container, "_start_writeback", lambda *_: (tmp_path / "absent").stat())
    checkpoints = Checkpointer(tmp_path, keep=1)
    with pytest.raises(CheckpointError):
        checkpoints.save(1, {"w": np.ones(4)})
    assert ([folder.exists() for folder in folders], restored(checkpoints)) == ([False] * 2, 0)


@pytest.mark.usefixtures("room_for_two")
def test_a_plain_save_with_room_for_two_goes_on_after_a_kill(tmp_path, path):
    save(path, {"w": np.zeros(2**17)})
    kill(path, IN_THE_WRITE)
    assert leftovers(tmp_path)
    save(path, {"w": np.ones(2**17)})
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.usefixtures("room_for_two")
def test_another_file_s_leftover_goes_after_a_minute_or_on_a_full_disk(tmp_path):
    kill(tmp_path / "epoch1", IN_THE_WRITE)
    backdate(leftovers(tmp_path), 61)
    save(tmp_path / "epoch2", np.zeros(2**17))
    assert not leftovers(tmp_path)
    kill(tmp_path / "epoch3", IN_THE_WRITE)
    with pytest.raises(CheckpointError, match="No space"):
        save(tmp_path / "epoch4", np.zeros(2**17))
    save(tmp_path / "epoch4", np.zeros(2**17))


def test_a_live_process_s_file_stays_however_slow_it_is(tmp_path, path):
    with halted(path, IN_THE_WRITE) as writer:
        backdate(leftovers(tmp_path), 10**6)
        save(path, 0)
        writer.communicate(b"\n")
    assert (writer.returncode, load(path)["w"][0]) == (0, 7)


def test_another_thread_s_file_stays(tmp_path, path, monkeypatch):
    def save_meanwhile(file, flushed):
        backdate(leftovers(tmp_path), 10**6)
        thread = threading.Thread(target=save, args=(path, 0))
        thread.start()
        thread.join()
        return flushed

    monkeypatch.setattr(container, "_start_writeback", save_meanwhile)
    save(path, np.ones(1))
    assert load(path) == [1]


def test_without_locks_only_an_old_file_goes(tmp_path, path, monkeypatch):
    monkeypatch.delattr(os, "lockf")
    old, recent = (tmp_path / unfinished_name(path.name) for _ in range(2))
    for file, age in ((old, 4000), (recent, 3000)):
        file.touch()
        backdate([file], age)
    save(path, 0)
    assert leftovers(tmp_path) == [recent]


@pytest.mark.parametrize("is_killed", [True, False])
def test_at_a_url_a_killed_writer_s_upload_and_local_copy_go(
    bucket, tmp_path, monkeypatch, is_killed
):
    url, options = f"{bucket.url}/file", bucket.options
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with halted(url, BEFORE_THE_COMMIT, options=options, TMPDIR=str(tmp_path)) as writer:
        assert len(leftovers(tmp_path)) == len(bucket.names()) == 1
        if is_killed:
            writer.kill()
            writer.wait()
        save(url, 0, storage_options=options)
        writer.communicate(None if is_killed else b"\n")
    assert writer.returncode == (-signal.SIGKILL if is_killed else 0)
    assert (bucket.names(), list(tmp_path.iterdir())) == (["file"], [])


def test_another_machine_s_upload_goes_after_an_hour(bucket, monkeypatch):
    name, now = unfinished_name("file"), time.time
    bucket.files.pipe_file(f"{bucket.url}/{name}", b"half")
    save(f"{bucket.url}/file", 0, storage_options=bucket.options)
    assert bucket.names() == [name, "file"]
    later = type("Clock", (), {"time": staticmethod(lambda: now() + 4000)})
    monkeypatch.setattr("xutils.serialization.location.remote.time", later)
    save(f"{bucket.url}/file", 0, storage_options=bucket.options)
    assert bucket.names() == ["file"]
