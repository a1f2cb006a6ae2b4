"""What users stored with the releases after the first opens, whole, and goes on."""

import dataclasses
import pickle
import shutil

import numpy as np
import pytest

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics.helpers import assert_same, flat, on
from tests.release import additions
from tests.release.additions import COMPLETE_SETS, FOLDER, SUBJECTS
from tests.release.subjects import as_in_version_1
from xutils import metrics as M
from xutils._engine import describe

STORED = additions.stored_metrics()
in_each_release = pytest.mark.parametrize(
    "folder",
    [FOLDER, *(release / "two-processes" for release in COMPLETE_SETS)],
    ids=[release.name for release in (FOLDER, *COMPLETE_SETS)],
)


def expected_in(folder):
    return xu.serialization.load(folder / "expected.safetensors")


def assert_reports(report, expected):
    assert list(report) == list(expected)
    texts = [name for name in expected if np.asarray(expected[name]).dtype.kind == "U"]
    for name in report:
        (np.testing.assert_equal if name in texts else assert_same)(report[name], expected[name])


def with_state_of(other, metrics):
    evaluator = xu.Evaluator(metrics)
    evaluator.load_state_dict(other.state_dict())
    return evaluator


def loaded(name):
    evaluator = SUBJECTS[name].evaluator()
    evaluator.load_state_dict(STORED[name]["state"])
    return evaluator


def test_every_registered_metric_has_a_stored_state():
    states = [each["evaluator"] for each in additions.first_states().values()]
    states += [each["state"] for each in STORED.values()]
    stored = {text.partition("(")[0] for state in states for text in state["metrics"].values()}
    ours = {x.__name__ for x in M.registered().values() if x.__module__.startswith("xutils.")}
    assert ours
    assert not ours - stored, "run python -m tests.release.write_additions tests/release/NEW"


@pytest.mark.parametrize("name", STORED)
def test_a_state_opens_and_goes_on_as_a_run_in_one_go(name):
    subject, evaluator = SUBJECTS[name], loaded(name)
    first, second = subject.halves()
    state, stored = evaluator.state_dict(), dict(STORED[name]["state"])
    fields = as_in_version_1(stored.pop("fields"))
    np.testing.assert_equal(as_in_version_1(state.pop("fields")), fields)
    np.testing.assert_equal(state, {**stored, "version": 2})
    assert_reports(evaluator.compute(), STORED[name]["report"])
    assert_same(as_in_version_1(subject.evaluator(first).state_dict()["fields"]), fields)
    evaluator.update(**second)
    in_one_go = subject.evaluator(first, second).compute()
    assert_reports(evaluator.compute(), STORED[name]["final"])
    assert_reports(in_one_go, STORED[name]["final"])
    assert evaluator.compute().samples == in_one_go.samples


@pytest.mark.parametrize(
    "name", ["running", "bootstrap", "quantile-histogram", "frechet_distance", "kendall"]
)
@pytest.mark.unoptimised
def test_each_newer_kind_of_state_goes_on_in_a_framework(framework, name):
    evaluator = loaded(name)
    evaluator.update(**on(framework, SUBJECTS[name].halves()[1]))
    assert_reports(evaluator.compute(), STORED[name]["final"])


def test_the_pure_states_open(backend, subtests):
    for name in [name for name in STORED if "pure" in STORED[name]]:
        with subtests.test(name):
            result = SUBJECTS[name].metric.compute(on(backend, STORED[name]["pure"][backend.name]))
            assert_same(flat(result, "m"), STORED[name]["report"])


@pytest.mark.parametrize("name", STORED)
def test_a_pickled_metric_measures(name):
    metric, subject = pickle.loads(STORED[name]["pickle"].tobytes()), SUBJECTS[name]
    assert describe(metric) == describe(subject.metric)
    assert {metric} == {dataclasses.replace(metric)}
    evaluator = xu.Evaluator({"m": metric})
    evaluator.update(**subject.halves()[0])
    if "bootstrap" in name:
        evaluator = with_state_of(evaluator, {"m": subject.metric})
    assert_reports(evaluator.compute(), STORED[name]["report"])


