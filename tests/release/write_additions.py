"""Stores new metrics between two releases: `python -m tests.release.write_additions FOLDER`.

A folder gets the metrics that no other has. It is written once, on Linux with both frameworks.
"""

import gzip
import io
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import xutils as xu
from tests.distributed import jobs
from tests.libraries import Library, to_numpy
from tests.metrics.helpers import on
from tests.metrics.table import TABLE
from tests.release import additions
from xutils.metrics import BackboneFile


def write_zipped(path, content):
    path.write_bytes(gzip.compress(content, mtime=0))


class PortablePickler(pickle.Pickler):
    """Leaves out the path of a network's weights, which are also known by their digest."""

    def reducer_override(self, value):
        return (BackboneFile, (value.digest,)) if type(value) is BackboneFile else NotImplemented


def pickled(value):
    PortablePickler(file := io.BytesIO(), protocol=4).dump(value)
    return file.getvalue()


def pure_states(metric, batch):
    states = {}
    for backend in ("numpy", "torch", "jax"):
        state = metric.update(metric.init(backend), **on(Library(backend), batch))
        states[backend] = {key: to_numpy(array) for key, array in state.items()}
    return states


def write_subjects(path, subjects, scratch):
    stored = {}
    for name, subject in subjects.items():
        first, second = subject.halves()
        stored[name] = {
            "pickle": np.frombuffer(pickled(subject.metric), np.uint8),
            "state": subject.evaluator(first).state_dict(),
            "report": dict(subject.evaluator(first).compute()),
            "final": dict(subject.evaluator(first, second).compute()),
        }
        if name in [row.name for row in TABLE]:
            stored[name]["pure"] = pure_states(subject.metric, first)
    xu.serialization.save(scratch / "metrics", stored)
    write_zipped(path, (scratch / "metrics").read_bytes())


def write_metrics(folder, scratch):
    known = {*additions.first_states(), *additions.stored_metrics()}
    new = {name: subject for name, subject in additions.SUBJECTS.items() if name not in known}
    write_subjects(folder / "metrics.safetensors.gz", new, scratch)


def write_checkpoints(folder, scratch):
    expected = {}
    for backend in ("torch", "jax"):
        programs = [additions.save_sharded] + [additions.save_own_parts] * (backend == "torch")
        job = jobs.run(backend, 2, programs, scratch / backend)
        expected[backend] = job.result(additions.save_sharded, 0)
        if backend == "torch":
            expected["batches"] = job.result(additions.save_own_parts, 0)
        for run in {step.parent for step in job.folder.glob("*/step-*")}:
            # The job's mark names the machine.
            shutil.copytree(run, folder / run.name, ignore=shutil.ignore_patterns(".xutils-job"))
    xu.serialization.save(folder / "expected.safetensors", expected)


def write_run_folder(folder, scratch):
    with xu.training.RunFolder(folder / "run", csv=True) as run:
        run.record({"loss": 0.5}, 10)
        run.record({"f1": np.array([1.0, np.inf]), "note": '=naïve, "so"'}, 10, prefix="valid")
        run.record({"loss": 0.25}, 20)


def write_pickles(folder, scratch):
    a, b = additions.system(0), additions.system(1)
    kept = {
        "collection": xu.metrics.Collection(additions.suite()),
        "evaluator": a,
        "report": a.compute().with_prefix("val").with_class_names(list("wxyz"), "val/f1"),
        "comparison": xu.compare(a, b),
        "weights": xu.serialization.LoadedWeights({"w": np.ones(2)}, ["bias"], ["head"]),
    }
    write_zipped(folder / "objects.pickle.gz", pickle.dumps(kept, protocol=4))


def write_lightning(folder, scratch):
    from tests.integrations.lightning_runs import Module, Resumable, loader, trainer

    run = trainer(max_steps=2)
    run.fit(Module(), loader(range(22), 4, Resumable))
    run.save_checkpoint(folder / "lightning.ckpt")


WRITERS = (write_metrics, write_checkpoints, write_run_folder, write_pickles, write_lightning)

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for write in WRITERS:
        with tempfile.TemporaryDirectory() as scratch:
            write(folder, Path(scratch))
