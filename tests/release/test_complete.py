"""Each release's complete set opens, and gives the values that it gave when it was written.

`test_release.py` and `test_additions.py` also open the sets' checkpoints and lists of names.
"""

import csv
import functools
import io
import json
import pickle
import shutil

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, flat, on
from tests.release import complete, subjects
from tests.release.additions import COMPLETE_SETS, RELEASES, load_zipped, pickles_in
from tests.release.complete import SUBJECTS
from tests.release.test_additions import assert_reports
from tests.test_public_api import FLAGS
from xutils import metrics as M
from xutils._engine import describe
from xutils.serialization import Checkpointer, load, load_model, load_weights

each_library = pytest.mark.parametrize(
    "library",
    [
        pytest.param(name, marks=pytest.mark.torch if name == "torch" else pytest.mark.jax)
        for name in complete.NETS
    ],
)


@pytest.fixture(params=COMPLETE_SETS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@functools.cache
def states_in(folder):
    return load_zipped(folder / "states.safetensors.gz")


def test_this_version_has_a_complete_set():
    assert RELEASES / xu.__version__ in COMPLETE_SETS, "run python -m tests.release"


def test_the_set_has_a_state_of_each_metric_that_the_release_had(folder):
    states = [stored["state"] for stored in states_in(folder).values()]
    stored = {text.partition("(")[0] for state in states for text in state["metrics"].values()}
    listing = (folder / "public_api.txt").read_text()
    names = {metric.__name__ for metric in M.registered().values()}
    released = {name for name in names if f"xutils.metrics.{name}(" in listing}
    assert released
    assert released <= stored


def test_every_released_flag_is_still_there(folder):
    released, present = (path.read_text().splitlines() for path in (folder / FLAGS.name, FLAGS))
    assert set(released) <= set(present)


def test_the_states_open_and_go_on(folder, subtests):
    for name, stored in states_in(folder).items():
        with subtests.test(name):
            evaluator = SUBJECTS[name].evaluator()
            evaluator.load_state_dict(stored["state"])
            assert_reports(evaluator.compute(), stored["report"])
            evaluator.update(**SUBJECTS[name].halves()[1])
            assert_reports(evaluator.compute(), stored["final"])


def test_the_pickled_metrics_measure(folder, subtests):
    for name, stored in states_in(folder).items():
        with subtests.test(name):
            metric = pickle.loads(stored["pickle"].tobytes())
            assert describe(metric) == describe(SUBJECTS[name].metric)
            evaluator = xu.Evaluator({"m": metric})
            evaluator.update(**SUBJECTS[name].halves()[0])
            assert_reports(evaluator.compute(), stored["report"])


def test_the_pure_states_open(folder, backend, subtests):
    pure = {name: stored for name, stored in states_in(folder).items() if "pure" in stored}
    assert pure
    for name, stored in pure.items():
        with subtests.test(name):
            result = SUBJECTS[name].metric.compute(on(backend, stored["pure"][backend.name]))
            assert_same(flat(result, "m"), stored["report"])


def test_a_pickled_evaluator_goes_on(folder):
    pickled = pickles_in(folder)
    assert repr(pickled["collection"]) == repr(M.Collection(subjects.suite()))
    assert_reports(pickled["evaluator"].compute(), pickled["report"])
    twice = subjects.feed(subjects.feed(xu.Evaluator(subjects.suite())))
    assert_reports(subjects.feed(pickled["evaluator"]).compute(), twice.compute())


def test_pickled_reports_are_compared_with_each_other_and_with_new_ones(folder):
    pickled = pickles_in(folder)
    reports, stored = pickled["reports"], pickled["comparisons"]
    for systems in (reports, {**reports, "ours": complete.reports()["ours"]}):
        for name, comparison in complete.comparisons(systems).items():
            assert_reports(comparison, stored[name])
    assert_reports(xu.compare(pickled["system"], complete.system(1.0)), stored["runs"])
    assert [reports["base"][0].higher_is_better(name) for name in ("acc", "loss")] == [True, False]
    assert reports["base"][0].samples == 40


def test_a_pickled_comparison_keeps_what_it_knew_of_its_test(folder):
    pickled = pickles_in(folder)
    today = complete.comparisons(complete.reports())
    for name, comparison in pickled["comparisons"].items():
        assert str(comparison) == str(today[name])
    assert pickled["comparisons"]["runs"].units_needed("acc", 0.05) == pickled["units_needed"]


def test_a_pickled_loader_and_the_results_of_porting_open(folder):
    pickled = pickles_in(folder)
    assert list(pickled["loader"]) == [2, 3]
    assert (pickled["weights"].missing, pickled["weights"].unused) == (["bias"], ["head"])
    assert [layer.name for layer in pickled["layers"].findings] == ["hidden", "head"]
    assert "hidden" in str(pickled["layers"])


def test_a_folder_goes_on_keeping_its_best_step(folder, tmp_path):
    checkpoints = Checkpointer(shutil.copytree(folder / "ranked", tmp_path / "ranked"), keep=1)
    checkpoints.save(3, parts := {"weights": np.full(2, 3)}, metrics={"loss": 0.5})
    assert checkpoints.steps() == [1, 3]
    assert checkpoints.restore(parts, "best") == 1
    assert parts["weights"].tolist() == [1, 1]


def test_a_resumed_run_folder_is_resumed_again(folder, tmp_path):
    with xu.training.RunFolder(shutil.copytree(folder / "resumed-run", tmp_path / "run")) as run:
        run.log("époque 3")
        run.record({"loss": 0.125}, 10)
    assert run.history() == [{"step": 10, "loss": 0.125}]
    replaced = (run.path / "history.replaced.jsonl").read_text().splitlines()
    assert [json.loads(line)["loss"] for line in replaced] == [0.5, 0.25]
    assert (run.path / "log.txt").read_text("utf-8").split()[1::2] == ["0.5", "0.25", "3"]


def test_a_tree_opens(folder):
    np.testing.assert_equal(load(folder / "files/tree.safetensors"), complete.TREE)


def test_the_random_state_goes_on(folder):
    before = xu.seeding.get_state()
    try:
        xu.seeding.set_state(load(folder / "files/random.safetensors"))
        assert complete.draws() == load(folder / "files/expected.safetensors")["draws"]
    finally:
        xu.seeding.set_state(before)


def test_the_statistics_stand_for_the_real_side(folder):
    path, features = folder / "files/statistics.npz", complete.FEATURES
    with np.load(path) as stored:
        assert_same(dict(stored), {"mu": features.mean(0), "sigma": np.cov(features.T)})
    evaluator = xu.Evaluator({"fid": M.FrechetDistance(3, path)})
    evaluator.update(features + 2)
    assert evaluator.compute()["fid"] == pytest.approx(3 * 2**2)


def test_json_and_csv_keep_the_keys_and_columns_that_users_parse(folder):
    reports = complete.reports()
    stored = json.loads((folder / "files/report.json").read_text())
    today = json.loads(reports["base"][0].to_json())
    assert {key: today[key] for key in stored} == pytest.approx(stored)

    def cells(text):
        rows = csv.DictReader(io.StringIO(text))
        return {
            (row["system"], row["metric"], column): float(cell)
            for row in rows
            for column, cell in row.items()
            if cell and column not in ("system", "metric")
        }

    stored = cells((folder / "files/table.csv").read_text("utf-8"))
    today = cells(xu.table(reports, format="csv", baseline="base"))
    assert stored
    assert {key: today[key] for key in stored} == pytest.approx(stored)


@each_library
def test_a_model_is_built_again_from_its_file(folder, library):
    cls = type(complete.NETS[library](seed=1))
    net = load_model(folder / f"files/{library}-model.safetensors", cls)
    expected = load(folder / "files/expected.safetensors")[library]
    np.testing.assert_allclose(complete.outputs_of(net), expected, atol=1e-5)


@each_library
def test_the_weights_of_every_library_and_layout_load(folder, library, subtests):
    expected = load(folder / "files/expected.safetensors")
    for source in complete.NETS:
        for kind in ("model", "weights-torch", "weights-flax"):
            with subtests.test(f"{source}-{kind}"):
                path = folder / f"files/{source}-{kind}.safetensors"
                net = load_weights(complete.NETS[library](seed=1), path).model
                np.testing.assert_allclose(complete.outputs_of(net), expected[source], atol=1e-5)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::UserWarning:lightning.*", "ignore:.*LeafSpec")
def test_lightning_resumes_an_epoch(folder):
    pytest.importorskip("lightning")
    from tests.integrations.lightning_runs import Module, Resumable, loader, logged, trainer

    resumed, unbroken = (trainer(max_steps=6, max_epochs=None) for _ in range(2))
    module, path = Module(), folder / "lightning.ckpt"
    resumed.fit(module, loader(range(22), 4, Resumable), ckpt_path=path, weights_only=True)
    unbroken.fit(Module(), loader(range(22), 4, Resumable))
    assert module.trained == list(range(8, 22))
    assert logged(unbroken)
    assert logged(resumed) == pytest.approx(logged(unbroken))
