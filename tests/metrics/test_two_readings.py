"""Where an input has two readings, the user hears of both, and an option chooses."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import xutils as xu
from tests.conftest import library_fixture
from tests.libraries import TORCH_COMPILERS
from tests.metrics import references as ref
from tests.metrics.helpers import assert_same, run
from xutils import metrics as M
from xutils.backend import arrays_for

compiling = library_fixture(*TORCH_COMPILERS, "jax")

rng = np.random.default_rng(0)
CLEAN, NOISE = rng.normal(size=(2, 4000, 2))
NOISY = CLEAN + 0.1 * NOISE * np.linalg.norm(CLEAN, axis=0) / np.linalg.norm(NOISE, axis=0)
CLASS = rng.integers(0, 3, 200)
LOGITS = np.float32(
    rng.normal(size=(200, 3)) + 2 * np.eye(3)[CLASS] + 5 * rng.normal(size=(200, 1))
)
SOFTMAX = special.softmax(np.float64(LOGITS), -1)


def one_hot_masks(labels):
    return np.moveaxis(np.eye(3, dtype=int)[[[labels]]], -1, 1)


MASKS = one_hot_masks([1, 2, 0, 1]), one_hot_masks([0, 1, 2, 0])  # every pixel is wrong
CUBES = rng.normal(size=(2, 3, 3)), rng.integers(0, 3, (2, 3))
GREYS = rng.random((2, 6, 12, 12))

# A maker of a metric, its inputs, the option that says what the default does, and the other one.
DOUBTS = {
    "stereo": (M.SISNR, (NOISY, CLEAN), {"time_axis": -1}, "time_axis=0"),
    "masks": (lambda **o: M.Dice(3, **o), MASKS, {"class_axis": -1}, "class_axis=1, threshold"),
    "tokens": (M.CrossEntropy, CUBES, {"class_axis": -1}, "class_axis=1"),
    "units": (
        M.BrierScore,
        (SOFTMAX[..., None], np.eye(3)[CLASS, :, None]),
        {"class_axis": -1},
        "another axis",
    ),
    "mixtures": (
        lambda **o: M.PermutationInvariant(M.si_snr, **o),
        rng.normal(size=(2, 130, 2, 8)),
        {"time_axis": -1},
        "time_axis=0",
    ),
    "greys": (lambda **o: M.PSNR(data_range=1, **o), GREYS, {"channel_axis": -3}, "axis=None"),
    "logits": (lambda **o: M.AUROC(3, **o), (LOGITS, CLASS), {"from_logits": False}, "=True"),
    "bins": (
        lambda **o: M.AUROC(3, bins=64, score_range=(-32, 32), **o),
        (LOGITS, CLASS),
        {"from_logits": False},
        "=True",
    ),
    "sigmoids": (
        lambda **o: M.AveragePrecision(3, bins=64, **o),
        (special.expit(LOGITS), CLASS),
        {"from_logits": False},
        "=True",
    ),
}


def evaluated(lib, metric, inputs, **options):
    evaluator = xu.Evaluator({"": metric}, **options)
    evaluator.update(*map(lib, inputs))
    return evaluator


@pytest.mark.parametrize("name", DOUBTS)
def test_the_warning_names_both_and_stating_the_default_silences_it(backend, name):
    make, inputs, default, other = DOUBTS[name]
    ((option, value),) = default.items()
    stated = evaluated(backend, make(**default), inputs)
    for metric in (make(), dataclasses.replace(make()), pickle.loads(pickle.dumps(make()))):
        with pytest.warns(
            UserWarning, match=f"(?=.*state {option}={value})(?=.*{other})"
        ) as caught:
            assert evaluated(backend, metric, inputs).compute() == stated.compute()
        assert [warning.filename for warning in caught] == [__file__]
    for metric in (make(**default).on(weights=None), copy.deepcopy(make(**default))):
        assert evaluated(backend, metric, inputs).compute() == stated.compute()


@pytest.mark.parametrize("name", DOUBTS)
def test_stating_the_default_is_no_difference(name):
    make, inputs, default, _ = DOUBTS[name]
    with pytest.warns(UserWarning, match="state"):
        (unstated := evaluated(np.asarray, make(), inputs)).compute()
    stated = xu.Evaluator({"": make(**default)})
    stated.load_state_dict(unstated.state_dict())
    stated.merge(unstated)
    assert stated.compute() == pytest.approx(
        evaluated(np.asarray, make(**default), inputs).compute()
    )
    assert make(**default) == make()


def test_a_step_that_was_compiled_before_warns_as_well(compiling):
    evaluated(compiling, M.SISNR(time_axis=-1), (NOISY, CLEAN), jit=True)
    for _ in range(2):
        with pytest.warns(UserWarning, match="time_axis=0"):
            evaluated(compiling, M.SISNR(), (NOISY, CLEAN), jit=True)
        with pytest.warns(UserWarning, match="Interval 'snr': .*time_axis=0"):
            metrics, weight = {"snr": M.Interval(M.SNR())}, compiling(1.0)
            xu.evaluate(lambda w, x: w * x, [(NOISY, CLEAN)], metrics, variables=weight, jit=True)


def test_a_warning_does_not_stop_the_users_own_compilation(compiling):
    pred, target, metric = compiling(NOISY), compiling(CLEAN), M.SNR()
    jit, expected = arrays_for(pred)[0].compiler.jit, M.snr(pred, target, time_axis=-1)
    with pytest.warns(UserWarning, match="time_axis=0"):
        assert_same(jit(M.snr)(pred, target), expected, rtol=1e-4)
    with pytest.warns(UserWarning, match="SNR: .*time_axis=0"):
        state = jit(metric.update)(metric.init(pred), pred, target)
    assert_same(metric.compute(state), expected.mean())


def test_a_warning_that_is_an_error_changes_nothing(backend):
    evaluator = xu.Evaluator({"snr": M.SNR(), "each": M.mean_of_each(lambda pred, target: 1)})
    with pytest.raises(UserWarning):
        evaluator.update(backend(NOISY), backend(CLEAN))
    assert np.isnan(list(evaluator.compute().values())).all()


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (M.si_snr, "stereo"),
        (M.cross_entropy, "tokens"),
        (M.accuracy, "tokens"),
        (lambda *images, **o: M.ssim(*images, data_range=1, **o), "greys"),
        (lambda *inputs, **o: M.auroc(*inputs, num_classes=3, **o), "logits"),
    ],
)
def test_the_functions_warn_alike(backend, function, name):
    _, inputs, default, other = DOUBTS[name]
    with pytest.warns(UserWarning, match=other):
        result = function(*map(backend, inputs))
    assert_same(result, function(*map(backend, inputs), **default))


def test_stereo_as_soundfile_reads_it(lib):
    assert_same(run(lib, M.SNR(time_axis=0), NOISY, CLEAN), 20.0)
    expected = ref.si_snr(NOISY.T, CLEAN.T)
    assert_same(M.si_snr(lib(NOISY), lib(CLEAN), time_axis=0), expected)
    assert_same(run(lib, M.SISNR(time_axis=0), NOISY, CLEAN), expected.mean())
    assert expected.mean() == pytest.approx(20, abs=0.05)
    assert_same(run(lib, M.SNR(time_axis=0), NOISY[:, :1], CLEAN[:, 0]), 20.0)
    with pytest.raises(ValueError, match="time_axis=2 is no axis"):
        M.snr(lib(NOISY), lib(CLEAN), time_axis=2)


def test_one_hot_masks(lib):
    assert run(lib, M.Dice(3, class_axis=1, threshold=0.5), *MASKS) == 0
    with pytest.raises(ValueError, match="pass class_axis=1"):
        run(lib, M.Dice(3), *[1.0 * mask for mask in MASKS])
    with pytest.raises(ValueError, match=r"num_classes=5 scores.*cast it to integers"):
        run(lib, M.Dice(5, class_axis=1), *[1.0 * mask for mask in MASKS])


def test_a_batch_as_long_as_the_classes_are_many_is_no_doubt(lib):
    maps = rng.integers(0, 2, (2, 2, 4, 5))
    assert_same(run(lib, M.Dice(2), *maps), sk.f1_score(*maps.reshape(2, -1), average="macro"))


def test_leaving_out_the_background_of_one_hot_masks(lib):
    masks = one_hot_masks([1, 2, 1, 2]), one_hot_masks([1, 2, 2, 1])
    options = {"threshold": 0.5, "class_axis": 1}
    assert run(lib, M.Precision(3, classes=(1, 2), **options), *masks) == 0.5
    for metric in (
        M.Precision(3, ignore_index=0, **options),
        M.AUROC(3, class_axis=1, ignore_index=0),
    ):
        with pytest.raises(ValueError, match=r"all negatives.*classes="):
            run(lib, metric, *masks)
    with pytest.warns(UserWarning, match="all negatives.*mask="):
        assert run(lib, M.Accuracy(threshold=0.5, ignore_index=0), [0.9, 0.9], [1, 0]) == 1


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
@pytest.mark.parametrize(
    ("metric", "reference"),
    [(M.Precision, sk.precision_score), (M.F1, sk.f1_score), (M.IoU, sk.jaccard_score)],
)
def test_classes_are_scikit_learns_labels(backend, metric, reference, average):
    expected = reference(CLASS, LOGITS.argmax(-1), average=average, labels=[2, 0])
    assert_same(run(backend, metric(3, average, classes=np.array([2, 0])), LOGITS, CLASS), expected)
    truth = np.eye(3, dtype=int)[CLASS]
    expected = reference(truth, LOGITS > 0, average=average, labels=[1, 2])
    result = run(backend, metric(3, average, threshold=0, classes=range(1, 3)), LOGITS, truth)
    assert_same(result, expected)


@pytest.mark.parametrize("classes", [(), (1, 1), (3,), (-1,), (True, False), 2, "12"])
def test_bad_classes_are_refused(classes):
    with pytest.raises(ValueError, match="distinct numbers from 0 to 2"):
        M.Dice(3, classes=classes)


def test_a_models_logits_are_ranked_by_their_softmax(backend):
    batches = [(LOGITS[:120, :2], CLASS[:120] % 2), (LOGITS[120:, :2], CLASS[120:] % 2)]
    chances = special.softmax(np.float64(LOGITS[:, :2]), -1)[:, 1]
    metrics = {"a": M.AUROC(2, from_logits=True)}
    report = xu.evaluate(lambda w, x: w * x, batches, metrics, variables=backend(np.float32(1)))
    assert report["a"] == pytest.approx(sk.roc_auc_score(CLASS % 2, chances), rel=1e-9)


def test_curves_of_logits_have_probabilities_for_thresholds(lib):
    assert_same(
        run(lib, M.ROCCurve(3, from_logits=True), LOGITS, CLASS),
        {str(c): ref.roc_points(SOFTMAX[:, c], c == CLASS) for c in range(3)},
    )
    assert_same(
        run(lib, M.PrecisionRecallCurve(from_logits=True), LOGITS[:, 0], CLASS % 2),
        ref.pr_points(special.expit(np.float64(LOGITS[:, 0])), CLASS % 2),
    )
    expected = sk.roc_auc_score(np.eye(3)[CLASS], np.floor(SOFTMAX * 8))
    assert_same(run(lib, M.AUROC(3, bins=8, from_logits=True), LOGITS, CLASS), expected)


def test_confident_logits_make_no_ties(lib):
    margins, truth = np.float32([900, 800, 700, -700, -800, -900]), [1, 1, 0, 0, 0, 0]
    assert run(lib, M.AUROC(from_logits=True), margins, truth) == 1
    for ruled_out in (-np.inf, -2000):
        logits = np.float32([0 * margins, margins, 0 * margins + ruled_out]).T
        assert run(lib, M.AUROC(3, None, from_logits=True), logits, truth)[:2].tolist() == [1, 1]
    sure = [[0, -np.inf], [-np.inf, 0], [0.0, 1.0]]
    assert run(lib, M.AveragePrecision(2, from_logits=True), sure, [0, 1, 0]) == 1


def test_one_hot_targets_beside_logits_could_be_multilabel(backend):
    with pytest.warns(UserWarning, match="one-hot.*integer labels"):
        result = run(backend, M.AUROC(3, from_logits=True), LOGITS, np.eye(3)[CLASS])
    assert_same(result, sk.roc_auc_score(np.eye(3)[CLASS], LOGITS))


def test_probabilities_and_multilabel_scores_are_no_doubt(backend):
    padded = np.where(np.arange(200)[:, None] < 190, np.float16(SOFTMAX), 9)
    for bins in (None, 4096):
        metric = M.Grouped(M.AUROC(3, bins=bins), 1)
        result = run(backend, metric, padded, CLASS, mask=np.arange(200) < 190, group=0 * CLASS)
        assert result == pytest.approx(
            sk.roc_auc_score(np.eye(3)[CLASS[:190]], SOFTMAX[:190]), 1e-3
        )
    several = rng.integers(0, 2, (200, 3))
    assert_same(run(backend, M.AUROC(3), LOGITS, several), sk.roc_auc_score(several, LOGITS))


@pytest.mark.parametrize("metric", [M.CosineSimilarity(), M.MRR()])
def test_a_last_axis_of_1_on_both_sides_may_be_left_over(backend, metric):
    with pytest.warns(UserWarning, match=r"single entry.*pred\[\.\.\., 0\]"):
        assert run(backend, metric, np.ones((2, 3, 1)), np.ones((2, 3, 1))) == 1
