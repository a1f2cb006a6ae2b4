"""Folders that are shared with another job or tool, or are on an unusual mount."""

import contextlib
import errno
import os
import subprocess

import numpy as np
import pytest

from tests.libraries import environment
from tests.serialization.helpers import python
from tests.serialization.test_checkpointer import fill, restored
from xutils.serialization import Checkpointer, CheckpointError, load, save
from xutils.serialization.checkpoint import checkpointer
from xutils.serialization.checkpoint.folder import StepFolder
from xutils.serialization.format import container
from xutils.training import RunFolder

BEST = {"best": "loss", "mode": "min"}
SAVE_ON_DEMAND = """
    import ast, sys, numpy as np
    from xutils.serialization import Checkpointer, CheckpointError
    options = ast.literal_eval(sys.argv[2])
    checkpoints = Checkpointer(sys.argv[1], keep=1, storage_options=options)
    for step in map(int, sys.stdin):
        try:
            checkpoints.save(step, {"w": np.full(4, step)}, metrics={"loss": -step})
            print("saved", flush=True)
        except CheckpointError as error:
            print(error, flush=True)
"""


class Job(subprocess.Popen):
    def __init__(self, folder, options=None):
        command, pipe = python(SAVE_ON_DEMAND, folder, options), subprocess.PIPE
        super().__init__(command, env=environment(), stdin=pipe, stdout=pipe, text=True)

    def save(self, step):
        print(step, file=self.stdin, flush=True)
        return self.stdout.readline().strip()


def before_the_first_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def replacement(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, replacement)


@pytest.fixture(params=["disk", "bucket"])
def place(request, tmp_path):
    if request.param == "disk":
        return tmp_path, None
    bucket = request.getfixturevalue("bucket")
    return bucket.url, bucket.options


def test_the_earlier_of_two_jobs_is_told_of_the_other_and_a_killed_one_blocks_nobody(place):
    folder, options = place
    checkpoints = Checkpointer(folder, keep=1, storage_options=options)
    with Job(*place) as first, Job(*place) as second:
        assert (first.save(1), second.save(2)) == ("saved", "saved")
        for step in (2, 3):
            assert f"another job, process {second.pid} on" in first.save(step)
        assert (checkpoints.steps(), second.save(3)) == ([2], "saved")
        second.kill()
    assert restored(checkpoints) == 3
    checkpoints.save(4, {"w": np.full(4, 4)})
    assert checkpoints.steps() == [4]


@pytest.mark.parametrize("background", [False, True])
def test_a_job_goes_on_after_another_only_by_resuming(tmp_path, background):
    checkpoints = fill(tmp_path, [0.5], background=background, **BEST)
    checkpoints.wait()
    with Job(tmp_path) as other:
        other.save(1)
    assert restored(checkpoints, "best") == 1
    with pytest.raises(CheckpointError, match=f"process {other.pid} .* restore"), checkpoints:
        checkpoints.save(2, {"w": np.full(4, 2)})
    assert restored(checkpoints) == 1
    checkpoints.save(2, {"w": np.full(4, 2)})
    assert checkpoints.steps() == [1, 2]


def test_checkpointers_of_one_process_are_one_job(tmp_path):
    pair = Checkpointer(tmp_path), Checkpointer(tmp_path)
    for step in range(4):
        pair[step % 2].save(step, {"w": 0})
    assert pair[0].steps() == [0, 1, 2, 3]


@pytest.mark.parametrize("their_step", [1, 2, 3])
def test_a_job_that_starts_during_our_write_is_named_and_loses_nothing(
    tmp_path, monkeypatch, their_step
):
    checkpoints = fill(tmp_path, [None], keep=1)
    with Job(tmp_path) as other:
        before_the_first_call(monkeypatch, container, "_chunks", lambda: other.save(their_step))
        with pytest.raises(CheckpointError, match=f"another job, process {other.pid}"):
            checkpoints.save(2, {"w": np.full(4, -2)})
    assert restored(checkpoints, their_step) == their_step


def test_the_job_that_we_take_over_from_is_named_if_its_last_sweep_hits_us(tmp_path, monkeypatch):
    with Job(tmp_path) as other:
        other.save(1)
    sweep = StepFolder(checkpointer.locate(tmp_path)).sweep
    before_the_first_call(monkeypatch, container, "_chunks", lambda: sweep(up_to=2))
    with pytest.raises(CheckpointError, match=f"Another job, process {other.pid}"):
        Checkpointer(tmp_path).save(2, {"w": np.ones(4)})


