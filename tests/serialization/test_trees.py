import collections
import dataclasses
import enum
import random
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.libraries import to_numpy
from tests.serialization.helpers import assert_same
from xutils.backend import backend_for
from xutils.serialization import CheckpointError, copy_state, load, save

Moments = collections.namedtuple("Moments", "count mean")

arrays = hnp.arrays(
    st.sampled_from(["?", "u1", "u2", "u8", "i1", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
keys = st.text("ab./_0", max_size=2) | st.integers(0, 1) | st.tuples(st.integers()) | st.none()
trees = st.recursive(
    arrays | arrays.map(np.transpose) | scalars | st.binary(max_size=3) | st.complex_numbers(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=12,
)


@settings(max_examples=150)
@given(trees)
def test_random_trees_come_back_exactly(path, tree):
    save(path, tree)
    assert_same(load(path), tree)
    save(path, [tree])
    assert_same(load(path, like=[tree]), [tree])
    safetensors.numpy.load_file(path)


GRID = np.arange(24.0).reshape(4, 6)
LARGE = np.arange(700_000.0).reshape(1, 1000, 700)
AWKWARD = {
    "keys": {1: GRID + 1, "1": GRID + 2, "a.b": GRID + 3, "a": {"b": GRID + 4}, "a/b": GRID + 5},
    "reserved names": {"__metadata__": GRID, "dict": {"array": "x"}, "\ud800": GRID + 1, "": -GRID},
    "empty": [{}, [], (), set(), "", None, np.zeros((0, 3))],
    "numbers": [float("nan"), -float("inf"), -0.0, 1.0, 1, True, -(2**127), 2**53 + 1],
    "scalars": [np.float64(0.1), np.int8(3), np.bool_(True), np.array(1.5), np.complex128(1j)],
    "layouts": [
        GRID.T,
        np.asfortranarray(GRID),
        GRID[::-2, 1::2],
        np.broadcast_to(GRID, (2, 4, 6)),
    ],
    "several chunks": [LARGE, LARGE.T, LARGE[:, ::-1, ::2]],
    "narrow floats": [GRID.astype(ml_dtypes.bfloat16), GRID.astype(ml_dtypes.float8_e4m3fn).T],
    "settings": [Path("a/b"), {1, 2}, np.float32, np.dtype("int16")],
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_values_come_back_exactly(path, name):
    save(path, AWKWARD[name])
    assert_same(load(path), AWKWARD[name])


def test_big_endian_arrays_keep_their_values(path):
    save(path, GRID.astype(">f4"))
    assert_same(load(path), GRID.astype("f4"))


def test_arrays_load_on_the_backend_asked_for(path, backend):
    values = {
        "half": GRID.astype(ml_dtypes.bfloat16),
        "0-d": np.array(3, "i4"),
        "none": GRID[:0] > 0,
    }
    save(
        path,
        {
            name: backend(value).T if value.ndim else backend(value)
            for name, value in values.items()
        },
    )
    assert_same(load(path), {name: value.T for name, value in values.items()})
    for like in (backend.backend, backend(0.0)):
        for name, array in load(path, like=like).items():
            assert backend_for(array).name == backend.backend
            assert_same(to_numpy(array), values[name].T)


def test_wide_numbers_are_never_narrowed(path, backend):
    wide = [np.array([2**40 + 1]), np.array([0.1]), np.array([0.1j])]
    save(path, wide)
    assert_same([to_numpy(array) for array in load(path, like=backend.backend)], wide)


def test_tied_arrays_are_stored_once_and_stay_tied(path, backend):
    shared = backend(GRID)
    save(path, {"a": shared, "b": shared})
    assert list(safetensors.numpy.load_file(path)) == ["a"]
    for tree in (load(path, like=backend.backend), copy_state({"a": shared, "b": shared})):
        assert tree["a"] is tree["b"]
    apart = load(path, like={"a": backend(GRID), "b": backend(GRID)})
    assert not np.shares_memory(to_numpy(apart["a"]), to_numpy(apart["b"]))


def test_a_template_gives_containers_their_types(path):
    @dataclasses.dataclass(frozen=True)
    class Progress:
        step: int
        recent: collections.deque

    def tree(n):
        recent = collections.deque(range(n), maxlen=5)
        return [Moments(n, GRID * n), Progress(n, recent), collections.Counter("ab" * n)]

    save(path, tree(3))
    template = tree(0)
    moments, progress, counter = load(path, like=template)
    assert_same(moments, tree(3)[0])
    assert (progress, progress.recent.maxlen) == (tree(3)[1], 5)
    assert_same(counter, tree(3)[2])
    assert template[1:] == tree(0)[1:]
    assert_same(load(path)[0], {"count": 3, "mean": GRID * 3})


def test_every_mismatch_is_listed(path):
    save(path, {"net": {"old": GRID, "w": GRID, "d": GRID, "k": 1, "l": [GRID]}})
    wanted = {"new": GRID, "w": GRID.T, "d": GRID.astype("f4"), "k": GRID, "l": [GRID, GRID]}
    with pytest.raises(CheckpointError) as raised:
        load(path, like={"net": wanted})
    for part in (
        str(path),
        "missing: net/new, net/l/1",
        "extra: net/old",
        "net/w (saved as float64 (4, 6), wanted as float64 (6, 4))",
        "net/d (saved as float64 (4, 6), wanted as float32 (4, 6))",
        "net/k (saved as 1, wanted as float64 (4, 6))",
    ):
        assert part in str(raised.value)


def test_a_misspelt_path_is_an_error(path):
    with pytest.raises(CheckpointError, match=path.name) as raised:
        load(path, like={"w": GRID})
    assert isinstance(raised.value, FileNotFoundError)


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.default_rng, lambda source: source.normal()),
        (np.random.RandomState, lambda source: source.normal()),
        (random.Random, lambda source: source.gauss()),
    ],
)
def test_generators_go_on_where_they_were(path, make, draw):
    source = make(1)
    draw(source)
    save(path, source)
    assert draw(load(path, like=make(2))) == draw(source)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (print, "builtin_function"),
        (enum.Enum("Action", {"SAY": object()}).SAY, "object"),
        ({1: 0, enum.Enum("Level", "LOW").LOW: 0}, "same value"),
        (np.array([object()]), "dtype"),
        (np.ma.masked_invalid([np.nan]), "MaskedArray"),
        ({print: 1}, "key"),
    ],
)
def test_what_cannot_be_stored_is_named_and_the_old_file_stays(path, value, cause):
    save(path, 1)
    with pytest.raises(CheckpointError, match=f"config/1 .*{cause}"):
        save(path, {"config": [0, value]})
    assert load(path) == 1


