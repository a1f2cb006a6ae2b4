"""Where an input has two readings, an error names both, and an option chooses."""

import copy
import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import xutils as xu
from tests.conftest import library_fixture
from tests.libraries import TORCH_COMPILERS, to_numpy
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
CHANCES = np.float32([[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.1, 0.6], [0.05, 0.05, 0.9]])

# A maker of a metric, its inputs, the option that says what the default does, and the other one.
AMBIGUOUS = {
    "stereo": (M.SISNR, (NOISY, CLEAN), {"time_axis": -1}, "time_axis=0"),
    "masks": (lambda **o: M.Dice(3, **o), MASKS, {"class_axis": -1}, "class_axis=1.*threshold=0.5"),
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
    "chances": (M.CrossEntropy, (SOFTMAX, CLASS), {"from_logits": True}, "=False"),
    "perplexity": (M.Perplexity, (SOFTMAX, CLASS), {"from_logits": True}, "=False"),
    "one-hot": (
        lambda **o: M.AUROC(3, **o),
        (LOGITS, np.eye(3)[CLASS]),
        {"from_logits": False},
        "=True",
    ),
    "operating point": (
        lambda **o: M.EER(num_classes=3, **o),
        (LOGITS, CLASS),
        {"from_logits": False},
        "=True",
    ),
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


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_the_error_names_both_readings_and_stating_one_settles_it(backend, name):
    make, inputs, default, other = AMBIGUOUS[name]
    ((option, value),) = default.items()
    for metric in (make(), dataclasses.replace(make()), pickle.loads(pickle.dumps(make()))):
        with pytest.raises(ValueError, match=f"(?=.*{option}={value})(?=.*{other})"):
            evaluated(backend, metric, inputs).compute()
    stated = evaluated(backend, make(**default), inputs).compute()
    assert np.isfinite(stated[""]).all()
    for metric in (make(**default).on(weights=None), copy.deepcopy(make(**default))):
        assert_same(evaluated(backend, metric, inputs).compute()[""], stated[""])


@pytest.mark.parametrize("name", ["tokens", "masks", "logits", "chances"])
def test_a_refused_state_is_not_lost(name):
    make, inputs, default, _ = AMBIGUOUS[name]
    stated = xu.Evaluator({"": make(**default)})
    stated.load_state_dict(evaluated(np.asarray, make(), inputs).state_dict())
    assert stated.compute() == evaluated(np.asarray, make(**default), inputs).compute()


WRAPPERS = {
    "grouped": lambda metric: M.Grouped(metric, 2).on(group=lambda target: 0 * target[:, 0]),
    "bootstrap": lambda metric: M.Bootstrap(metric, 8),
    "interval": M.Interval,
    "running": lambda metric: M.Running(metric, 1),
    "per_sample": M.PerSample,
}


@pytest.mark.parametrize(
    "wrap", [lambda metric: metric, *WRAPPERS.values()], ids=["plain", *WRAPPERS]
)
def test_one_batch_that_is_square_by_chance_is_settled_by_the_others(backend, wrap):
    oblong = CUBES[0][:, :2], CUBES[1][:, :2]
    evaluators = [
        evaluated(backend, wrap(M.Accuracy(class_axis=axis)), CUBES) for axis in (None, -1)
    ]
    with pytest.raises(ValueError, match="class_axis=-1"):
        evaluators[0].compute()
    for evaluator, axis in zip(evaluators, (None, -1), strict=True):
        evaluator.merge(evaluated(backend, wrap(M.Accuracy(class_axis=axis)), oblong))
    np.testing.assert_equal(*[dict(evaluator.compute()) for evaluator in evaluators])


def test_a_step_that_was_compiled_for_a_stated_option_does_not_serve_the_default(compiling):
    evaluated(compiling, M.Accuracy(class_axis=-1), CUBES, jit=True).compute()
    with pytest.raises(ValueError, match="class_axis=1"):
        evaluated(compiling, M.Accuracy(), CUBES, jit=True).compute()
    with pytest.raises(ValueError, match=r"Interval 'snr': .*time_axis=0"):
        metrics, weight = {"snr": M.Interval(M.SNR())}, compiling(1.0)
        xu.evaluate(lambda w, x: w * x, [(NOISY, CLEAN)], metrics, variables=weight, jit=True)


def test_values_are_judged_in_the_users_own_compiled_step(compiling):
    pred, target, metric = compiling(np.float32(SOFTMAX)), compiling(CLASS), M.CrossEntropy()
    jit, mask = arrays_for(pred)[0].compiler.jit, compiling(CLASS == 1)
    state = jit(lambda *x: metric.update(*x, mask=mask))(metric.init(pred), pred, target)
    with pytest.raises(ValueError, match="from_logits=False"):
        metric.compute(state)
    assert np.isnan(to_numpy(jit(M.cross_entropy)(pred, target))).all()
    assert_same(jit(M.cross_entropy)(compiling(LOGITS), target), ref.cross_entropy(LOGITS, CLASS))


@pytest.mark.jax
def test_a_result_under_a_trace_is_nan():
    import jax

    assert np.isnan(jax.jit(lambda *x: M.auroc(*x, num_classes=3))(LOGITS, CLASS))


def test_an_error_changes_nothing(backend):
    evaluator = xu.Evaluator({"snr": M.SNR(), "each": M.mean_of_each(lambda pred, target: 1)})
    with pytest.raises(ValueError, match="time_axis"):
        evaluator.update(backend(NOISY), backend(CLEAN))
    assert np.isnan(list(evaluator.compute().values())).all()


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (M.si_snr, "stereo"),
        (M.cross_entropy, "tokens"),
        (M.cross_entropy, "chances"),
        (M.accuracy, "tokens"),
        (lambda *images, **o: M.ssim(*images, data_range=1, **o), "greys"),
        (lambda *inputs, **o: M.auroc(*inputs, num_classes=3, **o), "logits"),
    ],
)
def test_the_functions_raise_at_once(backend, function, name):
    _, inputs, default, other = AMBIGUOUS[name]
    with pytest.raises(ValueError, match=other):
        function(*map(backend, inputs))
    assert np.isfinite(to_numpy(function(*map(backend, inputs), **default))).all()


