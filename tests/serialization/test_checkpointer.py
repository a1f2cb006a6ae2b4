import dataclasses
import random
import threading

import numpy as np
import pytest

from tests.libraries import to_numpy
from tests.serialization.helpers import assert_same, flip, rewrite
from xutils import metrics as M
from xutils import seeding
from xutils.evaluation import Evaluator
from xutils.serialization import Checkpointer, CheckpointError, load, save
from xutils.serialization.location import Local
from xutils.serialization.tree import encoding


class Tally:
    def __init__(self, count=0, limit=100):
        self.count, self.limit = count, limit

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]
        if self.count > self.limit:
            raise ValueError("over the limit")


def file_of(folder, step):
    return folder / f"step-{step:08d}" / "state.safetensors"


def fill(folder, losses, **options):
    checkpoints = Checkpointer(folder, **options)
    for step, loss in enumerate(losses):
        metrics = None if loss is None else {"loss": loss, "per class": np.ones(3)}
        checkpoints.save(step, {"w": np.full(4, step)}, metrics=metrics)
    return checkpoints


def restored(checkpoints, step="latest"):
    parts = {"w": np.full(4, -1)}
    step = checkpoints.restore(parts, step)
    assert (parts["w"] == step).all()
    return step


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(("mode", "best"), [("min", 2), ("max", 1)])
def test_the_last_and_the_best_are_kept(tmp_path, mode, best, background):
    options = {"keep": 2, "best": "loss", "mode": mode, "background": background}
    losses = [np.nan, np.array(0.9), 0.1, 0.1, None, 0.5, np.nan]
    assert fill(tmp_path, losses, **options).steps() == [best, 5, 6]
    later = Checkpointer(tmp_path, **options)
    assert [restored(later, step) for step in ("latest", "best", 5)] == [6, best, 5]
    later.save(10**9, {"w": np.ones(4)}, metrics={"loss": 0.5})
    assert later.steps() == [best, 6, 10**9]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("metrics", [None, {}])
@pytest.mark.parametrize("resumed", [False, True])
def test_the_best_stays_the_best_when_it_is_saved_again(tmp_path, background, metrics, resumed):
    options = {"keep": 1, "best": "loss", "mode": "min", "background": background}
    checkpoints = fill(tmp_path, [5, 3, 1], **options)
    if resumed:
        checkpoints.wait()
        checkpoints = Checkpointer(tmp_path, **options)
        restored(checkpoints)
    checkpoints.save(2, {"w": np.full(4, 2), "more": 1}, metrics=metrics)
    checkpoints.save(3, {"w": np.full(4, 3)}, metrics={"loss": 9})
    assert (checkpoints.steps(), restored(checkpoints, "best")) == ([2, 3], 2)
    assert load(file_of(tmp_path, 2))["more"] == 1


def test_a_best_that_cannot_be_read_just_now_is_neither_pruned_nor_replaced(tmp_path, monkeypatch):
    checkpoints, opened = fill(tmp_path, [1], keep=1, best="loss", mode="min"), Local.open

    def flaky(self):
        if self.path == file_of(tmp_path, 0):
            raise OSError("stale handle")
        return opened(self)

    with monkeypatch.context() as patch:
        patch.setattr(Local, "open", flaky)
        with pytest.raises(CheckpointError, match="stale handle"):
            checkpoints.save(0, {"w": 0})
        checkpoints.save(1, {"w": 0}, metrics={"loss": 9})
        with pytest.raises(CheckpointError, match="stale handle"):
            checkpoints.best_step()
    assert restored(checkpoints, "best") == 0


def test_the_best_step_and_the_metrics_are_read_without_loading(tmp_path):
    checkpoints = Checkpointer(tmp_path, best="loss", mode="min", background=True)
    assert checkpoints.best_step() is None
    with pytest.raises(CheckpointError, match="no checkpoint"):
        checkpoints.metrics()
    assert fill(tmp_path, [None, np.nan], best="loss", mode="min").best_step() is None
    checkpoints.save(2, {"w": np.ones(4)}, metrics={"loss": np.float32(0.25), "acc": 1})
    checkpoints.save(3, {"w": np.ones(4)}, metrics={"loss": 0.5, "per class": np.ones(3)})
    flip(file_of(tmp_path, 2))  # in the array, which is not read
    assert (checkpoints.best_step(), checkpoints.metrics()) == (2, {"loss": 0.5})
    assert_same(checkpoints.metrics("best"), {"loss": 0.25, "acc": 1.0})
    assert Checkpointer(tmp_path, best="loss", mode="max").best_step() == 3
    assert Checkpointer(tmp_path).metrics(0) == {}
    with pytest.warns(UserWarning, match="later steps"):
        checkpoints.save(2, {"w": np.ones(4)}, metrics={"loss": 0.75})
    assert (checkpoints.best_step(), checkpoints.metrics(2)) == (3, {"loss": 0.75})
    with pytest.raises(CheckpointError, match="no step 7"):
        checkpoints.metrics(7)
    with pytest.raises(ValueError, match="best="):
        fill(tmp_path / "unranked", [1]).best_step()


