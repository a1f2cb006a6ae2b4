"""A folder remembers its best step, whatever options the run resumes with."""

import json
import shutil
import uuid

import numpy as np
import pytest
import xxhash

import xutils as xu
from tests.serialization.helpers import flip, write_raw
from tests.serialization.test_checkpointer import file_of, restored
from xutils import metrics as M
from xutils.serialization import Checkpointer, CheckpointError
from xutils.serialization.location import Local

LOSS = {"best": "loss", "mode": "min"}
FIRST = {0: (0.5, 0.1), 1: (0.1, 0.2), 2: (0.9, 0.3), 3: (0.4, 0.4)}


def go_on(folder, scores, **options):
    """Save a step for each pair of loss and accuracy, and give the steps that are left."""
    with Checkpointer(folder, **{"keep": 1, **options}) as checkpoints:
        for step, pair in scores.items():
            metrics = pair and dict(zip(("loss", "acc"), pair, strict=False))
            checkpoints.save(step, {"w": np.full(4, step)}, metrics=metrics)
    return checkpoints.steps()


def as_released(folder):
    """Remove from each step the fields that earlier releases did not write."""
    for path in folder.glob("*/state.safetensors"):
        content = path.read_bytes()
        end = 8 + int.from_bytes(content[:8], "little")
        header = json.loads(content[8:end])
        fields = header["__metadata__"]
        fields.pop("xutils.retention", None)
        fields["xutils.checksum"] = "0" * 16
        fields["xutils.checksum"] = xxhash.xxh3_64_hexdigest(json.dumps(header).encode())
        write_raw(path, header, content[end:])


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("at_a_url", [False, True])
def test_a_resume_without_the_options_goes_on_keeping_the_best(tmp_path, background, at_a_url):
    if at_a_url:
        pytest.importorskip("fsspec")
    folder = f"memory://{uuid.uuid4().hex}/run" if at_a_url else tmp_path
    assert go_on(folder, FIRST, **LOSS) == [1, 3]
    assert go_on(folder, {4: None, 5: (0.3,)}, background=background) == [1, 5]
    assert restored(Checkpointer(folder), "best") == 1
    assert go_on(folder, {6: (0.05,), 7: (0.2,)}, background=background) == [6, 7]


def test_the_steps_alone_are_enough(tmp_path):
    go_on(tmp_path / "run", FIRST, **LOSS)
    shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    flip(file_of(tmp_path / "copy", 3), 50)
    assert go_on(tmp_path / "copy", {4: (0.3,)}) == [1, 4]


@pytest.mark.parametrize("metric", ["acc", "loss"])
def test_another_ranking_takes_over_and_the_former_best_stays_until_it_is_deleted(tmp_path, metric):
    go_on(tmp_path, FIRST, **LOSS)
    assert go_on(tmp_path, {4: (2, 2), 5: (1, 1)}, best=metric, mode="max") == [1, 4, 5]
    assert go_on(tmp_path, {6: (3, 3), 7: (1, 1)}) == [1, 6, 7]
    assert Checkpointer(tmp_path).best_step() == 6
    shutil.rmtree(file_of(tmp_path, 1).parent)
    assert go_on(tmp_path, {8: (0.2, 0), 9: (1, 1)}) == [6, 9]


def test_two_rankings_in_turn_keep_one_step_each(tmp_path):
    for step in range(8):
        ranking = LOSS if step % 2 else {"best": "acc", "mode": "max"}
        steps = go_on(tmp_path, {step: (abs(step - 2), -abs(step - 5))}, **ranking)
    assert steps == [2, 5, 7]


def test_a_run_that_goes_back_before_the_ranking_was_given_keeps_its_best(tmp_path):
    go_on(tmp_path, {0: None})
    go_on(tmp_path, {5: (0.1,), 7: (0.2,)}, keep=None, **LOSS)
    with pytest.warns(UserWarning, match="later steps"):
        assert go_on(tmp_path, {2: (0.5,), 8: (0.5,)}) == [5, 8]


@pytest.mark.parametrize(
    ("options", "width", "expected"),
    [
        ({}, 1, [1, 3, 5]),
        ({}, 2, [1, 3, 5]),
        (LOSS, 1, [1, 5]),
        ({"best": "loss", "mode": "max"}, 1, [1, 4, 5]),
        ({"best": "acc", "mode": "max"}, 2, [1, 3, 4, 5]),
    ],
)
def test_an_earlier_release_s_folder_loses_no_step_that_may_be_best(
    tmp_path, options, width, expected
):
    go_on(tmp_path, {step: pair[:width] for step, pair in FIRST.items()}, **LOSS)
    as_released(tmp_path)
    go_on(tmp_path, {4: (2, 2)}, **options)
    assert go_on(tmp_path, {5: (1, 1)}) == expected


