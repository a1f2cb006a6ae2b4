"""Buffering small batches changes nothing but the time and the last bits of a sum."""

import gc
import pickle
import weakref
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.metrics import f1_score, top_k_accuracy_score

import xutils as xu
from tests.libraries import Library, params
from tests.metrics.helpers import assert_same, flat, on, take
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils._engine.stage import Stage
from xutils.evaluation import _buffering
from xutils.evaluation._store import Place

RNG = np.random.default_rng(0)
SCORES, LABELS = np.float32(RNG.random((300, 4, 5))), RNG.integers(0, 5, (300, 4))
SUITE = {"acc": M.Accuracy(2), "f1": M.F1(5)}


pytestmark = pytest.mark.buffered


@pytest.fixture(params=params("numpy", "torch"))
def eager(request):
    return Library(request.param, request.config.getoption("device"))


@pytest.fixture(
    params=[*params("numpy", "torch", "jax"), pytest.param("far", marks=pytest.mark.jax)]
)
def backend(request, monkeypatch):
    """Each backend. "far" is JAX as on an accelerator, where a compiled step empties the buffer."""
    if request.param == "far":
        monkeypatch.setattr(Place, "is_cpu", property(lambda place: place.ops.xp is np))
    name = "jax" if request.param == "far" else request.param
    with Library(name, request.config.getoption("device")).active() as library:
        yield library


@pytest.fixture
def steps(monkeypatch):
    """A list of the metrics that each step has measured."""
    calls, step = [], Stage.step

    def counted(stage, ops, extent, state, *given, **options):
        calls.append(set(state))
        return step(stage, ops, extent, state, *given, **options)

    monkeypatch.setattr(Stage, "step", counted)
    return calls


def fed(backend, metrics, batches, **extras):
    evaluator = xu.Evaluator(metrics)
    for scores, labels in zip(SCORES[:batches], LABELS, strict=False):
        evaluator.update(
            backend(scores), backend(labels), **{n: backend(x) for n, x in extras.items()}
        )
    return evaluator


def test_a_loader_may_reuse_its_buffers_and_few_steps_run(eager, steps):
    evaluator, scores, labels = xu.Evaluator(SUITE), eager(SCORES[0]), eager(LABELS[0])
    for place in range(300):
        scores[...], labels[...] = eager(SCORES[place]), eager(LABELS[place])
        evaluator.update(scores, labels, mask=labels != 9)
    evaluator.update(scores[:1], labels[:1], mask=labels[:1] == 9)
    all_scores, truth = SCORES.reshape(-1, 5), LABELS.ravel()
    assert evaluator.compute() == pytest.approx(
        {
            "acc": top_k_accuracy_score(truth, all_scores),
            "f1": f1_score(truth, all_scores.argmax(-1), average="macro"),
        }
    )
    assert len(steps) < 10


def test_only_the_first_batch_is_measured_alone(eager, steps):
    fed(eager, SUITE, 5).compute()
    assert len(steps) == 2


@pytest.mark.torch
def test_batches_may_come_in_and_out_of_inference_mode():
    import torch

    evaluator, on_torch = xu.Evaluator(SUITE), Library("torch", "cpu")
    for place, batch in enumerate(zip(SCORES, LABELS, strict=True)):
        with torch.inference_mode(place % 3 < 2):
            evaluator.update(*map(on_torch, batch))
    assert evaluator.compute() == fed(on_torch, SUITE, 300).compute()


def test_every_way_to_the_state_sees_all_batches(backend):
    whole, other = xu.Evaluator(SUITE), xu.Evaluator(SUITE)
    whole.update(np.concatenate(SCORES[:9]), np.concatenate(LABELS[:9]))
    other.merge(fed(backend, SUITE, 9))
    for evaluator in (
        fed(backend, SUITE, 9),
        other,
        pickle.loads(pickle.dumps(fed(backend, SUITE, 9))),
    ):
        np.testing.assert_equal(evaluator.state_dict(), whole.state_dict())


def test_resetting_and_loading_forget_what_was_kept_back(backend):
    reset, loaded, first = fed(backend, SUITE, 9), fed(backend, SUITE, 9), fed(backend, SUITE, 1)
    reset.reset()
    loaded.load_state_dict(first.state_dict())
    assert np.isnan(reset.compute()["acc"])
    assert loaded.compute() == first.compute()