def test_a_step_that_is_listed_but_never_opens_is_an_error(tmp_path, monkeypatch):
    checkpoints = fill(tmp_path, [1], best="loss", mode="min")
    monkeypatch.setattr(Local, "open", lambda _: (tmp_path / "absent").open())
    for call in (checkpoints.best_step, checkpoints.metrics):
        with pytest.raises(CheckpointError, match="step-00000000"):
            call()


def test_nothing_is_deleted_unasked(tmp_path):
    notes = [
        tmp_path / "notes.txt",
        tmp_path / "step-00000000.old" / "a",
        tmp_path / "step-1" / "a",
    ]
    for note in notes:
        note.parent.mkdir(exist_ok=True)
        note.touch()
    assert fill(tmp_path, [None] * 3).steps() == [0, 1, 2]
    Checkpointer(tmp_path, keep=1).save(3, {"w": 0})
    assert all(note.exists() for note in notes)


def test_parts_of_every_kind(tmp_path, backend):
    @dataclasses.dataclass
    class Progress:
        epoch: int

    def run(n):
        history = [{"loss": 0.5, "iou": np.full(2, i)} for i in range(n)]
        return {
            "tally": Tally(n),
            "history": history,
            "losses": [backend(np.float32(i)) for i in range(n)],
            "stats": {f"key{i}": i for i in range(n)},
            "progress": Progress(n),
            "variables": {"w": backend(np.full(2, n, "f4"))},
            "epoch": n,
        }

    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(backend(3), run(3))
    for parts in (run(0), run(5)):
        own = dict(parts)
        assert checkpoints.restore(parts) == 3
        assert own["tally"].count == own["progress"].epoch == parts["epoch"] == 3
        assert_same([own["history"], own["stats"]], [run(3)["history"], run(3)["stats"]])
        assert [float(loss) for loss in own["losses"]] == [0, 1, 2]
        assert type(own["losses"][0]) is type(own["variables"]["w"]) is type(backend(0.0))
        assert to_numpy(own["variables"]["w"]).tolist() == [3, 3]


