"""A state of version 1 counts as having stated the reading that it got, wherever it was stored."""

import gzip
import pickle

import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, flat
from tests.release import two_readings
from tests.release.subjects import as_in_version_1
from tests.release.two_readings import BINARY, FOLDER, OF_ARRAYS, SUBJECTS
from xutils import metrics as M

PICKLES = pickle.loads(gzip.decompress((FOLDER / "evaluators.pickle.gz").read_bytes()))
TODAY = {**SUBJECTS, "binary": (lambda: M.F1(threshold=0.5), BINARY)}


def todays_report(name):
    """The stored one, but for the intervals that have been corrected."""
    report = dict(pickle.loads(PICKLES[name])["report"])
    if name == "wrapped":  # no perplexity is below 1
        report["m/low"] = np.maximum(report["m/low"], 1)
    if name == "bootstrap":
        fresh = xu.Evaluator({"m": M.Bootstrap(M.Accuracy(class_axis=-1), 8)})
        fresh.update(**SUBJECTS[name][1])
        report = {**fresh.compute(), "m/value": report["m/value"]}
    return report


@pytest.mark.parametrize("name", SUBJECTS)
def test_each_subject_is_refused_today(name):
    make, batch = SUBJECTS[name]
    evaluator = xu.Evaluator({"m": make()})
    with pytest.raises(ValueError, match=r"[Pp]ass |hide "):
        evaluator.update(**batch)
        evaluator.compute()


@pytest.mark.parametrize("name", TODAY)
def test_a_state_and_a_pickled_evaluator_compute_what_they_did(name):
    stored, loaded = pickle.loads(PICKLES[name]), xu.Evaluator({"m": TODAY[name][0]()})
    loaded.load_state_dict(stored["state"])
    for evaluator in (loaded, stored["evaluator"], pickle.loads(pickle.dumps(loaded))):
        assert_same(dict(evaluator.compute()), todays_report(name))
        assert evaluator.compute().samples == stored["report"].samples
    assert (stored["state"]["version"], loaded.state_dict()["version"]) == (1, 2)


@pytest.mark.parametrize("name", [*OF_ARRAYS, "binary", "hindi"])
def test_a_pickled_metric_reads_new_batches_as_it_did(name):
    stored = pickle.loads(PICKLES[name])
    evaluator = xu.Evaluator({"m": stored["metric"]})
    evaluator.update(**TODAY[name][1])
    assert_same(dict(evaluator.compute()), todays_report(name))


def test_pure_states_in_a_checkpoint_fit_those_of_today(backend):
    parts = {"metrics": two_readings.pure_states(backend.name)}
    shapes = {name: {k: x.shape for k, x in own.items()} for name, own in parts["metrics"].items()}
    assert xu.serialization.Checkpointer(FOLDER / backend.name).restore(parts) == 7
    for name, state in parts["metrics"].items():
        assert {key: array.shape for key, array in state.items()} == shapes[name]
        result = OF_ARRAYS[name][0]().compute(state)
        assert_same(flat(result, "m"), todays_report(name))


IMAGES = dict(
    zip(("pred", "target"), np.random.default_rng(0).random((2, 2, 1, 4, 4)), strict=True)
)
QUERIES = {"pred": [0.9, 0.5, 0.8], "target": [0, 1, 1], "query": [0, 0, 1]}


@pytest.mark.parametrize(
    "metric,batch",
    [
        (M.Grouped(M.PSNR(data_range=1), 2), IMAGES | {"group": [0, 1]}),
        (M.PerSample(M.PSNR(data_range=1), capacity=3), IMAGES),
        (M.PerSample(M.Loss(keys=("a", "b"))), {"loss": {"a": [1.0, 2.0], "b": [3.0, 4.0]}}),
        (M.ByQuery(M.PerSample(M.MRR())), QUERIES),
    ],
)
def test_a_state_without_the_fields_for_regions_and_ids_opens(metric, batch, tmp_path):
    evaluator = xu.Evaluator({"m": metric})
    evaluator.update(**batch)
    state, expected = evaluator.state_dict(), dict(evaluator.compute())
    evaluator.load_state_dict({**state, "version": 1, "fields": as_in_version_1(state["fields"])})
    assert_same(dict(evaluator.compute()), expected)

    pure = metric.update(metric.init(), **batch)
    old = {name: x for name, x in pure.items() if not name.startswith(("id", "bad_regions"))}
    assert len(old) < len(pure)
    xu.serialization.save(tmp_path / "old.safetensors", old)
    for state in (old, xu.serialization.load(tmp_path / "old.safetensors", like=pure)):
        assert_same(flat(metric.compute(state), "m"), expected)


def test_the_keys_that_a_per_sample_loss_found_get_fields_for_ids():
    evaluator = xu.Evaluator({"m": M.PerSample(M.Loss())})
    evaluator.update(loss={"kl": np.array([1.0, 2.0])})
    state = evaluator.state_dict()
    evaluator.load_state_dict({**state, "version": 1, "fields": as_in_version_1(state["fields"])})
    assert evaluator.compute()["m/kl"].tolist() == [1, 2]


def test_a_state_of_version_2_must_have_its_counters():
    evaluator = xu.Evaluator({"m": M.Accuracy()})
    with pytest.raises(ValueError, match="fields of 'm'"):
        evaluator.load_state_dict({**pickle.loads(PICKLES["square"])["state"], "version": 2})


def test_the_samples_of_a_slice_are_unknown():
    report = pickle.loads(PICKLES["wrapped"])["evaluator"].compute()
    assert "4 samples" in xu.table(report)
    assert "sample" not in xu.table(report, "m/0")


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::UserWarning:lightning.*", "ignore:.*LeafSpec")
def test_lightning_resumes_an_epoch():
    pytest.importorskip("lightning")
    from sklearn.metrics import roc_auc_score

    from tests.integrations.lightning_runs import Resumable, loader, logged, trainer
    from tests.integrations.samples import LABELS, LOGITS

    run, path = trainer(max_steps=6, max_epochs=None), FOLDER / "lightning.ckpt"
    module = two_readings.lightning_module()
    run.fit(module, loader(range(22), 4, Resumable), ckpt_path=path, weights_only=True)
    assert module.trained == list(range(8, 22))
    expected = roc_auc_score(np.eye(3)[LABELS[:22]], LOGITS[:22])
    assert logged(run) == {"train/auroc": pytest.approx(expected)}