@pytest.mark.parametrize("name", [name for name in STORED if "bootstrap" in name])
def test_a_stored_bootstrap_computes_by_todays_method(name):
    metrics = {"m": pickle.loads(STORED[name]["pickle"].tobytes())}
    assert "method='auto'" in repr(metrics)
    stored, fresh = with_state_of(loaded(name), metrics).compute(), xu.Evaluator(metrics)
    fresh.update(**SUBJECTS[name].halves()[0])
    assert_reports(stored, fresh.compute())
    assert stored["m/value"] == pytest.approx(STORED[name]["report"]["m/value"])
    assert stored["m/high"] != pytest.approx(STORED[name]["report"]["m/high"])


def test_a_mean_that_never_counted_its_values_is_taken_for_no_proportion():
    metrics = {"m": M.Bootstrap(M.Mean()), "i": M.Interval(M.Mean())}
    evaluator = xu.Evaluator(metrics)
    evaluator.update(np.zeros(25))
    state = evaluator.state_dict()
    evaluator.load_state_dict({**state, "version": 1, "fields": as_in_version_1(state["fields"])})
    assert np.isnan([evaluator.compute()[key] for key in ("m/high", "i/high")]).all()


def test_other_pickled_objects_open():
    pickled = additions.pickles_in(FOLDER)
    a, b = additions.system(0), additions.system(1)
    assert repr(pickled["collection"]) == repr(M.Collection(additions.suite()))
    report = a.compute().with_prefix("val").with_class_names(list("wxyz"), "val/f1")
    first = with_state_of(pickled["evaluator"], additions.suite())
    comparisons = [xu.compare(own, b) for own in (a, first)]
    for comparison in comparisons:
        del comparison["f1/std_error"], comparison["f1/detectable"]  # which that release lacks
    for found, expected in [
        (pickled["report"], report),
        *[(pickled["comparison"], comparison) for comparison in comparisons],
    ]:
        assert (type(found), found.samples) == (xu.Report, 20)
        assert_reports(found, expected)
    assert (pickled["weights"].missing, pickled["weights"].unused) == (["bias"], ["head"])


@in_each_release
def test_one_process_takes_over_from_two(folder):
    parts = additions.parts_of_a_process()
    checkpoints = xu.serialization.Checkpointer(folder / "processes")
    with pytest.warns(UserWarning, match="2 processes"):
        assert checkpoints.restore(parts) == 7
    assert checkpoints.metrics() == {"loss": 0.5}
    assert parts["weights"]["kernel"].tolist() == [1, 2, 3]
    assert list(parts["loader"]) == expected_in(folder)["batches"]
    parts["evaluator"].update([100.0])
    assert parts["evaluator"].compute() == {"sum": 136, "median": 10}
    assert parts["evaluator"].compute().samples == 7


@in_each_release
def test_a_sharded_checkpoint_is_restored_whole(framework, folder):
    if framework.backend == "jax":
        pytest.importorskip("orbax.checkpoint")
    model = additions.sharded_model(framework.backend)
    parts = model.make(seed=1, sharded=False)
    assert (
        xu.serialization.Checkpointer(folder / f"sharded-{framework.backend}").restore(parts) == 7
    )
    np.testing.assert_equal(
        list(map(to_numpy, model.values(parts))), expected_in(folder)[framework.backend]
    )


@pytest.mark.parametrize("folder", [FOLDER, *COMPLETE_SETS], ids=lambda folder: folder.name)
def test_a_run_folder_is_continued_with_its_csv(tmp_path, folder):
    stored = (folder / "run/history.csv").read_text("utf-8").splitlines()
    run = xu.training.RunFolder(shutil.copytree(folder / "run", tmp_path / "run"), csv=True)
    run.rewind(10)
    run.record({"loss": 0.125}, 20)
    assert run.history() == [
        {"step": 10, "loss": 0.5},
        {"step": 10, "valid/f1": [1, np.inf], "valid/note": '=naïve, "so"'},
        {"step": 20, "loss": 0.125},
    ]
    lines = (run.path / "history.csv").read_text("utf-8").splitlines()
    assert lines == [*stored[:-1], stored[-1].replace("0.25", "0.125")]


def test_a_run_folder_of_the_first_release_gets_a_csv(tmp_path):
    shutil.copytree(additions.RELEASES / "65c0e29/run", tmp_path / "run")
    run = xu.training.RunFolder(tmp_path / "run", csv=True)
    assert (run.path / "history.csv").read_text("utf-8").splitlines() == [
        '"step","valid/loss","valid/f1/0","valid/f1/1","valid/note"',
        '10,0.5,1.0,0.25,"naïve"',
    ]
