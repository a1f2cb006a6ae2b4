"""NumPy's archives, lists in msgpack, and the advice in a mismatch's error."""

import zipfile

import ml_dtypes
import numpy as np
import pytest

from tests.serialization.helpers import assert_same
from xutils.serialization import CheckpointError, load, load_weights


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_an_npz_loads(savez, tmp_path):
    kernel = np.arange(6, dtype="f4").reshape(2, 3)
    arrays = {
        "fc/kernel": np.asfortranarray(kernel),
        "fc/bias": np.arange(3, dtype=">f4"),
        "t": 2.5,
    }
    savez(tmp_path / "a.npz", **arrays)
    model = {"fc": {"weight": np.zeros((3, 2), "f4"), "bias": np.zeros(3, "f4")}, "t": np.zeros(())}
    expected = {"fc": {"weight": kernel.T, "bias": np.arange(3, dtype="f4")}, "t": np.array(2.5)}
    for source in (tmp_path / "a.npz", tmp_path):
        assert_same(load_weights(model, source).model, expected)
    with pytest.raises(CheckpointError, match=r"numpy\.savez.*load_weights"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": np.ones(2)}, "a pickled object, which is never read"),
        (np.ones(2, ml_dtypes.bfloat16), "as NumPy stores bfloat16"),
        (np.array(["a", "b"]), "of the dtype <U1"),
    ],
)
def test_what_is_no_array_of_numbers_is_named(value, cause, tmp_path):
    model = {"w": np.zeros(2), "b": np.zeros(2)}
    for others in ({}, {"b": np.ones(2)}):
        np.savez(tmp_path / "a.npz", w=value, **others)
        with pytest.raises(CheckpointError, match=cause):
            load_weights(model, tmp_path / "a.npz")
    assert load_weights(model, tmp_path / "a.npz", strict=False).missing == ["w"]


def test_other_formats_are_named_in_the_error(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(2))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("model/config.json", "{}")
    np.savez(tmp_path / "whole.npz", w=np.ones(2))
    whole = (tmp_path / "whole.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-30])
    (tmp_path / "changed.npz").write_bytes(whole.replace(np.ones(2).tobytes(), bytes(16)))
    causes = {"a.npy": "one array", "a.zip": "unpack", "cut.npz": "truncated", "changed.npz": "CRC"}
    for name, cause in causes.items():
        with pytest.raises(CheckpointError, match=cause):
            load_weights({"w": np.zeros(2)}, tmp_path / name)


@pytest.mark.jax
@pytest.mark.parametrize("length", [1, 3, 20])
def test_msgpack_with_arrays_in_lists(length, tmp_path):
    from flax.serialization import msgpack_serialize

    def layers(fill):
        return [{"w": [np.full(2, fill * (i + 1), "f4")], "sizes": [1, 2]} for i in range(length)]

    for nest in (lambda tree: tree, lambda tree: {"layers": tree}):
        (tmp_path / "a").write_bytes(msgpack_serialize(nest(layers(1))))
        assert_same(load_weights(nest(layers(0)), tmp_path / "a").model, nest(layers(1)))


def advice(model, source):
    with pytest.raises(CheckpointError) as error:
        load_weights(dict.fromkeys(model, np.zeros(1)), {name: np.ones(1) for name in source})
    return str(error.value).splitlines()[-1]


def test_no_advice_leaves_layers_untrained_unawares():
    assert "rename=" in advice("ab", "ac") and "strict" not in advice("ab", "ac")
    assert "leave them untrained with strict=False" in advice("ab", "a")
    assert "Every weight was found" in advice("a", "ab")