@pytest.mark.parametrize(
    ("owner", "name", "read", "expected"),
    [
        (checkpointer, "resume", restored, 2),
        (checkpointer, "resume", lambda checkpoints: restored(checkpoints, "best"), 2),
        (StepFolder, "file", restored, 2),
        (StepFolder, "file", Checkpointer.steps, [2]),
        (StepFolder, "metrics", Checkpointer.best_step, 2),
        (StepFolder, "metrics", Checkpointer.metrics, {"loss": -2}),
    ],
)
def test_a_reader_beside_a_job_that_prunes_gets_the_next_step(
    tmp_path, monkeypatch, owner, name, read, expected
):
    writer = fill(tmp_path, [0, -1], keep=1)

    def save_and_prune():
        writer.save(2, {"w": np.full(4, 2)}, metrics={"loss": -2})

    before_the_first_call(monkeypatch, owner, name, save_and_prune)
    assert read(Checkpointer(tmp_path, **BEST)) == expected


def test_a_reader_never_fails_beside_a_real_job_and_never_displaces_it(tmp_path):
    checkpoints = Checkpointer(tmp_path, **BEST)
    with Job(tmp_path) as writer:
        writer.save(0)
        print(*range(1, 201), sep="\n", file=writer.stdin)
        writer.stdin.close()
        while writer.poll() is None:
            assert restored(checkpoints) <= -checkpoints.metrics("best")["loss"]
        assert writer.stdout.read().split() == ["saved"] * 200


@pytest.mark.jax
@pytest.mark.parametrize("prefix", [None, "checkpoint"])
def test_the_steps_of_orbax_are_named(tmp_path, prefix):
    ocp = pytest.importorskip("orbax.checkpoint")
    options = ocp.CheckpointManagerOptions(step_prefix=prefix)
    with ocp.CheckpointManager(tmp_path, options=options) as manager:
        for step in (9, 10):
            manager.save(step, args=ocp.args.StandardSave({"w": np.ones(4)}))
    checkpoints = Checkpointer(tmp_path, **BEST)
    for call in (restored, Checkpointer.steps, Checkpointer.best_step, Checkpointer.metrics):
        with pytest.raises(CheckpointError, match=r"9, \w*10 of Orbax.*load_weights"):
            call(checkpoints)


@pytest.mark.parametrize(
    ("file", "outcome"),
    [
        (
            "checkpoint-500/trainer_state.json",
            lambda: pytest.raises(CheckpointError, match="Trainer"),
        ),
        ("step_10/.metadata", lambda: pytest.raises(CheckpointError, match=r"torch\.distributed")),
        ("epoch=3-step=40.ckpt", lambda: pytest.warns(UserWarning, match="epoch=3")),
        ("epoch10.pt", lambda: pytest.warns(UserWarning, match="epoch10")),
        ("checkpoint_7", lambda: pytest.warns(UserWarning, match="checkpoint_7")),
        ("resnet18.pth", contextlib.nullcontext),
        ("resnet18/_CHECKPOINT_METADATA", contextlib.nullcontext),
        ("version_0/events", contextlib.nullcontext),
    ],
)
def test_other_tools_steps_are_distinguished_from_what_else_a_folder_holds(tmp_path, file, outcome):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    with outcome():
        assert Checkpointer(tmp_path).steps() == []
    assert fill(tmp_path, [None] * 2, keep=1).steps() == [1]
    assert (tmp_path / file).exists()


@pytest.mark.parametrize(
    ("calls", "code"),
    [
        (["chmod", "fchmod", "chown", "utime", "link", "symlink"], errno.EPERM),
        (["chmod", "fchmod", "fsync", "posix_fadvise"], errno.ENOTSUP),
        (["chmod", "fchmod", "fsync"], errno.ENOSYS),
    ],
)
def test_overwriting_works_on_a_mount_that_refuses_the_inessential(
    tmp_path, path, monkeypatch, calls, code
):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    for name in calls:
        monkeypatch.setattr(os, name, refuse, raising=False)
    checkpoints = Checkpointer(tmp_path, keep=1)
    with RunFolder(tmp_path) as run:
        for value in range(3):
            save(path, value)
            checkpoints.save(value // 2, {"w": np.full(4, value // 2)})
            run.record({"loss": value}, value)
        run.rewind(0)
        assert run.history() == [{"step": 0, "loss": 0}]
    assert (load(path), checkpoints.steps(), restored(checkpoints)) == (2, [1], 1)
