"""Saving and rebuilding models, tested on a model that needs no framework."""

import copy
import inspect
import sys

import numpy as np
import pytest

from tests.serialization.helpers import rewrite
from xutils.serialization import (
    CheckpointError,
    capture_init,
    copy_state,
    deserialize_model,
    load_model,
    save,
    save_model,
    serialize_model,
    swap_state,
)


class Scale:
    @capture_init
    def __init__(self, size, gain=1.0, *, tags=None):
        self.weight, self.gain = np.zeros(size), gain
        if tags is not None:
            tags.append("seen")

    def state_dict(self):
        return {"weight": self.weight}

    def load_state_dict(self, state):
        self.weight[...] = state["weight"]


class WideScale(Scale):
    @capture_init
    def __init__(self, half, **options):
        super().__init__(2 * half)
        self.options = options


def test_the_outermost_call_is_kept_as_it_was_made():
    assert WideScale(2, a=1)._init_args_kwargs == ((2,), {"a": 1})
    assert Scale(1, tags=[])._init_args_kwargs == ((1,), {"tags": []})
    assert str(inspect.signature(Scale)) == "(size, gain=1.0, *, tags=None)"


def test_a_parents_arguments_are_not_taken_for_the_subclass():
    class Undecorated(Scale):
        def __init__(self, half):
            super().__init__(2 * half)

    with pytest.raises(TypeError, match=r"decorate Undecorated.__init__"):
        serialize_model(Undecorated(2))


def test_a_package_is_independent_and_left_unchanged(caplog):
    model = Scale(2, gain=3.0, tags=[])
    package = serialize_model(model)
    model.weight += 1
    assert list(package) == ["class", "args", "kwargs", "state"]
    assert not package["state"]["weight"].any()
    package["state"] = {"weight": np.full(2, 7.0)}
    package["kwargs"]["retired"] = True
    kwargs = copy.deepcopy(package["kwargs"])
    rebuilt = deserialize_model(package)
    assert (rebuilt.gain, rebuilt.weight.tolist()) == (3.0, [7, 7])
    assert package["kwargs"] == kwargs
    assert "'retired'" in caplog.text
    assert "retired" not in model._init_args_kwargs[1]
    with pytest.raises(TypeError, match="retired"):
        deserialize_model(package, strict=True)


def test_a_class_with_var_keywords_keeps_them_all():
    assert deserialize_model(serialize_model(WideScale(1, a=1))).options == {"a": 1}


def test_swap_state_puts_the_old_state_back_after_an_exception():
    model = Scale(2)
    best = copy_state(model)
    model.weight += 1
    with pytest.raises(KeyError), swap_state(model, best):
        assert not model.weight.any()
        raise KeyError
    assert model.weight.all()


def test_load_model_takes_overrides_by_name(path):
    save_model(path, Scale(2, 3.0))
    assert (type(load_model(path)), load_model(path).gain) == (Scale, 3.0)
    assert load_model(path, gain=4.0).gain == 4.0
    with pytest.raises(TypeError, match="gian"):
        load_model(path, gian=4.0)


def test_positional_arguments_follow_their_names(path):
    class Later(Scale):
        def __init__(self, size, bias=0.0, gain=1.0):
            super().__init__(size, gain)

    save_model(path, Scale(2, 3.0))
    assert load_model(path, Later).gain == 3.0


@pytest.mark.parametrize("model", [Scale(2, np.tanh), Scale(2, gain=[Scale(1)])])
def test_an_argument_that_cannot_be_stored_is_named(path, model):
    with pytest.raises(CheckpointError, match="args/gain"):
        save_model(path, model)
    assert not path.exists()


@pytest.mark.parametrize(
    ("module", "name"), [("colorsys", "Scale"), ("fractions", "Fraction"), ("builtins", "list")]
)
def test_a_file_cannot_choose_what_is_imported_or_called(path, monkeypatch, module, name):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    save_model(path, Scale(2))
    rewrite(path, **{"class": f'{{"dict": [["module", "{module}"], ["name", "{name}"]]}}'})
    with pytest.raises(CheckpointError, match=f"no class {module}.{name}"):
        load_model(path)
    assert "colorsys" not in sys.modules
    assert load_model(path, Scale).weight.shape == (2,)


def test_a_class_saved_from_a_script_is_found_once_imported(path):
    save_model(path, WideScale(2))
    rewrite(path, **{"class": '{"dict": [["module", "__main__"], ["name", "WideScale"]]}'})
    assert type(load_model(path)) is WideScale


def test_load_model_needs_a_model_file(path):
    save(path, Scale(2))
    with pytest.raises(CheckpointError, match="like=model"):
        load_model(path, Scale)


def test_a_model_at_a_url_with_storage_options(tmp_path):
    """This file system finds its folder only through the options."""
    options = {"path": str(tmp_path), "fs": pytest.importorskip("fsspec").filesystem("file")}
    (model := Scale(2, 3.0)).weight += 1
    save_model(url := "dir://model.safetensors", model, storage_options=options)
    loaded = load_model(url, storage_options=options, gain=4.0)
    assert (loaded.weight.tolist(), loaded.gain) == ([1, 1], 4.0)
    assert (tmp_path / "model.safetensors").is_file()