def test_a_mistake_is_raised_at_its_own_update_and_loses_nothing(backend):
    evaluator = fed(backend, SUITE, 9)
    for _ in range(2):
        with pytest.raises(ValueError, match="num_classes=5"):
            evaluator.update(backend(SCORES[0, :, :3]), backend(LABELS[0]))
    assert evaluator.compute() == fed(backend, SUITE, 9).compute()


def test_bad_labels_are_counted(backend):
    evaluator = fed(backend, SUITE, 9)
    evaluator.update(backend(SCORES[0]), backend(LABELS[0] * 0 + 5))
    with pytest.raises(ValueError, match="4 labels are not valid"):
        evaluator.compute()


def centred(pred, target=None):
    """Depends on which rows share a batch, so it must never see joined batches."""
    return pred - pred[:1]


@dataclass(frozen=True)
class Centred(M.SampleMean):
    def per_sample(self, batch, pred):
        return centred(pred)


@pytest.mark.parametrize(
    "metric",
    [M.Mean().on(values=centred), M.mean_of(lambda pred, target: centred(pred)), Centred()],
    ids=["source", "function", "class"],
)
def test_user_code_sees_each_batch_and_the_other_metrics_still_wait(backend, steps, metric):
    report = fed(backend, {"acc": M.Accuracy(), "own": metric}, 20).compute()
    assert report["own"] == pytest.approx(np.mean(SCORES[:20] - SCORES[:20, :1]), abs=1e-7)
    assert report["acc"] == pytest.approx(np.mean(SCORES[:20].argmax(-1) == LABELS[:20]))
    assert sum("acc" in names for names in steps) <= 2


def test_a_function_runs_once_at_its_own_update(eager):
    seen, scale = [], 0
    metrics = {
        "on": M.Sum().on(values=lambda pred: seen.append("on") or pred * scale),
        "of": M.mean_of(lambda pred, target: seen.append("of") or pred * scale),
    }
    evaluator = xu.Evaluator(metrics)
    for scale in range(1, 10):
        evaluator.update(eager(np.ones(2)), eager(np.zeros(2)))
        assert seen == ["on", "of"] * scale
    assert evaluator.compute() == {"on": 90, "of": 5}


def test_a_function_may_give_another_shape_each_time(eager):
    evaluator = xu.Evaluator({"sum": M.Sum().on(values=lambda pred: pred[pred > 2])})
    for labels in LABELS:
        evaluator.update(eager(labels))
    assert evaluator.compute()["sum"] == LABELS[LABELS > 2].sum()


def test_arguments_that_were_one_array_may_differ_later(backend):
    evaluator, same = xu.Evaluator({"mae": M.MAE()}), backend(np.ones(2))
    for target in [same] * 4 + [backend(np.zeros(2))] * 4 + [same] * 2:
        evaluator.update(same, target)
    assert evaluator.compute()["mae"] == pytest.approx(0.4)


LOSSES, COUNTS = np.float32(RNG.random(300)), RNG.integers(1, 9, 300)
MASKS, WEIGHTS = RNG.random((300, 4, 3)) < 0.5, np.float32(RNG.random((300, 4)))


@pytest.mark.parametrize(
    ("extras", "weights"),
    [
        ({}, np.ones(300)),
        ({"count": COUNTS}, COUNTS),
        ({"mask": MASKS}, MASKS.sum((1, 2))),
        ({"mask": MASKS[..., 0], "weights": WEIGHTS}, (MASKS[..., 0] * WEIGHTS).sum(1)),
    ],
    ids=["rows", "count", "tokens", "weights"],
)
@pytest.mark.parametrize("form", ["scalar", "float", "one element", "dict"])
def test_a_scalar_loss_is_a_value_and_a_weight(backend, steps, monkeypatch, extras, weights, form):
    monkeypatch.setattr(_buffering, "MAX_BATCHES", 8)
    loss = M.Loss(keys=("ce",) if form == "dict" else None)
    evaluator = xu.Evaluator({"all": M.Loss(), "last": M.Running(loss, 5)})
    for place, value in enumerate(LOSSES[:20]):
        forms = {
            "scalar": backend(value),
            "float": float(value),
            "one element": backend(value[None]),
        }
        given = {name: backend(array[place]) for name, array in extras.items()}
        loss = forms.get(form, {"ce": forms["scalar"]})
        evaluator.update(target=backend(LABELS[place]), loss=loss, **given)
    expected = [np.average(LOSSES[at], weights=weights[at]) for at in (slice(20), slice(15, 20))]
    assert [*evaluator.compute().values()] == pytest.approx(expected)
    assert len(steps) <= 4