def test_the_depth_that_can_be_saved_can_be_loaded(path):
    tree = 0
    for level in range(64):
        tree = {"a": tree} if level % 2 else (tree,)
    save(path, tree)
    assert load(path) == load(path, like=tree) == tree
    cycle = []
    cycle.append(cycle)
    for too_deep in ([tree], cycle):
        with pytest.raises(CheckpointError, match="64 levels"):
            save(path, too_deep)


def test_files_are_exchanged_with_safetensors_itself(path):
    flat = {"layer.bias": GRID[0].astype("f2"), "layer.weight": GRID, "step": np.array(3, "u1")}
    save(path, {"layer": {"bias": flat["layer.bias"], "weight": GRID}, "step": flat["step"]})
    assert_same(dict(sorted(safetensors.numpy.load_file(path).items())), flat)
    for metadata in (None, {"format": "pt"}):
        safetensors.numpy.save_file(flat, path, metadata)
        assert_same(dict(sorted(load(path).items())), flat)


def test_saving_makes_no_second_copy(path, backend):
    weights = [backend(np.ones((1024, 2048), "f4")).T for _ in range(4)]
    save(path, weights[0][:1])
    tracemalloc.start()
    save(path, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2**20 < path.stat().st_size / 7


def test_saving_keeps_links_and_permissions(path, tmp_path):
    save(path, 1)
    path.chmod(0o600)
    link = tmp_path / "link"
    link.symlink_to(path)
    save(link, 2)
    assert (load(path), link.is_symlink(), path.stat().st_mode & 0o777) == (2, True, 0o600)