def test_without_a_ranking_or_old_metrics_keep_is_all_that_counts(tmp_path):
    go_on(tmp_path, {0: None, 1: None}, keep=2)
    as_released(tmp_path)
    assert go_on(tmp_path, {2: (0.1,), 3: (0.5,)}) == [3]
    assert go_on(tmp_path, {4: (0.7,)}) == [4]


def test_a_resume_that_cannot_read_the_folder_just_now_loses_no_best(tmp_path, monkeypatch):
    go_on(tmp_path, FIRST, **LOSS)
    opened = Local.open

    def flaky(self):
        if self.name == "state.safetensors":
            raise OSError("stale handle")
        return opened(self)

    with monkeypatch.context() as patch:
        patch.setattr(Local, "open", flaky)
        go_on(tmp_path, {4: (0.3,)})
    assert 1 in go_on(tmp_path, {5: (0.3,)})


def test_another_run_s_step_does_not_inherit_the_score(tmp_path):
    go_on(tmp_path, {0: (0.5,), 1: (0.1,)}, keep=None, **LOSS)
    for restores in (False, True):
        go_on(tmp_path, {1: (0.1,)}, keep=None)
        checkpoints = Checkpointer(tmp_path, **LOSS)
        if restores:
            restored(checkpoints, 0)
        checkpoints.save(1, {"w": np.full(4, -1)})
        assert (checkpoints.metrics(1), checkpoints.best_step()) == ({}, 0)


def test_a_failed_save_does_not_make_the_step_this_run_s(tmp_path):
    go_on(tmp_path, {1: (0.1,)}, **LOSS)
    checkpoints = Checkpointer(tmp_path)
    with pytest.raises(CheckpointError):
        checkpoints.save(1, {"w": object()})
    checkpoints.save(1, {"w": 0})
    assert checkpoints.metrics(1) == {}


@pytest.mark.parametrize("value, kept", [(2.0, [2, 3]), (9.0, [3])])
def test_a_step_that_is_saved_again_keeps_its_score_with_its_arrays(tmp_path, value, kept):
    options = {"keep": 1, "best": "loss", "mode": "min"}
    Checkpointer(tmp_path, **options).save(2, {"w": np.full(2, 2.0)}, metrics={"loss": 0.1})
    again = Checkpointer(tmp_path, **options)
    again.save(2, {"w": np.full(2, value)})
    again.save(3, {"w": np.ones(2)}, metrics={"loss": 0.5})
    assert again.steps() == kept


def report_of(metric, error):
    evaluator = xu.Evaluator({"mae": metric})
    evaluator.update([0.5 * error, 1.5 * error], [0.0, 0.0])
    return evaluator.compute().with_prefix("val")


@pytest.mark.parametrize("wrap", [M.Bootstrap, M.Interval])
@pytest.mark.parametrize("options", [{}, {"best": "val/mae", "mode": "min"}])
def test_the_best_metric_may_get_an_interval_when_a_run_resumes(wrap, options, tmp_path):
    first = Checkpointer(tmp_path, keep=1, best="val/mae", mode="min")
    first.save(0, {"w": 0}, metrics=report_of(M.MAE(), 2))
    resumed = Checkpointer(tmp_path, keep=1, **options)
    for step, error in ((1, 1), (2, 3)):
        resumed.save(step, {"w": step}, metrics=report_of(wrap(M.MAE()), error))
    assert (resumed.steps(), resumed.best_step()) == ([1, 2], 1)
    assert resumed.metrics("best")["val/mae"] == 1


@pytest.mark.parametrize("metric", [M.MAE(), M.Bootstrap(M.MAE())])
def test_a_mode_that_would_keep_the_worst_step_is_refused(metric, tmp_path):
    checkpoints = Checkpointer(tmp_path, best="val/mae", mode="max")
    with pytest.raises(ValueError, match=r'lower .val/mae. is better.*mode="min"'):
        checkpoints.save(0, {"w": 0}, metrics=report_of(metric, 1))
    checkpoints.save(0, {"w": 0}, metrics=dict(report_of(metric, 1)))
    assert checkpoints.best_step() == 0
