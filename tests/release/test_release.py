"""What users stored with a release opens, whole. The fixtures are never rewritten."""

import dataclasses
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats

import xutils as xu
from tests.libraries import ROOT
from tests.metrics.helpers import assert_same, flat, on
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from tests.release import subjects
from tests.release.additions import COMPLETE_SETS, pickles_in
from tests.release.subjects import FOLDER
from xutils import metrics as M
from xutils._engine import describe

ROWS = {row.name: row for row in (*TABLE, *HOST_TABLE)}
STATES = xu.serialization.load(FOLDER / "states.safetensors")
EXPECTED = xu.serialization.load(FOLDER / "expected.safetensors")
# Today's defaults that refuse an input with two readings, each with the reading that it had.
READINGS = {
    "class_axis=None": "class_axis=-1",
    "time_axis=None": "time_axis=-1",
    "from_logits=None": "from_logits=False",
    "tokenize=None": "tokenize='13a'",
    "channel_axis='auto'": "channel_axis=-3",
    "average='auto'": "average='macro'",
}
MARKS = {"numpy": (), "torch": pytest.mark.torch}
in_each_release = pytest.mark.parametrize(
    "folder",
    [FOLDER, *(release / "one-process" for release in COMPLETE_SETS)],
    ids=[release.name for release in (FOLDER, *COMPLETE_SETS)],
)


@pytest.fixture(scope="module")
def pickled():
    return pickles_in(FOLDER)


def todays_report():
    """The release gave Wilson's intervals of the slices' 2 and 1 right answers in 2."""
    low, high = np.transpose([stats.binomtest(hits, 2).proportion_ci(0.9) for hits in (2, 1)])
    return EXPECTED["report"] | {"by_group/low": low, "by_group/high": high}


def signatures_in(folder):
    """By name: the parameters as they are written, apart from the set of the keyword-only ones."""
    signatures = {}
    for line in (folder / "public_api.txt").read_text().splitlines():
        name, _, rest = line.partition("(")
        parameters = (
            re.split(r", (?=\*|/|\w+(?:=|,|$))", rest.removesuffix(")")) if rest[1:] else []
        )
        if parameters and parameters[-1].startswith("**"):  # which is not positional either
            parameters = (
                parameters if "*" in parameters else [*parameters[:-1], "*", parameters[-1]]
            )
        star = parameters.index("*") if "*" in parameters else len(parameters)
        signatures[name] = parameters[:star], set(parameters[star + 1 :])
    return signatures


@pytest.mark.parametrize(
    "listing", sorted(FOLDER.parent.glob("*/public_api.txt")), ids=lambda path: path.parent.name
)
def test_every_released_signature_is_still_there(listing):
    released, present = (signatures_in(folder) for folder in (listing.parent, ROOT / "tests"))
    for name, (positional, by_keyword) in released.items():
        assert all("=" in added for added in present[name][0][len(positional) :]), name
        for now, then in zip(present[name][0][: len(positional)], positional, strict=True):
            assert then in (now, now.partition("=")[0], READINGS.get(now)), name
        assert by_keyword <= present[name][1] | set(map(READINGS.get, present[name][1])), name
        assert all("=" in added for added in present[name][1] - by_keyword), name


@pytest.mark.parametrize("name", STATES)
def test_an_evaluators_state_opens_and_is_what_is_stored_today(name):
    loaded, fresh = (xu.Evaluator({"": ROWS[name].metric}) for _ in range(2))
    loaded.load_state_dict(STATES[name]["evaluator"])
    assert_same(dict(loaded.compute()), STATES[name]["reference"])
    fresh.update(**ROWS[name].inputs())
    fields = subjects.as_in_version_1(fresh.state_dict()["fields"])
    assert_same(fields, STATES[name]["evaluator"]["fields"])


