"""A damaged file or a killed writer never leads to loading wrong values."""

import contextlib
import errno
import os
import pickle
import random
import stat
import subprocess
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.libraries import environment
from tests.serialization.helpers import assert_same, flip, python, rewrite, write_raw
from xutils.serialization import Checkpointer, CheckpointError, load, save
from xutils.serialization.format import container, reader

TREE = {"w": np.arange(6, dtype="f4").reshape(2, 3), 7: (np.array([True]), 0.25, "text")}


@pytest.fixture
def content(path):
    save(path, TREE)
    return path.read_bytes()


def test_every_flipped_bit_and_every_truncation_is_found(path, content):
    with path.open("r+b", buffering=0) as file:
        for index, byte in enumerate(content):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), index)
                with pytest.raises(CheckpointError, match=path.name):
                    load(path)
            os.pwrite(file.fileno(), bytes([byte]), index)
        assert_same(load(path), TREE)
        for size in reversed(range(len(content))):
            file.truncate(size)
            with pytest.raises(CheckpointError, match="truncated"):
                load(path)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=9)), max_size=4))
def test_any_edits_give_an_error_or_the_right_data(path, content, edits):
    edited = bytearray(content)
    for where, length, replacement in edits:
        start = int(where * len(edited))
        edited[start : start + length] = replacement
    path.write_bytes(edited)
    with contextlib.suppress(CheckpointError):
        assert_same(load(path), TREE)


@pytest.mark.parametrize("threads", [True, False])
@pytest.mark.parametrize("size", [3, 2**19])
def test_an_altered_array_is_named(path, monkeypatch, threads, size):
    if not threads:
        monkeypatch.setattr(reader, "_HAS_PREADV", False)
    tree = {"v": np.arange(size), "w": -np.arange(size)}
    save(path, tree)
    assert_same(load(path), tree)
    flip(path)
    with pytest.raises(CheckpointError, match="'w' does not match its checksum"):
        load(path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"version": "3"}, "version 3 is newer"),
        ({"tree": "[" * 66 + "]" * 66}, "over 64 levels"),
        ({"tree": "[" * 100_000}, "nested too deeply"),
        ({"tree": '{"call": "print"}'}, "unknown form"),
        ({"tree": '{"array": "absent", "backend": "numpy"}'}, "absent"),
        ({"tree": '{"placeholder": "numpy.type", "detail": "load"}'}, "cannot make"),
    ],
)
def test_headers_with_a_sound_checksum_are_checked_too(path, content, fields, cause):
    rewrite(path, **fields)
    with pytest.raises(CheckpointError, match=cause):
        load(path)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"dtype": "F7"}, "unknown dtype"),
        ({"shape": [2**40], "data_offsets": [0, 2**42]}, "truncated"),
        ({"shape": [-1, -1]}, "malformed"),
        ({"shape": [1.0]}, "malformed"),
        ({"shape": [1] * 100}, "malformed"),
        ({"shape": [2]}, "offsets"),
        ({"data_offsets": None}, "offsets"),
        ({"shape": [0], "data_offsets": [0, 0]}, "bytes were added"),
    ],
)
def test_bad_files_from_elsewhere(path, entry, cause):
    write_raw(path, {"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4], **entry}}, b"1234")
    with pytest.raises(CheckpointError, match=cause):
        load(path)


def test_files_of_other_kinds(path):
    for content, cause in [
        (pickle.dumps(TREE), "not a safetensors file"),
        ((2**40).to_bytes(8, "little") + b"{}", "limit is 100,000,000"),
    ]:
        path.write_bytes(content)
        with pytest.raises(CheckpointError, match=cause):
            load(path)
    with pytest.raises(CheckpointError, match="directory"):
        load(path.parent)


def test_a_header_too_large_to_load_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 1000)
    with pytest.raises(CheckpointError, match="limit is 1,000"):
        save(path, list(range(1000)))


def test_an_old_checkpoint_goes_only_once_the_new_one_is_durable(tmp_path, monkeypatch):
    checkpoints = Checkpointer(tmp_path, keep=1)
    checkpoints.save(1, TREE)
    seen, fsync = [], os.fsync

    def observed(descriptor):
        kind = "folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file"
        seen.append((kind, Checkpointer(tmp_path).steps()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", observed)
    checkpoints.save(2, TREE)
    assert seen == [("folder", [1]), ("file", [1]), ("folder", [1, 2])]
    assert checkpoints.steps() == [2]


@contextlib.contextmanager
def failing_writes():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def failing_fsync():
    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        yield


@pytest.mark.parametrize("full_disk", [failing_writes, failing_fsync])
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("step", [1, 2])
def test_a_full_disk_loses_nothing(tmp_path, full_disk, background, step):
    checkpoints = Checkpointer(tmp_path, keep=1, background=background)
    checkpoints.save(1, {"w": np.ones(2**18)})
    checkpoints.wait()
    with full_disk(), pytest.raises(CheckpointError, match=rf"step-0000000{step}.*(large|space)"):
        checkpoints.save(step, {"w": np.zeros(2**18)})
        checkpoints.save(3, {"w": np.zeros(1)})  # the next call after a background write
    parts = {"w": np.zeros(2**18)}
    assert checkpoints.restore(parts) == 1
    assert parts["w"].all()
    assert [file.name for file in tmp_path.glob("*/*")] == ["state.safetensors"]


SAVE_FOREVER = """
    import itertools, sys, numpy as np
    from xutils.serialization import Checkpointer
    checkpoints = Checkpointer(sys.argv[1], keep=1, background=sys.argv[2] == "1")
    for count in itertools.count(2 * max(checkpoints.steps(), default=0)):
        # Each step is written twice, so that some kills come while it is overwritten.
        checkpoints.save(count // 2, {"w": np.full(2**18, count), "count": count})
        checkpoints.wait()
        print(count // 2, flush=True)
"""


@pytest.mark.timeout(3600)
def test_a_killed_writer_leaves_a_whole_checkpoint(tmp_path):
    delays = random.Random(0)
    for kill in range(int(os.environ.get("XUTILS_TEST_KILLS", "6"))):
        command = python(SAVE_FOREVER, tmp_path, kill % 2)
        with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as writer:
            finished = [writer.stdout.readline()]
            time.sleep(delays.uniform(0, 0.05))
            writer.kill()
            finished += writer.stdout.read().split()
        parts = {"w": np.zeros(2**18, int), "count": None}
        step = Checkpointer(tmp_path).restore(parts)
        assert step == parts["count"] // 2 >= int(finished[-1])
        assert (parts["w"] == parts["count"]).all()
    Checkpointer(tmp_path, keep=1).save(step + 1, parts)
    assert len(list(tmp_path.rglob("*"))) == 3  # no leftovers: the job's marker, a folder, a file
