"""Object storage gives the same guarantees as a disk. Functions without URL support raise."""

import argparse
import contextlib
import functools
import http.server
import re
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import numpy as np
import pytest

from tests import s3
from tests.libraries import ROOT, environment
from tests.serialization.helpers import assert_same, python, run
from tests.serialization.test_checkpointer import fill, restored
from xutils import compat, data, metrics, training
from xutils.serialization import Checkpointer, CheckpointError, load, save

fsspec = pytest.importorskip("fsspec")

TREE = {"w": np.arange(6, dtype="f4").reshape(2, 3), 7: (np.array([True]), 0.25, "text")}
MB = 2**20


@pytest.fixture(autouse=True)
def nothing_is_written_here(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("here"))
    yield
    assert not list(Path().iterdir())


@pytest.fixture
def memory():
    return s3.Bucket(f"memory://{uuid.uuid4().hex}/run", {})


@pytest.fixture
def real_folders(tmp_path):
    """As over SFTP: a file needs its folder, and there is a rename."""
    (tmp_path / "top").mkdir()
    return s3.Bucket("dir://top/run", {"path": str(tmp_path), "fs": fsspec.filesystem("file")})


@pytest.fixture(params=["memory", "real_folders", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)


def checkpointer(store, **options):
    return Checkpointer(store.url, **{"storage_options": store.options, **options})


def url_of(store, step):
    return f"{store.url}/step-{step:08d}/state.safetensors"


def files_of(*steps):
    return [".xutils-folder", ".xutils-job", *(f"step-{s:08d}/state.safetensors" for s in steps)]


def flip(store, url):
    content = store.files.cat_file(url)
    store.files.pipe_file(url, content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize("name", ["a/b/tree.safetensors", "lr=[1e-3] é+*.safetensors"])
def test_a_tree_comes_back_and_is_replaced_whole(store, name):
    for tree in ({"w": np.ones(MB // 2)}, TREE):
        save(f"{store.url}/{name}", tree, storage_options=store.options)
        assert_same(load(f"{store.url}/{name}", storage_options=store.options), tree)
    assert store.names() == [name]
    with pytest.raises(FileNotFoundError, match="absent"):
        load(f"{store.url}/absent", storage_options=store.options)


@pytest.mark.parametrize("background", [False, True])
def test_keep_prunes_and_the_best_stays(store, background):
    options = {"keep": 2, "best": "loss", "mode": "min", "background": background}
    assert checkpointer(store).steps() == []
    fill(store.url, [0.5, 0.1, 0.4, 0.3, 0.2], storage_options=store.options, **options).wait()
    assert store.names() == files_of(1, 3, 4)
    later = checkpointer(store, **options)
    assert (restored(later), restored(later, "best"), later.metrics()) == (4, 1, {"loss": 0.2})


def test_damage_is_noticed(store):
    checkpoints = fill(store.url, [None] * 3, storage_options=store.options)
    flip(store, url_of(store, 2))
    store.files.pipe_file(url_of(store, 1), store.files.cat_file(url_of(store, 1))[:-1])
    with pytest.raises(CheckpointError, match=re.escape(url_of(store, 2)[-40:]) + ".*checksum"):
        load(url_of(store, 2), storage_options=store.options)
    with pytest.warns(UserWarning, match="older step 0.*checksum.*truncated"):
        assert restored(checkpoints) == 0


def test_what_another_client_changes_is_seen_at_once(bucket):
    checkpoints = fill(bucket.url, [None] * 2, storage_options=bucket.options)
    shared = fsspec.url_to_fs(bucket.url, **bucket.options)[0]  # cached, so xutils shares it
    for folder in ("", "/step-00000000", "/step-00000001"):
        shared.ls(bucket.url + folder)
    other = checkpointer(
        bucket, keep=1, storage_options={**bucket.options, "skip_instance_cache": True}
    )
    other.save(2, {"w": np.full(4, 2)})
    assert len(shared.ls(f"{bucket.url}/step-00000001")) == 1  # this cached listing is stale
    assert (checkpoints.steps(), restored(checkpoints)) == ([2], 2)


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_caching_url_serves_no_old_copy(memory, cache):
    checkpoints = Checkpointer(f"{cache}::{memory.url}")
    for loss in (1, 2):
        checkpoints.save(0, {"w": 0}, metrics={"loss": loss})
        assert checkpoints.metrics() == {"loss": loss}


def test_the_metrics_are_read_without_the_arrays(memory, monkeypatch):
    checkpoints = checkpointer(memory, best="loss", mode="min")
    checkpoints.save(1, {"w": np.ones(MB)}, metrics={"loss": 0.5})
    kind, fetched = type(memory.files), []
    cat_file = kind.cat_file

    def counted(*arguments, **options):
        fetched.append(cat_file(*arguments, **options))
        return fetched[-1]

    monkeypatch.setattr(kind, "cat_file", counted)
    monkeypatch.setattr(kind, "get_file", None)
    assert (checkpoints.best_step(), checkpoints.metrics(1)) == (1, {"loss": 0.5})
    assert 0 < sum(map(len, fetched)) < MB / 4


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("raises", [True, False])
def test_an_upload_that_is_committed_in_part_never_counts(memory, monkeypatch, step, raises):
    checkpoints = fill(memory.url, [None] * 2, keep=1)

    def put_half(self, source, target):
        with self.open(target, "wb") as file:  # fsspec commits this even on an error
            file.write(Path(source).read_bytes()[:100])
            if raises:
                raise RuntimeError("the SDK's own")

    monkeypatch.setattr(type(memory.files), "put_file", put_half)
    with pytest.raises(CheckpointError, match="the SDK's own" if raises else "cut short"):
        checkpoints.save(step, {"w": np.zeros(4, int)})
    assert (restored(checkpoints), memory.names()) == (1, files_of(1))


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("step", [1, 2])
def test_a_failed_upload_is_an_error_and_loses_nothing(bucket, s3_server, step, background):
    checkpoints = fill(bucket.url, [None] * 2, keep=1, storage_options=bucket.options)
    with (
        s3.cutting_off(s3_server, after=MB) as options,
        pytest.raises(CheckpointError, match=f"cannot save {url_of(bucket, step)}"),
        checkpointer(bucket, keep=1, background=background, storage_options=options) as cut,
    ):
        cut.save(step, {"w": np.zeros(MB)})
    assert (restored(checkpoints), bucket.names()) == (1, files_of(1))


def test_a_store_that_cannot_be_read_never_passes_for_an_empty_one(bucket, s3_server):
    fill(bucket.url, [None], storage_options=bucket.options)
    with s3.cutting_off(s3_server, after=0) as dead:
        for options in (dead, {**bucket.options, "secret": "wrong"}):
            with pytest.raises(CheckpointError, match=f"cannot list {bucket.url}"):
                checkpointer(bucket, storage_options=options).steps()
            with pytest.raises(CheckpointError) as caught:
                load(url_of(bucket, 0), storage_options=options)
            assert not isinstance(caught.value, FileNotFoundError)


def test_a_missing_bucket_is_not_made(real_folders, tmp_path):
    with pytest.raises(CheckpointError, match=r"no bucket or folder .*misspelt"):
        save("dir://misspelt/run/a", TREE, storage_options=real_folders.options)
    assert not (tmp_path / "misspelt").exists()


SAVE = """
    import ast, sys, numpy as np
    from xutils.serialization import Checkpointer
    url, options, step, size = sys.argv[1], *map(ast.literal_eval, sys.argv[2:])
    checkpoints = Checkpointer(url, keep=1, background=True, storage_options=options)
    checkpoints.save(step, {"w": np.full(size, step)})
"""
DIE_AT_THE_COMMIT = """
    import os, s3fs
    async def die(*_):
        os._exit(9)
    s3fs.S3FileSystem._cp_file = die
"""


def test_a_background_upload_finishes_at_exit(bucket):
    # Host names are resolved in a thread pool, which Python shuts down before it joins threads.
    endpoint = bucket.options["endpoint_url"].replace(s3.HOST, "localhost")
    anew = {
        "connector_args": {"use_dns_cache": False, "force_close": True, "keepalive_timeout": None}
    }
    options = {**bucket.options, "endpoint_url": endpoint, "config_kwargs": anew}
    result = run(python(SAVE, bucket.url, options, 1, 4))
    assert (result.stderr, restored(checkpointer(bucket))) == ("", 1)


# From 100 MB on, s3fs uploads in parts.
@pytest.mark.parametrize(("step", "megabytes"), [(1, 8), (2, 8), (2, 104)])
def test_a_writer_killed_in_mid_upload_leaves_the_last_step(
    bucket, s3_server, tmp_path, step, megabytes
):
    checkpoints = fill(bucket.url, [None] * 2, keep=1, storage_options=bucket.options)
    with s3.cutting_off(s3_server, megabytes * MB * 0.7, lambda: writer.kill()) as options:
        command = python(SAVE, bucket.url, options, step, megabytes * MB // 8)
        with subprocess.Popen(command, env=environment(TMPDIR=str(tmp_path))) as writer:
            assert writer.wait() == -9
    assert (restored(checkpoints), checkpoints.steps()) == (1, [1])
    checkpoints.save(3, {"w": np.full(4, 3)})
    assert bucket.names() == files_of(3)


def test_an_upload_that_was_never_committed_does_not_count_and_is_swept(bucket, tmp_path):
    checkpoints = fill(bucket.url, [None] * 2, storage_options=bucket.options)
    command = python(DIE_AT_THE_COMMIT + SAVE, bucket.url, bucket.options, 2, 4)
    assert subprocess.run(command, env=environment(TMPDIR=str(tmp_path))).returncode == 9
    assert bucket.names()[-1].endswith(".xutils-tmp")
    assert (restored(checkpoints), checkpoints.steps()) == (1, [0, 1])
    checkpoints.save(3, {"w": np.full(4, 3)})
    assert bucket.names() == files_of(0, 1, 3)


def test_a_server_killed_in_mid_upload_is_an_error_and_loses_nothing(bucket, s3_server):
    checkpoints = fill(bucket.url, [None] * 2, keep=1, storage_options=bucket.options)
    try:
        with (
            s3.cutting_off(s3_server, 6 * MB, s3_server.kill) as options,
            pytest.raises(CheckpointError, match=f"cannot save {url_of(bucket, 2)}"),
        ):
            checkpointer(bucket, keep=1, storage_options=options).save(2, {"w": np.zeros(MB)})
        with pytest.raises(CheckpointError, match="cannot list"):
            checkpoints.steps()
    finally:
        s3_server.kill()
        s3_server.start()
    assert (restored(checkpoints), bucket.names()) == (1, files_of(1))


def test_a_file_url_is_a_path_and_a_path_ignores_the_options(tmp_path):
    save((tmp_path / "a").as_uri(), TREE)
    assert_same(load(tmp_path / "a", storage_options={"anon": True}), TREE)


def test_a_plain_web_server_can_be_read(tmp_path):
    pytest.importorskip("aiohttp")
    save(tmp_path / "tree", TREE)
    (tmp_path / "model.pth").write_bytes(b"PK\3\4" + b"x" * MB)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        http.server.ThreadingHTTPServer((s3.HOST, 0), handler) as server,
        contextlib.ExitStack() as stack,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        url = f"http://{s3.HOST}:{server.server_port}"
        assert_same(load(f"{url}/tree"), TREE)
        with pytest.raises(CheckpointError, match="load_weights"):
            load(f"{url}/model.pth")


def test_without_fsspec_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match="urls"):
        Checkpointer("memory://bucket/run")


def iteration_counter(url):
    options = argparse.Namespace(batch_size=1, dataset_mode="", checkpoints_dir=url, name="run")
    return compat.IterationCounter(options)


def save_statistics(url):
    metric = metrics.FrechetDistance(3)
    path = url / "real.npz" if isinstance(url, Path) else f"{url}/real.npz"
    metric.save_statistics(path, metric.update(metric.init(), target=np.eye(3)))


LOCAL_ONLY = {
    "metrics.FrechetDistance.save_statistics": save_statistics,
    "training.RunFolder": training.RunFolder,
    "data.read_file_list": data.read_file_list,
    "compat.ensure_path": compat.ensure_path,
    "compat.files_to_list": compat.files_to_list,
    "compat.set_log_path": compat.set_log_path,
    "compat.set_save_path": compat.set_save_path,
    "compat.IterationCounter": iteration_counter,
}


@pytest.mark.parametrize("name", LOCAL_ONLY)
@pytest.mark.parametrize("url", ["memory://b/run", "simplecache::memory://b", Path("memory://b")])
def test_what_takes_no_url_says_so(name, url):
    with pytest.raises(ValueError, match="URL"):
        LOCAL_ONLY[name](url)


def test_that_list_has_all_that_takes_a_path():
    taking = r"^xutils\.([\w.]+)\((?:self, )?(?:\w*path|folder|file\w*|\w*dir\w*)\b"
    found = re.findall(taking, (ROOT / "tests/public_api.txt").read_text(), re.MULTILINE)
    local = {name for name in found if not name.startswith("serialization.")}
    assert local == LOCAL_ONLY.keys() - {"compat.IterationCounter"}


@pytest.mark.parametrize("call", [Checkpointer, load, lambda path: save(path, TREE)])
def test_a_url_that_went_through_pathlib_is_refused(call):
    with pytest.raises(ValueError, match="keep a URL in a string"):
        call(Path("memory://bucket/run"))