def test_a_batchs_mean_loss_is_not_split_among_its_groups(backend):
    evaluator = xu.Evaluator({"loss": M.Grouped(M.Loss(), 2)})
    with pytest.raises(ValueError, match="group has shape"):
        evaluator.update(target=backend(LABELS[0]), loss=5.0, group=backend([0, 0, 1, 1]))


@pytest.mark.parametrize("extras", [{}, {"count": 4}])
def test_a_group_for_each_batch_counts_all_its_rows(backend, extras):
    evaluator = xu.Evaluator({"loss": M.Grouped(M.Loss(), 2)})
    for place in range(10):
        evaluator.update(target=backend(LABELS[0]), loss=1.0 * place, group=place % 2, **extras)
    assert evaluator.compute()["loss"].tolist() == [4, 5]
    assert "20 samples" in xu.table(evaluator.compute(), "loss/0")


@pytest.mark.parametrize(("extras", "rows"), [({"weights": 2.0}, 9), ({"mask": False}, 0)])
def test_single_rows_take_a_scalar_mask_or_weight(backend, extras, rows):
    evaluator = xu.Evaluator({"mae": M.MAE()})
    for _ in range(9):
        evaluator.update(backend(np.ones(1)), backend(np.zeros(1)), **extras)
    assert evaluator.compute().samples == rows


def test_a_scalar_target_gives_a_bootstrap_the_same_checksum(request):
    def state():
        evaluator = xu.Evaluator({"mean": M.Bootstrap(M.Mean())})
        for place in range(9):
            evaluator.update(values=np.ones(1), target=np.array(1.0 * place))
        return evaluator.state_dict()

    buffered = state()
    request.getfixturevalue("unbuffered")
    np.testing.assert_equal(buffered, state())


@pytest.mark.parametrize("extras", [{}, {"mask": np.arange(20) > 2}])
def test_rows_of_every_batch_are_checked_for_probabilities(backend, extras):
    evaluator, logits = xu.Evaluator({"ce": M.CrossEntropy()}), RNG.normal(size=(20, 5))
    for place in range(100):
        pred = np.float32(logits if place < 3 else softmax(logits, -1))
        evaluator.update(backend(pred), backend(np.zeros(20, int)), **extras)
    with pytest.raises(ValueError, match="from_logits=False"):
        evaluator.compute()


def test_user_code_that_changes_its_inputs_harms_no_other_metric(eager):
    scratch = eager(np.zeros(2))

    def halved(pred, target):
        pred /= 2
        scratch[...] = pred
        return scratch

    @dataclass(frozen=True)
    class Halved(M.SampleMean):
        def per_sample(self, batch, pred, target):
            return halved(pred, target)

    own = {"half": M.mean_of(halved), "whole": M.mean_of(lambda p, t: halved(2 * p, t))}
    evaluator = xu.Evaluator({"mse": M.MSE(), **own, "class": Halved()})
    for _ in range(9):
        evaluator.update(eager(np.full(2, 2.0)), eager(np.zeros(2)))
    assert evaluator.compute() == {"mse": 4, "half": 1, "whole": 2, "class": 1}


def test_a_users_wrapper_may_change_what_a_function_gets():
    @dataclass(frozen=True)
    class Shifted(M.Running):
        def measure(self, batch, values):
            return super().measure(batch, values=values + 1)

    (evaluator := xu.Evaluator({"m": Shifted(M.mean_of(lambda x: 2 * x), 2)})).update([1.0])
    assert evaluator.compute() == {"m": 4}


@pytest.mark.jax
@pytest.mark.parametrize("backend", ["far"], indirect=True)
def test_an_accelerator_traces_the_buffers_step_once(backend, steps, monkeypatch):
    monkeypatch.setattr(_buffering, "MAX_BATCHES", 2)
    report = fed(backend, {"own": M.mean_of(lambda pred, target: pred)}, 20).compute()
    assert (report["own"], len(steps)) == (pytest.approx(SCORES[:20].mean()), 1)


