"""On a device without float64, a result is NumPy's or an error that names the cure."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import xutils as xu
from tests.libraries import Library, params, to_numpy
from tests.metrics.helpers import assert_same, on, run
from xutils import metrics as M

TIMES = 1.7e9 + np.arange(100)
OUT_OF_RANGE = r"(underflow|overflow) in float32.*no float64: rescale"
NARROWED = r"float32 cannot hold.*no float64.*jax_enable_x64"

rng = np.random.default_rng(0)
PRED, TARGET = np.float32(rng.normal(size=(2, 12)))


@pytest.fixture(params=params("jax", "strict-float32"))
def narrow(request):
    with Library(request.param).active() as library:
        yield library


def streamed(lib, metric, size, **inputs):
    """In batches of `size`, which on JAX are compiled."""
    evaluator = xu.Evaluator({"m": metric}, jit=lib.backend == "jax" or None)
    for start in range(0, len(next(iter(inputs.values()))), size):
        evaluator.update(**on(lib, {name: x[start : start + size] for name, x in inputs.items()}))
    return evaluator.compute()["m"]


def rms(values, **options):
    return np.sqrt(np.average(np.float64(values) ** 2, **options))


# Powers that leave the range of float32


def test_the_tenth_powers_of_small_errors(lib):
    errors, metric = np.full(9, 1e-5, np.float32), M.MinkowskiDistance(10)
    if lib.has_float64:
        assert run(lib, metric, errors, 0 * errors) == pytest.approx(1.24573e-5, rel=1e-5)
    else:
        with pytest.raises(ValueError, match=r"errors are below 0.001.*Powers of 10.*rescale"):
            run(lib, metric, errors, 0 * errors)
    assert_same(run(lib, metric, 1e5 * errors, 0 * errors), 9**0.1)


def test_weights_do_not_hide_powers_that_vanish(narrow):
    errors, metric, weights = np.full(4, 1e-25, np.float32), M.MinkowskiDistance(2), np.ones(4)
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        run(narrow, metric, errors, 0 * errors, weights=weights)
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        run(narrow, metric, 1e20 * errors, 0 * errors, weights=1e-30 * weights)
    assert_same(run(narrow, metric, 1e25 * errors, 0 * errors, weights=4 * weights), 4.0)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_rmse_of_extreme_values(lib, scale):
    pred, target = np.float32(scale) * PRED, np.float32(scale) * TARGET
    if lib.has_float64:
        assert_same(run(lib, M.RMSE(), pred, target) / scale, rms(PRED - TARGET))
    else:
        with pytest.raises(ValueError, match=OUT_OF_RANGE):
            run(lib, M.RMSE(), pred, target)


STD = M.Std().on(values="target")
OF_SQUARES = [M.MSE(), STD, M.R2(), M.Pearson(), M.TweedieDeviance(0), M.TweedieDeviance(-1)]


@pytest.mark.parametrize("metric", [*OF_SQUARES, M.MSLE(), M.LogCosh()], ids=repr)
@pytest.mark.parametrize("size", [1, 12])
def test_a_stream_of_tiny_values_is_refused_in_any_batches(narrow, metric, size):
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, metric, size, pred=1e-25 * abs(PRED), target=1e-25 * abs(TARGET))


@pytest.mark.parametrize("metric", OF_SQUARES, ids=repr)
def test_one_huge_value_is_refused_unless_it_is_masked(narrow, metric):
    kept = np.arange(12) != 5
    pred, target = (
        np.where(kept, abs(x), np.float32(k)) for x, k in ((PRED, 1e20), (TARGET, 3e20))
    )
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, metric, 4, pred=pred, target=target, mask=kept | True)
    expected = streamed(Library("numpy"), metric, 12, pred=pred[kept], target=target[kept])
    assert_same(streamed(narrow, metric, 4, pred=pred, target=target, mask=kept), expected)


@pytest.mark.parametrize("size", [1, 12])
def test_tiny_values_among_ordinary_ones_are_harmless(narrow, size):
    scales = np.float32(np.where(np.arange(12) % 4 == 1, 1, 1e-25))
    inputs = {"pred": scales * PRED, "target": scales * TARGET}
    pred, target = (np.float64(x) for x in inputs.values())
    assert_same(streamed(narrow, M.RMSE(), size, **inputs), rms(pred - target))
    assert_same(streamed(narrow, M.R2(), size, **inputs), sk.r2_score(target, pred))


def test_zeros_infinities_and_nan_are_in_range(narrow):
    assert run(narrow, M.MSE(), PRED, PRED) == 0
    assert run(narrow, M.MSE(), [np.inf, 1e-25], [0.0, 0.0]) == np.inf
    assert np.isnan(run(narrow, M.Std(), [np.nan, 1e-25]))


def test_a_masked_value_does_not_vouch_for_tiny_ones(narrow):
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        run(narrow, M.RMSE(), [1.0, 1e-25], [0.0, 0.0], mask=[False, True])


def test_each_group_and_each_output_is_judged_by_itself(narrow):
    by_group = M.Grouped(M.RMSE(), 2)
    scales, group = np.float32([1, 1e-25]), np.arange(12) // 2 % 2
    pred, target = PRED.reshape(6, 2) * scales, TARGET.reshape(6, 2) * scales
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, M.R2(2), 6, pred=pred, target=target)
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, by_group, 2, pred=pred.T, target=target.T, group=[0, 1])
    errors = (pred - target).ravel()
    result = streamed(narrow, by_group, 12, pred=pred.ravel(), target=target.ravel(), group=group)
    assert_same(result, np.array([rms(errors[group == own]) for own in (0, 1)]))


@pytest.mark.parametrize("wrap", [lambda metric: metric, lambda metric: M.Bootstrap(metric, 8)])
def test_a_window_is_judged_by_itself(narrow, wrap):
    metric, errors = M.Running(wrap(M.MinkowskiDistance(10)), 2), np.float32([1, 1e-5, 1e-5, 1, 1])
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, metric, 1, pred=errors[:3], target=0 * errors[:3])
    evaluator = xu.Evaluator({"": metric})
    for error in errors[[1, 2, 3], None]:
        evaluator.update(narrow(error), narrow(0 * error))
    assert next(iter(evaluator.compute().values())) == pytest.approx(1)


def test_each_row_of_per_sample_is_judged_by_itself(narrow):
    metric, errors = M.PerSample(M.RMSE()), np.float32([[1, 1e-20], [1e-20, 1e-20]])
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        run(narrow, metric, errors, 0 * errors)
    assert_same(run(narrow, metric, errors, 0 * errors, mask=[True, False]), [0.5**0.5])


def test_small_values_that_differ_by_too_little_to_square(narrow):
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        run(narrow, M.Std(), 1e-14 + 1e-20 * PRED)
    assert_same(run(narrow, M.Std(), 1e-14 * PRED) * 1e14, PRED.std())


@pytest.mark.parametrize(
    "metric",
    [
        M.Mean().on(values="pred"),
        M.Sum().on(values="pred"),
        M.MAE(),
        M.WeightedMAPE(),
        M.MSE(),
        STD,
    ],
    ids=repr,
)
def test_tiny_weights(narrow, metric):
    inputs = {"pred": 1e-5 * PRED, "target": 1e-5 * TARGET}
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, metric, 12, **inputs, weights=np.full(12, 1e-35, np.float32))
    inputs["weights"] = np.float32(np.where(np.arange(12) % 2, 1e-35, 1))
    expected = streamed(Library("numpy"), metric, 12, **inputs)
    assert streamed(narrow, metric, 12, **inputs) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("metric", "reference"), [(M.Spearman(), stats.spearmanr), (M.Kendall(), stats.kendalltau)]
)
def test_integers_are_not_ranked_as_ties(narrow, metric, reference):
    seconds = np.arange(12, dtype=np.int32)
    with pytest.raises(ValueError, match=r"ties in float32.*subtract a common offset"):
        run(narrow, metric, 1_700_000_000 + seconds, TARGET)
    assert_same(run(narrow, metric, seconds, TARGET), reference(seconds, TARGET)[0])


def test_integer_scores_are_not_ranked_as_ties(narrow):
    seconds, labels = np.arange(12, dtype=np.int32), np.int32(np.arange(12) == 11)
    for metric, shape in ((M.AUROC(), (12,)), (M.MRR(), (1, 12))):
        pred, target = seconds.reshape(shape), labels.reshape(shape)
        with pytest.raises(ValueError, match=r"ties in float32.*subtract a common offset"):
            streamed(narrow, metric, 12, pred=1_700_000_000 + pred, target=target)
        assert streamed(narrow, metric, 12, pred=pred, target=target) == 1


def test_an_interval_of_squares_holds_their_squares(narrow):
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        streamed(narrow, M.Interval(M.MSE()), 12, pred=1e-10 * PRED, target=1e-10 * TARGET)


@pytest.mark.jax
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_batches_that_numpy_measures_for_jax_vote_too(scale):
    lib, evaluator = Library("jax"), xu.Evaluator({"m": M.RMSE()})
    for size in range(1, 40):  # too many shapes to compile each
        evaluator.update(lib(np.zeros(size)), lib(np.zeros(size)))
    evaluator.update(lib(np.full(41, scale)), lib(np.zeros(41)))
    with pytest.raises(ValueError, match=OUT_OF_RANGE):
        evaluator.compute()


@pytest.mark.jax
def test_only_inputs_that_need_their_digits_are_refused():
    metrics = {"mae": M.MAE().on(target="y"), "bytes": M.Mean().on(values="size")}
    evaluator, pred = xu.Evaluator(metrics), Library("jax")(np.zeros(100))
    evaluator.update(pred, {"y": np.ones(100), "time": TIMES}, size=3_000_000_001)
    assert evaluator.compute() == pytest.approx({"mae": 1, "bytes": 3e9})


@pytest.mark.jax
def test_evaluate_refuses_timestamps_beside_a_float32_model():
    import jax

    def model(weights, x):
        return weights + 0 * x

    for size in (1, 100):
        batches = [(np.zeros(size), TIMES[i : i + size]) for i in range(0, 100, size)]
        with pytest.raises(ValueError, match=NARROWED):
            xu.evaluate(model, batches, {"m": M.MAE()}, variables=jax.numpy.float32(1.7e9))


@pytest.mark.jax
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_a_compiled_compute_is_right_or_nan(scale):
    import jax

    jnp, clusters, features = jax.numpy, np.arange(12) % 3, np.stack([PRED, TARGET], axis=1)
    metric = M.CalinskiHarabasz(3, 2, capacity=12)
    state = metric.update(metric.init("jax"), clusters, features=jnp.array(scale * features))
    assert_same(jax.jit(metric.compute)(state), sk.calinski_harabasz_score(features, clusters))
    state = M.RMSE().update(M.RMSE().init("jax"), jnp.array(scale * PRED), jnp.zeros(12))
    assert np.isnan(jax.jit(M.RMSE().compute)(state))


# Inputs of 64 bits, from the host


def beside(lib, metric, pred, target, size=100):
    """Only `pred` is on the device."""
    evaluator = xu.Evaluator({"m": metric})
    for start in range(0, len(pred), size):
        evaluator.update(lib(pred[start : start + size]), target[start : start + size])
    return evaluator.compute()["m"]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_timestamps_beside_float32_predictions(lib, size):
    pred = np.full(100, 1.7e9, np.float32)
    if lib.has_float64:
        assert beside(lib, M.MAE(), pred, TIMES, size) == 49.5
    else:
        with pytest.raises(ValueError, match=NARROWED):
            beside(lib, M.MAE(), pred, TIMES, size)
    assert beside(lib, M.MAE(), pred - pred, TIMES - 1.7e9, size) == 49.5


RUINED = {
    "a list": TIMES.tolist(),
    "a series": pd.Series(TIMES),
    "a masked array": np.ma.masked_array(TIMES, np.arange(100) == 0),
    "fractions": TIMES + 0.25,
    "a year of seconds": 1.7e9 + 315_361 * np.arange(100),
    "padded": np.where(np.arange(100) < 3, TIMES, 0),
    "one column": np.stack([TIMES + 0.25, rng.normal(size=100), rng.normal(size=100)], axis=1),
    "close": 1 + 1e-10 * np.arange(100) + 0.5,
    "huge": 1e50 * rng.normal(size=100),
    "tiny": 1e-50 * rng.normal(size=100),
}


@pytest.mark.parametrize("name", RUINED)
def test_targets_that_float32_would_ruin_are_refused(narrow, name):
    target, metric = RUINED[name], M.MAE()
    pred, mask = narrow(np.zeros(np.shape(target))), np.arange(100) > 0
    with pytest.raises(ValueError, match=f"MAE: target .*{NARROWED}"):
        metric.update(metric.init(pred), pred, target, mask=mask)


@pytest.mark.jax
@pytest.mark.parametrize("start", [1_700_000_000_000, 1_700_000_000_000_000_000])
@pytest.mark.parametrize("size", [1, 100])
def test_integers_that_need_64_bits_are_refused(start, size):
    with pytest.raises(ValueError, match=NARROWED):
        beside(Library("jax"), M.MAE(), np.full(100, float(start)), start + np.arange(100), size)


@pytest.mark.parametrize(
    "scores", [0.5 + 1e-10 * np.arange(4), special.expit(25 + np.arange(40) / 10)], ids=len
)
def test_close_scores_do_not_become_ties(narrow, scores):
    labels = narrow(np.int32(np.arange(len(scores)) >= 2))
    with pytest.raises(ValueError, match=f"pred .*{NARROWED}"):
        M.AUROC().update(M.AUROC().init(labels), scores, labels)


@pytest.mark.parametrize(
    "metric", [M.AUROC(), M.AveragePrecision(), M.Spearman(), M.MAP(), M.CoverageError()], ids=repr
)
def test_some_confident_probabilities_do_not_become_ties(narrow, metric):
    logits, labels = 15 * np.random.default_rng(0).normal(size=120), np.int32(np.arange(120) % 2)
    if isinstance(metric, (M.MAP, M.CoverageError)):
        logits, labels = logits.reshape(2, 60), labels.reshape(2, 60)
    beside_it = {"mae": M.MAE(), "m": metric}
    with pytest.raises(ValueError, match=f"'m': pred .*{NARROWED}"):
        xu.Evaluator(beside_it).update(special.expit(logits), narrow(labels))
    expected = run(Library("numpy"), metric, logits, labels)
    evaluator = xu.Evaluator(beside_it)
    evaluator.update(logits, narrow(labels))
    assert_same(evaluator.compute()["m"], expected)


@pytest.mark.parametrize("function", [M.auroc, M.average_precision])
def test_the_functions_of_ranks_make_no_ties_either(narrow, function):
    scores = special.expit(15 * np.random.default_rng(0).normal(size=120))
    labels = np.int32(np.arange(120) % 2)
    with pytest.raises(ValueError, match=NARROWED):
        function(scores, narrow(labels))


def test_large_measurements_that_are_well_apart_pass(narrow):
    target = 1e8 + 1e6 * np.random.default_rng(0).normal(size=96)
    pred = np.float32(target + 1e5)
    assert_same(beside(narrow, M.MAE(), pred, target, 32), np.abs(pred - target).mean())


def test_fractional_timestamps_are_refused_one_at_a_time(narrow):
    with pytest.raises(ValueError, match=NARROWED):
        beside(narrow, M.MAE(), np.full(100, 1.7e9, np.float32), TIMES + 0.25, 1)


def test_a_function_checks_its_inputs_too(narrow):
    with pytest.raises(ValueError, match=f"cosine_similarity: target .*{NARROWED}"):
        M.cosine_similarity(narrow(PRED), 1e-60 * np.float64(TARGET))
    result = to_numpy(M.cosine_similarity(narrow(PRED), pd.Series(np.float64(PRED))))
    assert result == pytest.approx(1)


ORDINARY = {
    "normal": rng.normal(size=600),
    "offset": 1000 + rng.normal(size=600),
    "large": 1e20 * rng.normal(size=600),
    "constant": np.full(600, 0.1),
    "round constant": np.full(600, 1e12),
    "constant but for rounding": np.resize([0.3, 0.1 + 0.2], 600),
    "not finite": np.resize([np.nan, np.inf, -np.inf, 0.1, 0], 600),
    "confident": special.softmax(30 * rng.normal(size=(600, 10)), axis=1),
    "confident of two": special.softmax(15 * rng.normal(size=(600, 2)), axis=1),
    "confident of one": special.expit(20 * rng.normal(size=600)),
    "images": rng.random((600, 3, 4, 4)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_float64_passes_in_any_batches(name):
    values, lib = ORDINARY[name], Library("strict-float32")
    for size in (600, 32, 2, 1):
        part = values[: 60 * size]
        expected = np.abs(part).mean()
        result = beside(lib, M.MAE(), np.zeros(part.shape), part, size)
        assert result == pytest.approx(expected, rel=1e-6, nan_ok=True)
