"""Wrote the first release's fixtures. `python -m tests.release` writes those of a new one."""

import gzip
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np

import xutils as xu
from tests.libraries import ROOT, Library, to_numpy
from tests.metrics.helpers import flat, on
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from tests.release import subjects


def write_states(folder):
    states = {}
    for row in (*TABLE, *HOST_TABLE):
        evaluator = xu.Evaluator({"": row.metric})
        evaluator.update(**row.inputs())
        states[row.name] = {
            "evaluator": evaluator.state_dict(),
            "reference": {k: np.asarray(v) for k, v in flat(row.expected(row.inputs())).items()},
        }
        for backend in ("numpy", "torch", "jax"):
            batch = row.inputs() if row in HOST_TABLE else on(Library(backend), row.inputs())
            state = row.metric.update(row.metric.init(backend), **batch)
            states[row.name][backend] = {key: to_numpy(array) for key, array in state.items()}
    xu.serialization.save(folder / "states.safetensors", states)


def write_checkpoints(folder):
    expected = {}
    for library in subjects.RUNS:
        parts, outputs = subjects.run_of(library, seed=0)
        parts["counter"].advance(32)
        report = subjects.feed(parts["evaluator"]).compute()
        xu.serialization.Checkpointer(folder / library).save(7, parts, metrics=report)
        expected[library] = outputs()
    xu.serialization.save(folder / "expected.safetensors", {**expected, "report": dict(report)})


def write_run_folder(folder):
    with xu.training.RunFolder(folder / "run") as run:
        run.log("époque 1")
        run.record({"loss": 0.5, "f1": np.array([1.0, 0.25]), "note": "naïve"}, 10, prefix="valid")


def other_objects():
    return {
        "kinds": [xu.metrics.kinds.Moments((2,), 3), xu.metrics.kinds.Samples(capacity=4)],
        "shard": xu.distributed.shard_indices(2).of([("a", 0), ("b", 1)]),
        "checkpointer": xu.serialization.Checkpointer("/checkpoints", keep=2),
        "error": xu.serialization.CheckpointError("full disk"),
        "counter": xu.training.StepCounter(100, every={"save": 40}),
    }


def write_pickles(folder):
    evaluator = subjects.feed(xu.Evaluator(subjects.suite(), jit=False))
    kept = {
        "metrics": {row.name: row.metric for row in (*TABLE, *HOST_TABLE)},
        "suite": subjects.suite(),
        "evaluator": evaluator,
        "report": evaluator.compute(),
        **other_objects(),
    }
    (folder / "objects.pickle.gz").write_bytes(gzip.compress(pickle.dumps(kept), mtime=0))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    shutil.copy(ROOT / "tests/public_api.txt", folder)
    for write in (write_states, write_checkpoints, write_run_folder, write_pickles):
        write(folder)