def test_numpys_error_settings_change_nothing(backend):
    evaluator = xu.Evaluator({"ce": M.CrossEntropy()})
    with np.errstate(all="raise"):
        for _ in range(3):
            evaluator.update(backend(np.float32([[60, -60]])), backend([1]))
        assert evaluator.compute()["ce"] == 120


@pytest.mark.parametrize("shape", [(1, 3), (4, 3), (12,)], ids=str)
def test_padding_in_a_later_batch_is_still_found(backend, shape):
    evaluator, tokens = xu.Evaluator({"loss": M.Loss()}), np.ones(shape, int)
    for place in range(9):
        evaluator.update(target=backend(tokens * (-100 if place == 6 else 1)), loss=backend(1.0))
    with pytest.raises(ValueError, match="padding"):
        evaluator.compute()


@pytest.mark.parametrize("shape", [(), (1,), (4,), (4, 5), (1, 5)], ids=str)
def test_masks_of_every_shape_hide_the_same_rows(backend, shape):
    evaluator, masks = xu.Evaluator({"sum": M.Sum()}), RNG.random((20, *shape)) < 0.3
    for scores, mask in zip(SCORES, masks, strict=False):
        evaluator.update(backend(scores), mask=backend(mask))
    kept = np.broadcast_to(masks.reshape(20, *shape, *[1] * (2 - len(shape))), (20, 4, 5))
    assert evaluator.compute()["sum"] == pytest.approx(SCORES[:20][kept].sum())
    assert evaluator.compute().samples == kept.any(-1).sum()


def test_batches_of_changing_sizes_keep_their_order(backend):
    metrics = {"each": M.PerSample(M.Mean()), "last": M.Running(M.Sum(), 3)}
    evaluator, sizes = xu.Evaluator(metrics), [2, 2, 2, 3, 2, 2, 3, 3, 3, 2**17, 2, 2, 2]
    batches = np.split(np.arange(sum(sizes), dtype=np.float32), np.cumsum(sizes)[:-1])
    for place, batch in enumerate(batches):
        (evaluator.step if place == 5 else evaluator.update)(backend(batch))
    np.testing.assert_array_equal(evaluator.compute()["each"], np.arange(sum(sizes)))
    assert evaluator.compute()["last"] == np.sum(batches[-3:])


@pytest.mark.parametrize("size", [4, 2**17])
@pytest.mark.parametrize("source", ["pred", lambda pred: 2 * pred], ids=["key", "function"])
def test_no_input_outlives_its_update(backend, size, source):
    """A reference cycle would hold an accelerator's memory until the garbage is next collected."""
    evaluator = xu.Evaluator({"sum": M.Sum().on(values=source)})
    gc.disable()
    try:
        for place in range(4):
            alive = weakref.ref(values := backend(np.ones(size, np.float32)))
            evaluator.update(values)
            del values
            assert alive() is None or (place == 0 and backend.name == "jax")  # JAX's own tracing
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_waits_too(backend, steps, dtype):
    evaluator, scores = (
        xu.Evaluator({"ce": M.CrossEntropy(), "loss": M.Loss()}),
        SCORES.astype(dtype),
    )
    for own, labels in zip(scores, LABELS, strict=True):
        evaluator.update(backend(own), labels, loss=backend(own[0, 0]))
    exact = scores.astype(float)
    losses = -np.take_along_axis(log_softmax(exact, -1), LABELS[..., None], -1)
    assert evaluator.compute() == pytest.approx(
        {"ce": losses.mean(), "loss": exact[:, 0, 0].mean()}
    )
    assert len(steps) < 6


@pytest.mark.jax
def test_inputs_may_be_donated_at_once():
    import jax

    evaluator, values = xu.Evaluator({"sum": M.Sum()}), jax.numpy.zeros(4)
    add_one = jax.jit(lambda x: x + 1, donate_argnums=0)
    for _ in range(300):
        evaluator.update(values)
        values, donated = add_one(values), values
        assert donated.is_deleted()
    assert evaluator.compute()["sum"] == 4 * sum(range(300))


