"""A pickle names each class and function by its path. Old paths resolve; new ones are public."""

import importlib
import inspect
import io
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import xutils as xu
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from tests.release.complete import torch_net
from tests.release.subjects import INPUTS
from tests.test_help import PUBLIC
from xutils import metrics as M
from xutils._moved import MOVED

RELEASED = (Path(__file__).parent / "51f920b/pickled_paths.txt").read_text().split()
PUBLIC_MODULES = {path.rpartition(".")[0] for path in PUBLIC} | {"xutils.reports"}


def modules_named_by(value):
    named = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    Reader(io.BytesIO(pickle.dumps(value))).load()
    return {module for module in named if module.startswith("xutils")}


def test_every_path_that_the_release_could_pickle_resolves():
    for path in RELEASED:
        assert pkgutil.resolve_name(path).__qualname__ == path.partition(":")[2]


def test_every_public_name_pickles_under_a_public_module():
    for path, value in PUBLIC.items():
        if inspect.ismodule(pkgutil.resolve_name(path.rpartition(".")[0])):
            assert modules_named_by(value) <= PUBLIC_MODULES, path


def test_what_objects_hold_pickles_under_public_modules_too(tmp_path):
    evaluator = xu.Evaluator({"b": M.Bootstrap(M.MAE()), "g": M.Grouped(M.MAE(), 2)})
    evaluator.update(np.arange(9.0), np.ones(9), group=np.arange(9) % 2)
    checkpointer = xu.serialization.Checkpointer(tmp_path, keep=2, best="loss", mode="min")
    checkpointer.save(1, {"x": np.ones(2)}, metrics={"loss": 1.0})
    kept = [
        [row.metric for row in (*TABLE, *HOST_TABLE)],
        (evaluator, evaluator.compute(), xu.compare(evaluator, evaluator)),
        (checkpointer, xu.serialization.Checkpointer(tmp_path, background=True)),
        xu.distributed.shard_indices(2).of([("a", 0), ("b", 1)]),
        xu.seeding.ResumableLoader([1, 2]),
    ]
    assert modules_named_by(kept) <= PUBLIC_MODULES


@pytest.mark.torch
def test_a_comparison_of_layers_pickles_under_public_modules():
    nets = [torch_net(seed) for seed in (0, 1)]
    comparison = xu.serialization.compare_layers(*nets, INPUTS, verbose=False)
    assert modules_named_by(comparison) <= PUBLIC_MODULES


def test_a_loader_that_the_release_pickled_goes_on():
    loader = xu.seeding.ResumableLoader([1, 2, 3])
    next(loader)
    del loader._draws, loader._logs_draws  # which the release did not have
    assert list(pickle.loads(pickle.dumps(loader))) == [2, 3]


@pytest.mark.parametrize(
    "old", [pytest.param(old, marks=[pytest.mark.jax] * ("jax" in old)) for old in MOVED]
)
def test_a_moved_module_hands_out_the_names_of_its_successor(old):
    forwarding, successor = (importlib.import_module(name) for name in (old, MOVED[old]))
    names = [name for name in vars(successor) if not name.startswith("__")]
    assert names
    assert all(getattr(forwarding, name) is getattr(successor, name) for name in names)