def test_the_log_loss_of_probabilities(lib):
    labels, soft = [0, 1, 2, 2], CHANCES[::-1].copy()
    expected, stated = sk.log_loss(labels, CHANCES), {"from_logits": False}
    assert_same(run(lib, M.CrossEntropy(**stated), CHANCES, labels), expected)
    assert_same(run(lib, M.Perplexity(**stated), CHANCES, np.eye(3)[labels]), np.exp(expected))
    each = M.cross_entropy(lib(CHANCES), lib(soft), **stated)
    assert_same(each, -(soft * np.log(CHANCES)).sum(-1))
    assert run(lib, M.CrossEntropy(**stated), [[1.0, 0], [1, 0]], [[1.0, 0], [0, 1]]) == np.inf
    for not_chances in (LOGITS, special.expit(LOGITS)):
        with pytest.raises(ValueError, match=r"for logits.*from_logits"):
            run(lib, M.CrossEntropy(**stated), not_chances, CLASS)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("place", [0, 11, 22])
def test_only_the_rows_that_count_are_judged(backend, dtype, place):
    """Each sequence has one token that counts, and the others look like the other kind."""
    logits = 3 * np.random.default_rng(1).normal(size=(5, 23, 50))
    chances, counts = special.softmax(logits, -1), np.arange(23)[:, None] == place
    labels, metric = (
        np.tile(np.where(counts[:, 0], 7, -100), (5, 1)),
        M.Perplexity(ignore_index=-100),
    )
    with pytest.raises(ValueError, match="from_logits=False"):
        run(backend, metric, np.where(counts, chances, logits).astype(dtype), labels)
    mixed = np.where(counts, logits, chances).astype(dtype)
    expected = np.exp(ref.cross_entropy(np.float64(mixed[:, place]), np.full(5, 7)).mean())
    assert_same(run(backend, metric, mixed, labels), expected)


def test_a_few_logits_that_sum_to_1_are_no_error(lib):
    logits = np.float32([[0.5, 0.5], [0.7, 0.3], [2, -1], [0.3, 0.1]])
    expected = ref.cross_entropy(logits, np.zeros(4, int))
    assert_same(run(lib, M.CrossEntropy(), logits, [0] * 4), expected.mean())
    assert_same(M.cross_entropy(lib(logits), lib([0] * 4)), expected)
    assert_same(M.cross_entropy(lib(logits[0]), lib(0)), expected[0])


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("classes", [2, 7])
def test_one_hot_masks_are_no_volumes(backend, axis, classes):
    discs = [np.hypot(*np.ogrid[-32:32, -32:32])[None] <= radius for radius in (20, 23)]
    one_hot = [np.moveaxis(np.eye(classes, dtype=bool)[1 * disc], -1, axis) for disc in discs]
    with pytest.raises(ValueError, match=r"their argmax.*spacing="):
        run(backend, M.SurfaceDistance(), *one_hot)
    maps = [masks.argmax(axis) for masks in one_hot]
    assert run(backend, M.SurfaceDistance(), *maps)["hd95"] == pytest.approx(10**0.5)
    assert run(backend, M.SurfaceDistance(), *one_hot, spacing=[1, 1, 1])["hd95"] < 3


