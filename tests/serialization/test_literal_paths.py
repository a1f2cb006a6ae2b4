"""A path is never expanded as a glob, even if neighbouring names would match it."""

import uuid

import numpy as np
import pytest

from tests import gcs, s3
from tests.serialization.test_checkpointer import fill, restored
from xutils import data, training
from xutils.backend import backend_for
from xutils.serialization import Checkpointer, CheckpointError, load, load_weights, save

fsspec = pytest.importorskip("fsspec")
Memory = type(fsspec.filesystem("memory"))

# Each name, with another name that it would match as a glob.
NAMES = {"run?1": "run-1", "lr[0.1]": "lr0", "a*": "ab", "{a,b}#1 %41+": "a"}
every_name = pytest.mark.parametrize(("name", "neighbour"), NAMES.items())


class WithOwnMove(Memory):
    """A file system whose own `mv` expands globs, as in many stores' packages."""

    def mv(self, source, target):
        for path in self.glob(source):
            self.store[target] = self.store.pop(path)


class WithoutCopy(Memory):
    """A file system that can rename but not copy, like SFTP."""

    cp_file = fsspec.AbstractFileSystem.cp_file

    def mv(self, source, target):
        self.store[self._strip_protocol(target)] = self.store.pop(self._strip_protocol(source))


@pytest.fixture
def google(monkeypatch):
    # The package's default class also asks a gRPC service, which no option moves to loopback.
    core = pytest.importorskip("gcsfs.core")
    monkeypatch.setitem(pytest.importorskip("fsspec.registry")._registry, "gs", core.GCSFileSystem)
    monkeypatch.setenv("no_proxy", s3.HOST)
    with gcs.serving() as options:
        yield s3.Bucket("gs://tests/runs", options)


@pytest.fixture(
    params=["disk", "file", "memory", "own mv", "no copy", "s3", "gcs", "in gcs", "in memory"]
)
def store(request, tmp_path, monkeypatch):
    top = uuid.uuid4().hex
    if kind := {"own mv": WithOwnMove, "no copy": WithoutCopy}.get(request.param):
        monkeypatch.setitem(pytest.importorskip("fsspec.registry")._registry, "memory", kind)
    match request.param:
        case "disk" | "file":
            return s3.Bucket(f"{'file://' * (request.param == 'file')}{tmp_path}", {})
        case "s3" | "gcs":
            return request.getfixturevalue({"s3": "bucket", "gcs": "google"}[request.param])
        case "in gcs":
            inner = request.getfixturevalue("google").files
            return s3.Bucket("dir://runs", {"path": "tests", "fs": inner})
        case "in memory":
            return s3.Bucket("dir://runs", {"path": top, "fs": Memory()})
    return s3.Bucket(f"memory://{top}", {})


@every_name
def test_a_run_saves_prunes_and_restores_beside_its_neighbour(store, name, neighbour):
    options = {"storage_options": store.options}
    other = fill(f"{store.url}/{neighbour}", [None] * 2, **options)
    fill(f"{store.url}/{name}", [3, 1, 2, 4], keep=1, best="loss", mode="min", **options)
    checkpoints = Checkpointer(f"{store.url}/{name}", **options)
    assert checkpoints.steps() == [1, 3]
    assert (restored(checkpoints), restored(checkpoints, "best")) == (3, 1)
    assert (other.steps(), restored(other, 0)) == ([0, 1], 0)
    assert not [file for file in store.names() if file.endswith(".xutils-tmp")]


@every_name
def test_a_file_is_saved_and_loaded_beside_its_neighbour(store, name, neighbour):
    options = {"storage_options": store.options}
    for file, value in ((neighbour, 1), (name, 2), (name, 3)):
        save(f"{store.url}/{file}", {"w": np.full(2, value)}, **options)
    loaded = [load(f"{store.url}/{file}", **options)["w"][0] for file in (neighbour, name)]
    assert (loaded, store.names()) == ([1, 3], sorted([name, neighbour]))


def test_a_rename_that_does_nothing_is_an_error(monkeypatch):
    monkeypatch.setattr(Memory, "cp_file", fsspec.AbstractFileSystem.cp_file)
    monkeypatch.setattr(Memory, "mv", WithOwnMove.mv)
    with pytest.raises(CheckpointError, match=r"did not rename.*glob"):
        save(f"memory://{uuid.uuid4().hex}/lr[0.1]", 1)


@every_name
def test_what_takes_only_local_paths(tmp_path, name, neighbour):
    for step, folder in enumerate((neighbour, name)):
        with training.RunFolder(tmp_path / folder, csv=True, tensorboard=True, clear=True) as run:
            run.record({"loss": 1}, step)
            run.log(folder)
    for step, folder in enumerate((neighbour, name)):
        assert training.RunFolder(tmp_path / folder).history() == [{"step": step, "loss": 1}]
        assert data.read_file_list(tmp_path / folder / "log.txt") == [folder]
        assert len(list((tmp_path / folder / "tensorboard").iterdir())) == 1


@pytest.mark.jax
@every_name
def test_a_folder_of_orbax_is_read(tmp_path, name, neighbour):
    ocp = pytest.importorskip("orbax.checkpoint")
    for value, folder in enumerate((neighbour, name)):
        with ocp.StandardCheckpointer() as saver:
            saver.save(tmp_path / "new", {"w": np.full(2, value, "f4")})
        (tmp_path / "new").rename(tmp_path / folder)
    assert load_weights({"w": np.zeros(2, "f4")}, tmp_path / name).model["w"].sum() == 2


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize(
    "library", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("torch", "jax")]
)
@every_name
@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")  # torch 2.7 uses it itself
def test_the_frameworks_write_and_read_shards_there(tmp_path, library, name, neighbour):
    if library == "jax":
        pytest.importorskip("orbax.checkpoint")
    backend = backend_for(library)
    for value, folder in enumerate((neighbour, name)):
        array = backend.ops.asarray(np.full(2, value, "f4"))
        backend.shards.save(tmp_path / folder / library, {"w": array})
    wanted = {"w": (backend.storage.spec(array), None)}
    loaded = [backend.shards.load(tmp_path / f / library, wanted)["w"] for f in (neighbour, name)]
    assert [array.tolist() for array in loaded] == [[0, 0], [1, 1]]
