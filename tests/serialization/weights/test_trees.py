"""Names, conversions and files, on plain trees of each backend."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.serialization.helpers import flip, write_raw
from xutils.serialization import Checkpointer, CheckpointError, load, load_weights, save

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
FLAT = {"fc.weight": WEIGHT, "fc.bias": np.ones(2, np.float32)}


def blank(*names, shape=(2, 3)):
    return {name: np.zeros(shape, np.float32) for name in names}


def template():
    return {name: np.zeros_like(array) for name, array in FLAT.items()}


def assert_loads(source, **options):
    np.testing.assert_equal(load_weights(template(), source, **options).model, FLAT)


def test_a_tree_takes_on_values_and_keeps_its_backend_and_dtype(backend):
    old = backend(np.zeros((3, 2), np.float16))
    new = load_weights({"fc": {"kernel": old}}, {"fc.weight": WEIGHT}).model["fc"]["kernel"]
    assert (type(new), new.dtype, new.device) == (type(old), old.dtype, old.device)
    assert new.tolist() == WEIGHT.T.tolist()
    assert not old.any()


@pytest.mark.parametrize(
    "source",
    [
        {f"module.{name}": array for name, array in FLAT.items()},
        {f"_orig_mod.module.{name}": array for name, array in FLAT.items()},
        {name.replace(".", "._orig_mod."): array for name, array in FLAT.items()},
        {name.replace(".", ".module."): array for name, array in FLAT.items()},
        {"state_dict": FLAT, "epoch": np.int64(3)},
        {"model": {"module": FLAT}, "optimizer": {"state": [WEIGHT]}},
        {"params/fc/kernel": WEIGHT.T, "params/fc/bias": FLAT["fc.bias"]},
        {"params": {"params": FLAT}, "opt_state": [WEIGHT], "step": np.int32(1)},
        {name: {"value": array} for name, array in FLAT.items()},
        {
            "params": {"fc": {"kernel": {"value": WEIGHT.T}, "bias": FLAT["fc.bias"]}},
            "step": np.int32(1),
        },
        {**FLAT, "drop": {"rngs": {"count": np.uint32(0)}}, "bn.num_batches_tracked": np.int64(1)},
    ],
)
def test_wrappers_are_dropped(source):
    assert_loads(source)


def test_a_model_may_have_a_part_named_like_a_wrapper():
    names = "model.weight", "head.weight"
    source = dict.fromkeys(names, WEIGHT)
    for each in (source, {"model": source}):
        np.testing.assert_equal(load_weights(blank(*names), each).model, source)


def test_a_flat_prefix_is_no_wrapper():
    source = {"model.emb.weight": WEIGHT, "lm_head.weight": -WEIGHT}
    loaded = load_weights(
        blank("emb.weight"), source, lambda name: name.removeprefix("model."), strict=False
    )
    assert (loaded.missing, loaded.unused) == ([], ["lm_head.weight"])
    twice = {"model.model.weight": WEIGHT, "model.weight": -WEIGHT}
    for each in (
        twice,
        {"state_dict": twice},
        {"model": twice},
        {"model": {"model.weight": WEIGHT, "weight": -WEIGHT}},
    ):
        np.testing.assert_equal(load_weights(blank(*twice), each).model, twice)


def test_rename():
    assert_loads({"ema": {"params": FLAT}, "step": np.int32(1)}, rename={"ema": ""})
    assert_loads({"net": FLAT, "net2": {"x": WEIGHT}}, rename={"net": ""})
    assert_loads({"module": {"net": FLAT}}, rename={"module.net.": ""})
    assert_loads({"model": {"x": WEIGHT}, "ema": FLAT}, rename={"ema.": ""})
    assert_loads({"weight": WEIGHT, "bias": FLAT["fc.bias"]}, rename={"": "fc"})
    assert_loads({**FLAT, "aux.weight": WEIGHT}, rename={"aux": None})
    assert_loads({"w": WEIGHT.T, "b": FLAT["fc.bias"]}, rename={"w": "fc.kernel", "b": "fc.bias"})
    assert_loads({"old": FLAT, "x": WEIGHT}, rename=lambda name: name[4:] or None)


def test_renaming_a_weight_to_kernel_does_not_change_its_layout():
    square = WEIGHT[:, :2]
    loaded = load_weights(blank("kernel", shape=(2, 2)), {"weight": square}, {"weight": "kernel"})
    np.testing.assert_equal(loaded.model["kernel"], square.T)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"rename": {"f": ""}}, "no name starts with 'f'.*they start with fc"),
        ({"rename": lambda name: "x"}, "fc.weight and fc.bias both become x"),
        ({"rename": lambda name: 3}, "must give a name or None"),
        ({"rename": "fc"}, "a function or a dict"),
        ({"convert": {"*.kernel": np.transpose}}, r"no name matches '\*.kernel'"),
        ({"convert": lambda name, array: [1]}, "must give an array"),
        ({"convert": {"fc.weight": lambda w: {"fc.bias": w[:, 0]}}}, "the source has too"),
        ({"variables": {}}, "variables="),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        load_weights(template(), FLAT, strict=False, **options)


def test_convert_takes_over_and_leaves_the_source_alone():
    def convert(name, array):
        array *= 2
        return array.T if name == "fc.weight" else None

    source = {**FLAT, "fc.weight": WEIGHT.T / 2}
    assert_loads(source, convert=convert)
    np.testing.assert_equal(source["fc.weight"], WEIGHT.T / 2)


def test_what_does_not_fit_is_named_or_listed():
    model = blank("fc.weight", "new.weight") | blank("head.weight", shape=(5, 3))
    source = {f"{layer}.weight": WEIGHT.copy() for layer in ("fc", "head", "old")}
    with pytest.raises(CheckpointError) as error:
        load_weights(model, source)
    assert str(error.value).splitlines()[1:4] == [
        "  missing: new.weight",
        "  misshapen: head.weight ((5, 3) in the model, (2, 3) in the source)",
        "  unused: old.weight",
    ]
    loaded = load_weights(model, source, strict=False)
    assert (loaded.missing, loaded.unused) == (["new.weight", "head.weight"], ["old.weight"])
    np.testing.assert_equal(loaded.model, model | {"fc.weight": WEIGHT})


@pytest.mark.parametrize("ours, shape", [("weight", (3, 2)), ("kernel", (2, 3))])
def test_what_fits_only_transposed_stops_even_a_lenient_load(ours, shape):
    with pytest.raises(CheckpointError, match=r"only if transposed.*convert="):
        load_weights(blank(ours, shape=shape), {"weight": WEIGHT}, strict=False)


@pytest.mark.parametrize("ours, theirs", [("int32", "float32"), ("f4", "c8"), ("f4", "int8")])
def test_a_cast_that_loses_the_meaning_is_refused(ours, theirs):
    with pytest.raises(CheckpointError, match="cast it by convert="):
        load_weights({"w": np.zeros(2, ours)}, {"w": np.ones(2, theirs)})


@pytest.mark.parametrize("shape", [(), (0, 3), (1, 1 << 21), (1500, 1000)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "complex128"])
def test_any_size_is_read_whole(tmp_path, shape, dtype):
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    save(path := tmp_path / "ours", {"weight": values})
    name = "kernel" if shape else "weight"
    new = load_weights({name: np.zeros(shape[::-1], np.result_type(dtype, "f4"))}, path).model
    np.testing.assert_array_equal(new[name], values.T)


@pytest.fixture
def sharded(tmp_path):
    places = {name: f"model-{i}-of-2.safetensors" for i, name in enumerate(FLAT, 1)}
    for name, shard in places.items():
        save_file({name: FLAT[name]}, tmp_path / shard)
    (tmp_path / "config.json").write_text("{}")
    (index := tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": places})
    )
    return index


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_by_their_index_or_folder(sharded, encoding):
    sharded.write_text(sharded.read_text(), encoding)
    assert_loads(sharded)
    assert_loads(str(sharded.parent))


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("model-1", "model-3", "model-3-of-2.safetensors: No such file"),
        ("model-1", "model-2", "has fc.weight in model-2-of-2.safetensors, which lacks it"),
        ("model-1", "../model-1", "must be beside it"),
        ("weight_map", "other", "has no weight_map"),
        ("}}", "}", "JSONDecodeError"),
    ],
)
def test_a_bad_index(sharded, old, new, cause):
    sharded.write_text(sharded.read_text().replace(old, new))
    with pytest.raises(CheckpointError, match=cause):
        load_weights(template(), sharded)


def test_load_says_what_takes_an_index_or_msgpack(sharded):
    (packed := sharded.with_name("flax_model.msgpack")).write_bytes(b"\x81\xa6params\x80")
    for path in (sharded, packed, sharded.parent):
        with pytest.raises(CheckpointError, match="use load_weights"):
            load(path)


def test_a_header_may_start_with_a_space(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}})
    write_raw(path := tmp_path / "spaced", b" " + header.encode(), WEIGHT.tobytes())
    np.testing.assert_equal(load(path), {"w": WEIGHT})
    np.testing.assert_equal(load_weights(blank("w"), path).model, {"w": WEIGHT})


def test_a_step_of_a_run(tmp_path):
    Checkpointer(tmp_path).save(7, {"model": FLAT, "optimizer": {"moment": WEIGHT}})
    assert_loads(tmp_path / "step-00000007")
    with pytest.raises(CheckpointError, match=r"name one of .* step-00000007"):
        load_weights(template(), tmp_path)
    flip(tmp_path / "step-00000007/state.safetensors", -30)
    with pytest.raises(CheckpointError, match="does not match its checksum"):
        load_weights(template(), tmp_path / "step-00000007")


@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "No such file"),
        (b"", "of no known kind"),
        (b"<!DOCTYPE html>", "of no known kind"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\2" + bytes(7) + b"{}", "holds no tensors"),
    ],
)
def test_what_is_no_file_of_weights(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "weights").write_bytes(content)
    with pytest.raises(CheckpointError, match=cause):
        load_weights(template(), tmp_path / "weights", strict=False)