def test_parts_that_start_as_one_object_part_ways(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(0, {"weights": {"w": np.ones(2)}, "average": {"w": np.full(2, 2.0)}})
    start = {"w": np.zeros(2)}
    parts = {"weights": start, "average": start}
    checkpoints.restore(parts)
    assert (parts["weights"]["w"][0], parts["average"]["w"][0]) == (1, 2)


def test_global_generators_are_restored_only_when_they_are_a_part(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(0, {"random": seeding, "epoch": 1})
    draws = random.random(), np.random.rand()
    checkpoints.restore({"epoch": 0})
    assert (random.random(), np.random.rand()) != draws
    checkpoints.restore({"random": seeding})
    assert (random.random(), np.random.rand()) == draws


def test_an_evaluator_goes_on_and_refuses_other_metrics(tmp_path, path, backend):
    def evaluator(top_k=1):
        return Evaluator({"acc": M.Accuracy(top_k=top_k)}, jit=False)

    scores, first, second = backend(np.eye(3, dtype="f4")), evaluator(), evaluator()
    first.update(scores, backend([0, 1, 1]))
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(0, {"evaluator": first})
    checkpoints.restore({"evaluator": second})
    second.update(scores, backend([0, 1, 2]))
    assert list(second.compute().values()) == [5 / 6]
    with pytest.raises(CheckpointError, match="evaluator"):
        checkpoints.restore({"evaluator": evaluator(top_k=2)})
    save(path, first.state_dict())
    second.load_state_dict(load(path))
    assert second.compute() == first.compute()


def test_a_part_that_refuses_leaves_all_untouched(tmp_path):
    checkpoints = Checkpointer(tmp_path)
    checkpoints.save(0, {"history": [1], "a": Tally(5), "b": Tally(5)})
    parts = {"history": [], "a": Tally(1), "b": Tally(2, limit=3)}
    with pytest.raises(CheckpointError, match="does not fit b: ValueError: over the limit"):
        checkpoints.restore(parts)
    with pytest.raises(CheckpointError, match="missing: histroy"):
        checkpoints.restore({"a": parts["a"], "histroy": []})
    assert (parts["history"], parts["a"].count, parts["b"].count) == ([], 1, 2)


def test_the_latest_falls_back_to_the_newest_intact_one(tmp_path):
    fill(tmp_path, [None] * 4)
    flip(file_of(tmp_path, 3))
    file_of(tmp_path, 2).write_bytes(b"")
    checkpoints = Checkpointer(tmp_path, keep=2)
    with pytest.warns(UserWarning, match="older step 1.*00003.*checksum.*00002.*truncated"):
        assert restored(checkpoints) == 1
    with pytest.raises(CheckpointError, match="checksum"):
        restored(checkpoints, 3)
    checkpoints.save(4, {"w": np.full(4, 4)})
    assert checkpoints.steps() == [1, 4]  # the damaged ones do not count as kept
    for step in (1, 4):
        flip(file_of(tmp_path, step))
    with pytest.raises(CheckpointError, match="is intact"):
        restored(checkpoints)


def test_there_is_no_falling_back_from_a_mismatch_or_a_newer_format(tmp_path):
    checkpoints = fill(tmp_path, [None] * 2)
    checkpoints.save(2, {"w": np.zeros(5)})
    with pytest.raises(CheckpointError, match="misshapen"):
        restored(checkpoints)
    rewrite(file_of(tmp_path, 2), version="3")
    with pytest.raises(CheckpointError, match="newer"):
        restored(checkpoints)


def test_a_damaged_best_is_never_passed_over_in_silence(tmp_path):
    checkpoints = fill(tmp_path, [0.1, 0.2], best="loss", mode="min")
    flip(file_of(tmp_path, 0))
    with pytest.raises(CheckpointError, match="checksum"):
        restored(checkpoints, "best")
    flip(file_of(tmp_path, 0), 50)
    with pytest.warns(UserWarning, match="step 0 may have been the best"):
        assert restored(checkpoints, "best") == 1


def test_saving_below_later_steps_warns_once_and_keeps_both(tmp_path):
    Checkpointer(tmp_path).save(9, {"w": 0})
    with pytest.warns(UserWarning, match=r"later steps \[9\]") as caught:
        assert fill(tmp_path, [None] * 3, keep=1).steps() == [2, 9]
    assert len(caught) == 1


def test_a_background_write_saves_a_snapshot(tmp_path, backend, monkeypatch):
    changed, write = threading.Event(), encoding.write_container
    monkeypatch.setattr(
        encoding, "write_container", lambda *args: changed.wait(60) and write(*args)
    )
    parts = {"w": backend(np.ones(3, "f4")), "history": [1]}
    with Checkpointer(tmp_path, background=True) as checkpoints:
        checkpoints.save(0, parts)
        parts["w"] += 1
        parts["history"].append(2)
        changed.set()
    assert_same(load(file_of(tmp_path, 0)), {"w": np.ones(3, "f4"), "history": [1]})


def test_mistakes(tmp_path):
    with pytest.raises(CheckpointError, match=r"no checkpoint in .*misspelt"):
        restored(Checkpointer(tmp_path / "misspelt"))
    for options in ({"keep": 0}, {"best": "acc"}, {"mode": "max"}, {"best": "a", "mode": "top"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            Checkpointer(tmp_path, **options)
    checkpoints = fill(tmp_path, [None], best="loss", mode="min")
    for error, cause, call in [
        (CheckpointError, r"no step 7 .* \[0\]", lambda: restored(checkpoints, 7)),
        (CheckpointError, "value for 'loss'", lambda: restored(checkpoints, "best")),
        (ValueError, "best=", lambda: restored(fill(tmp_path / "unranked", [1]), "best")),
        (ValueError, "'last'", lambda: restored(checkpoints, "last")),
        (ValueError, "step must", lambda: checkpoints.save(1.5, {"w": 0})),
        (ValueError, "parts must", lambda: checkpoints.save(1, Tally())),
        (ValueError, "val/loss", lambda: checkpoints.save(1, {"w": 0}, metrics={"val/loss": 1})),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert checkpoints.steps() == [0]
