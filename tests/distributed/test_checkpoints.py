"""Checkpoints that two real processes save, and that one, two or three restore."""

import json
import shutil
import signal

import numpy as np
import pytest
from safetensors import safe_open

import xutils as xu
from tests.distributed import jobs
from tests.distributed.programs import checkpoints as programs
from xutils import metrics as M
from xutils.serialization import Checkpointer, CheckpointError, load


def saved_by(rank, epoch):
    draw = np.random.RandomState(rank).rand()
    return {"weight": 499500, "own": rank + 1, "sums": [11, 2], "draw": draw, "epoch": epoch}


def test_each_process_gets_its_own_state_back(pair):
    for rank, outcomes in enumerate(pair[programs.saving]):
        assert outcomes == [([2, 3], 3, saved_by(rank, 3), [])] * 2


@pytest.mark.parametrize("name", ["plain", "background"])
def test_replicated_state_is_written_once_and_nothing_old_stays(pair, name):
    assert [path.name for path in sorted((pair.folder / name).iterdir())] == [
        ".xutils-job",
        "step-00000002",
        "step-00000003",
    ]
    (own_file,) = (pair.folder / name).glob("step-00000003/*/*.safetensors")
    with safe_open(own_file, "numpy") as file:
        assert "model.own" in file.keys()  # noqa: SIM118
        assert "model.weight" not in file.keys()  # noqa: SIM118


@pytest.mark.slow
def test_a_bucket_serves_as_the_folder_but_not_for_shards(engine, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_BUCKET", json.dumps([bucket.url, bucket.options]))
    job = jobs.run(engine, 2, [programs.saving_to_a_bucket], tmp_path / "job")
    for rank, (outcomes, refusal) in enumerate(job[programs.saving_to_a_bucket]):
        assert outcomes == [([2, 3], 3, saved_by(rank, 3), [])] * 2
        assert refusal.matches(CheckpointError, "sharded", "cannot go to a URL")
    assert sum(name.endswith(".safetensors") for name in bucket.names()) == 2 * 2 * 2


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_on_another_number_of_processes_every_sample_still_counts_once(job_of, engine, size):
    for rank, (step, contents, warned) in enumerate(job_of(engine, size)[programs.resizing]):
        new = {**saved_by(0, 3), "draw": np.random.RandomState(100 + rank).rand()}
        assert (step, contents) == (3, saved_by(rank, 3) if rank < 2 else new)
        assert ["['model', 'random'] differed" in text for text in warned] == [True] * (rank == 0)


def test_if_one_process_finds_its_file_damaged_all_take_an_older_step(pair):
    for rank, (step, contents, warned) in enumerate(pair[programs.damage]):
        assert (step, contents) == (1, saved_by(rank, 1))
        assert "restored the older step 1" in warned[0]


@pytest.mark.parametrize("name", ["full disk", "full disk in the background"])
def test_a_checkpoint_that_one_process_cannot_write_counts_on_none(pair, name):
    for rank, outcomes in enumerate(pair[programs.failures]):
        assert outcomes[name].matches(CheckpointError, "no room" if rank else "process 1")
        assert outcomes[f"after {name}"] == (1, saved_by(rank, 1))


@pytest.mark.parametrize(
    ("case", "kind", "phrase"),
    [
        ("object", CheckpointError, "its type, object, cannot be stored"),
        ("step", ValueError, "step is 3 on process 0 and 4 on process 1"),
        ("folder", CheckpointError, "all processes must share the folder"),
        ("alone", RuntimeError, "called Checkpointer.save while process 1 called barrier"),
        ("misfit", CheckpointError, "does not fit, so nothing was loaded"),
    ],
)
def test_one_processes_mistake_is_an_error_on_all(pair, case, kind, phrase):
    for outcomes in pair[programs.failures]:
        assert outcomes[case].matches(kind, phrase)
        assert outcomes["after misfit"] == (0, 0)


def test_a_local_checkpointer_waits_for_nobody(pair):
    assert pair[programs.local] == [0, 7]


def test_sharded_state_restores_onto_any_number_of_processes_and_trains_on(job, pair):
    saved = pair.result(programs.saving_shards, 0)
    first, second = saved["sharded"]
    for outcomes in job[programs.restoring_shards]:
        np.testing.assert_equal(outcomes["sharded"]["values"], first)
        np.testing.assert_equal(outcomes["whole"]["values"], saved["whole"])
        for outcome in outcomes.values():
            assert outcome["is sharded"]
            for value, expected in zip(outcome["trained on"], second, strict=True):
                np.testing.assert_allclose(value, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["sharded", "lr[0.1]"])
def test_sharded_state_restores_into_a_plain_model_with_no_set_up(pair, name):
    sharded = programs.sharded_for(pair.backend)
    parts = sharded.make(1, sharded=False)
    assert Checkpointer(pair.folder / name).restore(parts) == 2
    saved = pair.result(programs.saving_shards, 0)["sharded"][1]
    np.testing.assert_equal(sharded.values(parts), saved)


def test_an_altered_shard_is_noticed(pair, tmp_path):
    folder = shutil.copytree(pair.folder / "sharded", tmp_path / "run")
    files = [path for path in folder.glob(f"*2/*/{pair.backend}/**/*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    parts = programs.sharded_for(pair.backend).make(1, sharded=False)
    with pytest.warns(UserWarning, match="restored the older step 1.*was altered"):
        assert Checkpointer(folder).restore(parts) == 1


def test_a_single_file_cannot_hold_sharded_state(pair):
    for outcomes in pair[programs.saving_shards]:
        assert outcomes["refusal"].matches(CheckpointError, "save it with a Checkpointer")
    with pytest.raises(CheckpointError, match="restore it with a Checkpointer"):
        load(pair.folder / "sharded/step-00000001/state.safetensors")


@pytest.mark.slow
def test_when_a_process_dies_the_other_fails_and_the_last_checkpoint_restores(engine, tmp_path):
    job = jobs.run(engine, 2, [programs.dying], tmp_path / "job", timeout=10)
    assert job.codes[1] == -signal.SIGKILL
    (outcome,) = job.result(programs.dying, 0)
    assert outcome.matches(RuntimeError, "Checkpointer.save failed on process 0", "probably died")

    checkpoints = Checkpointer(job.folder / "run")
    parts = {"epoch": 0, "evaluator": xu.Evaluator({"sum": M.Sum()})}
    assert checkpoints.restore(parts) == 1
    assert (parts["epoch"], parts["evaluator"].compute()) == (1, {"sum": 11})
    checkpoints.save(3, parts)
    left = sorted(path.name for path in (job.folder / "run").iterdir())
    assert left == [".xutils-job", "step-00000001", "step-00000003"]
