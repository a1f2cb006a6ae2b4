"""What the fixtures after the first are made of: built the same way by the writer and the tests."""

import contextlib
import dataclasses
import functools
import gzip
import importlib
import pickle
import tempfile
from pathlib import Path

import numpy as np

import xutils as xu
from tests.metrics.helpers import take
from tests.metrics.host_table import HOST_TABLE
from tests.metrics.table import TABLE
from xutils import metrics as M

RELEASES = Path(__file__).parent
FOLDER = RELEASES / "2026-12"
COMPLETE_SETS = sorted(RELEASES.glob("[0-9]*.*.*"))
"""The folders that `python -m tests.release` wrote, each named after its version."""
_TABLES = {row.name: row for row in (*TABLE, *HOST_TABLE)}


@dataclasses.dataclass(frozen=True)
class Subject:
    """A metric and its samples. The stored state is that of the first half."""

    metric: M.Metric
    like: str
    """The row of the tables whose inputs it takes."""
    extras: dict = dataclasses.field(default_factory=dict)
    """Further inputs, which are repeated to the number of samples."""

    def halves(self):
        row = _TABLES[self.like]
        inputs = row.inputs() | {
            name: np.resize(values, (row.samples, *np.shape(values)[1:]))
            for name, values in self.extras.items()
        }
        return take(inputs, slice(row.samples // 2)), take(inputs, slice(row.samples // 2, None))

    def evaluator(self, *batches):
        evaluator = xu.Evaluator({"m": self.metric})
        for batch in batches:
            evaluator.update(**batch)
        return evaluator


def same_length(pred, target):
    return float(len(pred) == len(target))


_percentile = functools.partial(M.Bootstrap, method="percentile")  # which the stored reports have
_NAMES = ["ana", "bo", "çelik", "a name that needs a wider row than the others do"]
SUBJECTS = {name: Subject(row.metric, name) for name, row in _TABLES.items()} | {
    "grouped-names": Subject(M.Grouped(M.MAE(), names=tuple(_NAMES)), "mae", {"group": _NAMES}),
    "grouped-text": Subject(M.Grouped(M.WER(), names=("en", "de")), "wer", {"group": ["en", "de"]}),
    "bootstrap-positions": Subject(_percentile(M.MAE(), 8, seed=3), "mae"),
    "bootstrap-named_units": Subject(_percentile(M.WER(), 8), "wer", {"unit": _NAMES}),
    "bootstrap-by_query": Subject(_percentile(M.ByQuery(M.NDCG()), 8), "by_query"),
    "running-bootstrap": Subject(M.Running(_percentile(M.MAE(), 8), 2), "mae"),
    "running-counts": Subject(M.Running(M.F1(4), 3), "f1-classes"),
    "per_sample-named": Subject(M.PerSample(M.WER()).on(id="id"), "wer", {"id": _NAMES}),
    "quantile-capacity": Subject(M.Quantile(0.5, capacity=32), "quantile"),
    "frechet_distance-reference": Subject(
        M.FrechetDistance(3, {"mu": np.ones(3), "sigma": np.eye(3)}).on(target=None),
        "frechet_distance",
    ),
    "mean_of_each": Subject(M.mean_of_each(same_length), "wer"),
}


def load_zipped(path):
    """The files of states are zipped for their zeros."""
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch, "plain")
        plain.write_bytes(gzip.decompress(path.read_bytes()))
        return xu.serialization.load(plain)


def pickles_in(folder):
    return pickle.loads(gzip.decompress((folder / "objects.pickle.gz").read_bytes()))


def stored_metrics():
    """By subject, what `write_additions` stored in any folder."""
    stored = {}
    for path in sorted(RELEASES.glob("*/metrics.safetensors.gz")):
        stored |= load_zipped(path)
    return stored


def first_states():
    return xu.serialization.load(RELEASES / "65c0e29/states.safetensors")


def suite():
    return {"f1": _percentile(M.F1(4, average=None), 8), "acc": M.Accuracy()}


def system(shift):
    """An evaluator of one of several systems that saw the same samples."""
    scores = np.float32(np.sin(np.arange(80.0)).reshape(20, 4))
    labels, evaluator = np.arange(20) % 4, xu.Evaluator(suite())
    evaluator.update(scores + np.float32(shift * np.eye(4)[labels]), labels)
    return evaluator


class Shuffled:
    """A loader that draws from NumPy's global generator, whose stream never changes."""

    def __iter__(self):
        return iter(np.random.permutation(8).tolist())


def parts_of_a_process():
    return {
        "weights": {"kernel": np.zeros(3)},
        "evaluator": xu.Evaluator({"sum": M.Sum(), "median": M.Quantile(0.5)}),
        "loader": xu.seeding.ResumableLoader(Shuffled()),
    }


def sharded_model(backend):
    return importlib.import_module(f"tests.distributed.programs.sharded_{backend}")


# What two processes run. Each gives the values that a later run must find.


def save_own_parts(process):
    parts = parts_of_a_process()
    np.random.seed(process.rank)
    parts["weights"]["kernel"] += [1, 2, 3]
    parts["evaluator"].update(np.arange(3.0) + 10 * process.rank)
    next(parts["loader"])
    xu.serialization.Checkpointer(process.folder / "processes").save(
        7, parts, metrics={"loss": 0.5}
    )
    return list(parts["loader"])


def save_sharded(process):
    model = sharded_model(process.lib.backend)
    parts = model.make(seed=0)
    model.train(parts)
    # Orbax notes where it wrote, so that place gets a name that tells nothing of the machine.
    with contextlib.chdir(process.folder):
        xu.serialization.Checkpointer(f"/proc/self/cwd/sharded-{process.lib.backend}").save(
            7, parts
        )
    return model.values(parts)