def test_classes_along_the_first_axis_are_not_joined(backend):
    evaluator, scores = xu.Evaluator({"acc": M.Accuracy(class_axis=0)}), SCORES[:9, :, :4]
    for table in scores:
        evaluator.update(backend(table), backend(np.arange(4)))
    assert evaluator.compute()["acc"] == pytest.approx(np.mean(scores.argmax(1) == np.arange(4)))


@pytest.mark.sweep("far")
@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_every_metric_is_right_in_batches_of_one_layout(backend, row, monkeypatch):
    monkeypatch.setattr(_buffering, "MAX_BATCHES", 2)  # the fourth batch overwrites the second
    inputs, evaluator = (
        take(row.inputs(), slice(row.samples // 4 * 4)),
        xu.Evaluator({"": row.metric}),
    )
    for rows in np.split(np.arange(row.samples // 4 * 4), 4):
        evaluator.update(**on(backend, take(inputs, rows)))
    assert_same(dict(evaluator.compute()), flat(row.expected(inputs)))
    assert evaluator.compute().samples == 4 * len(rows)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_every_metric_waits_and_no_value_makes_it_raise_late(eager, steps, row):
    """A late error could not be undone, and would block every batch after it."""
    inputs, evaluator = take(row.inputs(), slice(2)), xu.Evaluator({"": row.metric})
    for value in (None, None, None, np.nan, np.inf, -1, 0.5, 10**6):
        with np.errstate(invalid="ignore"):
            odd = {name: np.full_like(x, np.float64(value or 0)) for name, x in inputs.items()}
        evaluator.update(**on(eager, inputs if value is None else odd))
    evaluator.state_dict()
    assert len(steps) == (9 if row.name in ("lpips", "dists") else 2)  # a network never waits


@pytest.mark.parametrize(
    "metric",
    [M.CosineSimilarity(), M.R2(5), M.KLDivergence(log_target=True, from_logits=True), M.AUROC(5)],
    ids=repr,
)
def test_single_vectors_are_not_joined_into_one(backend, metric):
    pred, target = SCORES[:20, 0], np.float32(SCORES[:20, 1] > 0.5)
    single, whole = xu.Evaluator({"": metric}), xu.Evaluator({"": metric})
    whole.update(pred, target)
    for vectors in zip(pred, target, strict=True):
        single.update(*map(backend, vectors))
    assert_same(dict(single.compute()), dict(whole.compute()))


def test_floats_that_are_no_labels_are_refused_at_their_own_update(eager):
    evaluator, labels = xu.Evaluator({"f1": M.F1(5)}), eager(np.float32([0, 1, 2]))
    for _ in range(3):
        evaluator.update(labels, labels)
    with pytest.raises(ValueError, match="threshold="):
        evaluator.update(labels / 2, labels)
    assert evaluator.compute()["f1"] == 1


@pytest.mark.parametrize("batches", [2, 4, 5, 131, 300])
def test_a_running_window_holds_the_last_updates_of_those_kept_back(backend, steps, batches):
    inner = {"sum": M.Sum(), "max": M.Max(), "std": M.Std(), "groups": M.Grouped(M.Sum(), 2)}
    metrics = {f"{name}{n}": M.Running(own, n) for name, own in inner.items() for n in (1, 3, 200)}
    evaluator, values = xu.Evaluator(metrics), LABELS[:batches]
    for batch in values:
        evaluator.update(backend(batch), group=backend(batch % 2))
    report = evaluator.compute()
    for n, last in [(n, values[-n:]) for n in (1, 3, 200)]:
        found = [report[f"{name}{n}"] for name in inner]
        assert found[:3] == pytest.approx([last.sum(), last.max(), last.std()])
        assert np.nan_to_num(found[3]).tolist() == [last[last % 2 == g].sum() for g in (0, 1)]
    assert len(steps) < 6


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: M.Running(metric, 7)])
def test_a_bootstrap_gives_each_row_the_same_bucket(backend, wrap, request):
    metrics = {"f1": wrap(M.Bootstrap(M.F1(5), 20))}
    buffered = fed(backend, metrics, 140, mask=np.array([True, False, True, True])).state_dict()
    request.getfixturevalue("unbuffered")
    alone = fed(np.asarray, metrics, 140, mask=np.array([True, False, True, True])).state_dict()
    np.testing.assert_equal(buffered, alone)
