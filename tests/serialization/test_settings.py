"""Saving a run's settings: namespaces, enums, configs and subclasses of scalars."""

import argparse
import enum
import types

import numpy as np
import pytest

from tests.serialization.helpers import assert_same
from xutils.serialization import (
    Checkpointer,
    CheckpointError,
    capture_init,
    copy_state,
    load,
    load_model,
    save,
    save_model,
)

Mode = enum.StrEnum("Mode", "FAST SLOW")
Level = enum.IntEnum("Level", "LOW HIGH")
Split = enum.Enum("Split", {"TRAIN": "train", "TEST": "test"})


class Shouting(str):
    def __str__(self):
        return self.upper()


class Configured:
    @capture_init
    def __init__(self, settings):
        self.settings = settings

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@pytest.mark.parametrize(
    ("value", "other", "stored"),
    [
        (Mode.SLOW, Mode.FAST, "slow"),
        (Level.HIGH, Level.LOW, 2),
        (Split.TEST, Split.TRAIN, "test"),
        (Shouting("quiet"), Shouting(""), "quiet"),
        (list(np.unique(["b", "a", "b"])), [np.str_("x"), np.str_("y")], ["a", "b"]),
        (np.bytes_(b"a"), np.bytes_(b"b"), b"a"),
        ({Split.TEST: np.ones(1)}, {Split.TEST: np.zeros(1)}, {"test": np.ones(1)}),
    ],
)
def test_it_comes_back_as_its_value_or_as_the_templates_type(path, value, other, stored):
    save(path, {"x": value})
    assert_same(load(path), {"x": stored})
    assert_same(load(path, like={"x": other}), {"x": value})
    assert_same(copy_state(value), value)


def test_an_enum_that_lost_the_member_is_a_mismatch(path):
    save(path, {"mode": "medium"})
    with pytest.raises(CheckpointError, match=r"mode .*'medium' is not a valid Mode"):
        load(path, like={"mode": Mode.FAST})


@pytest.mark.parametrize("cls", [argparse.Namespace, types.SimpleNamespace])
def test_a_namespace_needs_no_template_and_is_restored_in_place(tmp_path, path, cls):
    settings = cls(lr=0.1, shape=(2, 3), dtype="float32", inner=cls(names=["a"]))
    save(path, settings)
    assert_same(load(path), settings)
    save_model(path, Configured(settings))
    assert_same(load_model(path).settings, settings)

    Checkpointer(tmp_path / "run").save(1, {"settings": settings})
    present = cls(lr=1.0, new=True)
    Checkpointer(tmp_path / "run").restore({"settings": present})
    assert present == settings


def test_the_arrays_in_a_namespace_must_fit(path):
    save(path, argparse.Namespace(mean=np.ones(2)))
    assert load(path, like=argparse.Namespace(mean=np.zeros(2))).mean.tolist() == [1, 1]
    with pytest.raises(CheckpointError, match="misshapen: mean"):
        load(path, like=argparse.Namespace(mean=np.zeros(3)))


@pytest.mark.parametrize(
    "names",
    [np.array([["é", "=1+1"]], "U9"), np.array([b"a"]), np.array("one"), np.array([], "U1")],
)
def test_arrays_of_strings(path, names):
    save(path, {"names": names})
    assert_same(load(path), {"names": names})


def test_a_constructor_takes_numpys_strings_but_no_enum(path):
    save_model(path, Configured(list(np.unique(["b", "a"]))))
    assert load_model(path).settings == ["a", "b"]
    with pytest.raises(CheckpointError, match=r"settings .*Mode"):
        save_model(path, Configured(Mode.FAST))


def test_omegaconf(path):
    omegaconf = pytest.importorskip("omegaconf").OmegaConf
    config = omegaconf.create({"adam": {"betas": [0.9, "${beta}"]}, "beta": 0.99})
    save(path, config)
    assert_same(load(path), omegaconf.to_container(config, resolve=True))
    assert_same(load(path, like=omegaconf.create({"beta": 0.5})), config)


@pytest.mark.parametrize("name", ["ConfigDict", "FrozenConfigDict"])
def test_ml_collections(path, name):
    cls = getattr(pytest.importorskip("ml_collections"), name)
    content = {"dtype": "float32", "model": {"depth": 3}, "shape": (2, 3)}
    save(path, {"config": cls(content)})
    assert load(path) == {"config": content}
    assert_same(load(path, like={"config": cls({"dtype": "int8"})}), {"config": cls(content)})