def test_stereo_as_soundfile_reads_it(lib):
    assert_same(run(lib, M.SNR(time_axis=0), NOISY, CLEAN), 20.0)
    expected = ref.si_snr(NOISY.T, CLEAN.T)
    assert_same(M.si_snr(lib(NOISY), lib(CLEAN), time_axis=0), expected)
    assert_same(run(lib, M.SISNR(time_axis=0), NOISY, CLEAN), expected.mean())
    assert expected.mean() == pytest.approx(20, abs=0.05)
    assert_same(run(lib, M.SNR(time_axis=0), NOISY[:, :1], CLEAN[:, 0]), 20.0)
    with pytest.raises(ValueError, match="time_axis=2 is not an axis"):
        M.snr(lib(NOISY), lib(CLEAN), time_axis=2)


def test_one_hot_masks(lib):
    assert run(lib, M.Dice(3, class_axis=1, threshold=0.5), *MASKS) == 0
    with pytest.raises(ValueError, match="pass class_axis=1"):
        run(lib, M.Dice(3), *[1.0 * mask for mask in MASKS])
    with pytest.raises(ValueError, match=r"num_classes=5 scores.*cast it to integers"):
        run(lib, M.Dice(5, class_axis=1), *[1.0 * mask for mask in MASKS])


def test_a_batch_as_long_as_the_classes_are_many_is_no_error(lib):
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
    with pytest.raises(ValueError, match=r"all negatives.*mask="):
        run(lib, M.Accuracy(threshold=0.5, ignore_index=0), [0.9, 0.9], [1, 0])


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
    with pytest.raises(ValueError, match=r"one-hot.*integer labels"):
        run(backend, M.AUROC(3, from_logits=True), LOGITS, np.eye(3)[CLASS])
    result = run(backend, M.AUROC(3, from_logits=False), LOGITS, np.eye(3)[CLASS])
    assert_same(result, sk.roc_auc_score(np.eye(3)[CLASS], LOGITS))


def test_probabilities_and_multilabel_scores_are_no_error(backend):
    padded = np.where(np.arange(200)[:, None] < 190, np.float16(SOFTMAX), 9)
    for bins in (None, 4096):
        metric = M.Grouped(M.AUROC(3, bins=bins), 1)
        result = run(backend, metric, padded, CLASS, mask=np.arange(200) < 190, group=0 * CLASS)
        assert result == pytest.approx(
            sk.roc_auc_score(np.eye(3)[CLASS[:190]], SOFTMAX[:190]), 1e-3
        )
    several = rng.integers(0, 2, (200, 3))
    assert_same(run(backend, M.AUROC(3), LOGITS, several), sk.roc_auc_score(several, LOGITS))


@pytest.mark.parametrize(("classes", "shape"), [(2, (6, 5)), (9, (6, 5)), (3, (2, 3, 4, 5))])
def test_accuracy_takes_maps_of_labels(lib, classes, shape):
    pred, target = np.random.default_rng(2).integers(classes, size=(2, *shape))
    target[0, ..., -1] = -100
    expected = sk.accuracy_score(target[target >= 0], pred[target >= 0])
    assert_same(run(lib, M.Accuracy(ignore_index=-100), pred, target), expected)
    assert np.isnan(run(lib, M.Accuracy(), pred, target, mask=np.zeros(len(pred), bool)))


def test_accuracy_takes_no_one_hot_integers_for_labels(lib):
    for axis in (1, -1):
        masks = [np.moveaxis(mask, 1, axis) for mask in MASKS]
        with pytest.raises(ValueError, match=f"one-hot targets.*class_axis={axis}"):
            run(lib, M.Accuracy(), *masks)
        assert run(lib, M.Accuracy(class_axis=axis), *masks) == 0


@pytest.mark.parametrize(("classes", "dtype"), [(10, np.float32), (1000, ml_dtypes.bfloat16)])
def test_a_single_row_of_many_probabilities_is_refused(backend, classes, dtype):
    logits = np.random.default_rng(0).normal(size=classes)
    for allowed in (logits, np.where(np.arange(classes) < 20, logits, -np.inf)):
        with pytest.raises(ValueError, match="from_logits=False"):
            M.cross_entropy(backend(special.softmax(allowed).astype(dtype)), backend(3))
    rectified = np.eye(classes)[:1].astype(dtype)
    expected = ref.cross_entropy(np.float64(rectified), np.array([3]))
    assert_same(M.cross_entropy(backend(rectified), backend([3])), expected)


def test_probabilities_under_vmap_give_nan(framework):
    logits = np.float32(np.random.default_rng(0).normal(size=(4, 10)))
    labels, ops = np.arange(4), xu.backend.backend_for(framework.backend).ops
    of_logits, of_chances = (
        to_numpy(ops.map_rows(M.cross_entropy, framework(scores), framework(labels)))
        for scores in (logits, special.softmax(logits, -1))
    )
    assert_same(of_logits, ref.cross_entropy(logits, labels))
    assert np.isnan(of_chances).all()