def test_the_pure_states_open(backend, subtests):
    for name, stored in STATES.items():
        with subtests.test(name):
            result = ROWS[name].metric.compute(on(backend, stored[backend.name]))
            assert_same(flat(result), stored["reference"])


@pytest.mark.parametrize(
    "library",
    [pytest.param(name, marks=MARKS.get(name, pytest.mark.jax)) for name in subjects.RUNS],
)
@in_each_release
def test_a_run_resumes_from_its_checkpoint(library, folder):
    parts, outputs = subjects.run_of(library, seed=1)
    checkpoints = xu.serialization.Checkpointer(folder / library, best="ap", mode="max")
    assert checkpoints.restore(parts, "best") == 7
    found, expected = outputs(), xu.serialization.load(folder / "expected.safetensors")[library]
    if library == "torch":
        # The gradient of a bias before a batch norm is rounding error, which Adam makes a full
        # step of. That shifts a column by CPU model; the next test holds the bias itself.
        found, expected = found - found.mean(0), expected - expected.mean(0)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    assert parts["counter"].samples == 32
    assert_same(dict(parts["evaluator"].compute()), todays_report())


@pytest.mark.torch
@in_each_release
def test_a_torch_run_gets_back_every_stored_bit(folder):
    parts, _ = subjects.run_of("torch", seed=1)
    xu.serialization.Checkpointer(folder / "torch").restore(parts)
    restored = {f"model.{name}": tensor for name, tensor in parts["model"].state_dict().items()}
    for index, state in parts["optimizer"].state_dict()["state"].items():
        restored |= {f"optimizer.state.{index}.{name}": tensor for name, tensor in state.items()}
    stored = load_file(folder / "torch/step-00000007/state.safetensors")
    np.testing.assert_equal(
        {name: tensor.numpy() for name, tensor in restored.items()},
        {name: array for name, array in stored.items() if not name.startswith("evaluator.")},
    )


def test_a_run_folder_is_continued(tmp_path):
    with xu.training.RunFolder(shutil.copytree(FOLDER / "run", tmp_path / "run")) as run:
        run.log("époque 2")
        run.record({"loss": 0.25}, 20)
    assert run.history() == [
        {"step": 10, "valid/loss": 0.5, "valid/f1": [1.0, 0.25], "valid/note": "naïve"},
        {"step": 20, "loss": 0.25},
    ]
    assert (run.path / "log.txt").read_text("utf-8").splitlines() == ["époque 1", "époque 2"]


@pytest.mark.parametrize("name", STATES)
def test_a_pickled_metric_measures(pickled, name):
    metric, row = pickled["metrics"][name], ROWS[name]
    assert describe(metric) == describe(row.metric)
    assert {metric} == {dataclasses.replace(metric)}
    result = metric.compute(metric.update(metric.init(), **row.inputs()))
    assert_same(flat(result), STATES[name]["reference"])


def test_a_pickled_evaluator_goes_on(pickled):
    assert repr(M.Collection(pickled["suite"])) == repr(M.Collection(subjects.suite()))
    assert type(pickled["report"]) is xu.Report
    assert_same(dict(pickled["report"]), EXPECTED["report"])
    assert_same(dict(pickled["evaluator"].compute()), todays_report())
    twice = subjects.feed(subjects.feed(xu.Evaluator(subjects.suite())))
    assert_same(dict(subjects.feed(pickled["evaluator"]).compute()), dict(twice.compute()))


@pytest.mark.parametrize("folder", [FOLDER, *COMPLETE_SETS], ids=lambda folder: folder.name)
def test_other_pickled_objects_open(folder):
    pickled = pickles_in(folder)
    assert pickled["kinds"] == [M.kinds.Moments((2,), 3), M.kinds.Samples(capacity=4)]
    assert list(pickled["shard"]) == [("a", 0, True), ("b", 1, True)]
    assert pickled["checkpointer"].steps() == []
    assert type(pickled["error"]) is xu.serialization.CheckpointError
    assert pickled["counter"].total == 100
