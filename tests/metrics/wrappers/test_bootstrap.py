"""How a bootstrap assigns units to buckets. `test_intervals` checks the intervals."""

import math
import pickle
from unittest import mock

import numpy as np
import pytest
from sklearn import metrics as sk

import xutils as xu
from tests.metrics.adapters import bootstrapped
from tests.metrics.helpers import assert_same, flat, run, take
from tests.metrics.table import TABLE
from xutils import metrics as M

RNG = np.random.default_rng(0)
SIZE = 300  # more units than there are reserved buckets
LABELS = RNG.integers(4, size=SIZE)
LOGITS = np.float32(RNG.normal(size=(SIZE, 4)) + 2 * np.eye(4)[LABELS])
VALUES, UNITS = np.float32(RNG.normal(size=SIZE)), RNG.integers(1000, 1060, size=SIZE)
DATA = {"pred": LOGITS, "target": LABELS, "values": VALUES}
SUITE = {"f1": M.Bootstrap(M.F1(4), 50), "mean": M.Bootstrap(M.Mean(), 50)}


def fed(inputs, batch_size=SIZE, convert=np.asarray, metrics=SUITE):
    evaluator = xu.Evaluator(metrics)
    for start in range(0, len(next(iter(inputs.values()))), batch_size):
        batch = take(inputs, slice(start, start + batch_size))
        evaluator.update(**{name: convert(array) for name, array in batch.items()})
    return evaluator


def of(metric, *inputs, resamples=200, method="auto", **named):
    evaluator = xu.Evaluator({"": M.Bootstrap(metric, resamples, method=method)})
    evaluator.update(*inputs, **named)
    return {name.lstrip("/"): value for name, value in evaluator.compute().items()}


def has_a_bootstrap(metric):
    inner = getattr(metric, "metric", metric)
    is_exact_curve = isinstance(inner, M.PrecisionRecallCurve | M.ROCCurve) and not inner.bins
    is_invalid = isinstance(inner, M.Min | M.Max | M.FrechetDistance | M.PRDC | M.DunnIndex)
    return not (is_exact_curve or is_invalid or isinstance(metric, M.PerSample | M.Bootstrap))


# The kernel distance never pairs a drawn sample with its copy: see vision/test_generative.py.
AS_IF_DRAWN = [
    row for row in TABLE if has_a_bootstrap(row.metric) and row.name != "kernel_distance"
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy")  # of a class that is never defined
@pytest.mark.parametrize("row", AS_IF_DRAWN, ids=lambda row: row.name)
def test_each_resample_is_the_metric_of_the_drawn_samples_with_their_weights(row):
    inputs = {**row.inputs(), "weights": np.linspace(0.1, 3, row.samples)}
    unit = np.arange(row.samples)
    found = flat(
        run(np.asarray, M.Bootstrap(row.metric, 8, method="percentile"), **inputs, unit=unit)
    )
    for key in flat(run(np.asarray, row.metric, **inputs)):
        bare = bootstrapped(lambda k=key, **drawn: flat(run(np.asarray, row.metric, **drawn))[k], 8)
        expected = bare(unit, **inputs)
        assert_same({part: found[f"{key}/{part}"] for part in expected}, expected)


@pytest.mark.parametrize("row", AS_IF_DRAWN, ids=lambda row: row.name)
def test_an_interval_holds_its_value_within_the_bounds_and_has_a_width(row):
    inputs = {**row.inputs(), "unit": np.arange(row.samples)}
    found = flat(run(np.asarray, M.Bootstrap(row.metric, 8), **inputs))
    for key, bare in flat(run(np.asarray, row.metric, **row.inputs())).items():
        value, low, high = (found[f"{key}/{part}"] for part in ("value", "low", "high"))
        assert_same(value, bare)
        bounds = row.metric.result_bounds
        if isinstance(bounds, dict):
            bounds = bounds.get(key.rpartition("/")[2], (-np.inf, np.inf))
        assert not np.any((value < bounds[0] - 1e-9) | (value > bounds[1] + 1e-9))
        is_sound = (bounds[0] <= low) & (low <= value) & (value <= high) & (high <= bounds[1])
        assert np.all((is_sound & (low < high)) | (np.isnan(low) & np.isnan(high)))


@pytest.mark.parametrize("units", [{}, {"unit": UNITS}], ids=["positions", "units"])
def test_neither_the_batch_size_nor_the_backend_matters(backend, units):
    expected = fed(DATA | units).compute()
    assert expected["f1/value"] == pytest.approx(
        sk.f1_score(LABELS, LOGITS.argmax(1), average="macro")
    )
    assert_same(dict(fed(DATA | units, 64, backend).compute()), dict(expected))


def test_padding_takes_no_position(backend):
    rows = np.sort(np.append(np.arange(SIZE), RNG.integers(SIZE, size=84)))
    padded = {**take(DATA, rows), "mask": np.diff(rows, prepend=-1) > 0}
    assert_same(dict(fed(padded, 64, backend).compute()), dict(fed(DATA).compute()))


def test_batches_of_ever_new_shapes_keep_their_positions(backend):
    evaluator = xu.Evaluator(SUITE)
    for rows in np.split(np.arange(SIZE), [3, 10, 30, 60, 100, 170]):
        evaluator.update(**{name: backend(x) for name, x in take(DATA, rows).items()})
    assert_same(dict(evaluator.compute()), dict(fed(DATA).compute()))


def test_evaluate_gives_what_an_evaluator_does(backend):
    metrics = {"f1": SUITE["f1"]}
    batches = [
        (backend(LOGITS[i : i + 64]), backend(LABELS[i : i + 64])) for i in range(0, 300, 64)
    ]
    report = xu.evaluate(lambda x: x, batches, metrics)
    assert_same(
        dict(report), dict(fed({"pred": LOGITS, "target": LABELS}, metrics=metrics).compute())
    )


@pytest.mark.parametrize(
    "unit",
    [UNITS, UNITS + 2**40, np.char.add("Zoë ", UNITS.astype(str))],
    ids=["small", "large", "strings"],
)
def test_a_unit_stays_together_in_any_order_and_through_a_merge(backend, unit):
    shuffled = take({**DATA, "unit": unit}, RNG.permutation(SIZE))
    halves = [xu.Evaluator(SUITE) for _ in range(2)]
    for half, rows in zip(halves, (slice(150), slice(150, None)), strict=True):
        own = take(shuffled, rows)
        half.update(unit=own.pop("unit"), **{name: backend(x) for name, x in own.items()})
    halves[0].merge(halves[1])
    assert_same(dict(halves[0].compute()), dict(fed({**DATA, "unit": unit}).compute()))


def test_copies_of_a_sample_in_one_unit_add_no_certainty():
    once = of(M.Mean(), VALUES, unit=np.arange(SIZE))
    assert_same(of(M.Mean(), np.tile(VALUES, 9), unit=np.tile(np.arange(SIZE), 9)), once)
    assert_same(of(M.Mean(), np.tile(VALUES[:, None], 9)), once)  # a row is a unit
    assert of(M.Mean(), np.tile(VALUES, 9))["std_error"] < 0.4 * once["std_error"]


def test_a_batch_may_be_one_unit():
    evaluator = xu.Evaluator({"mean": SUITE["mean"]})
    for unit in np.unique(UNITS):
        evaluator.update(VALUES[unit == UNITS], unit=f"doc {unit}")
    whole = fed(
        {"values": VALUES, "unit": np.char.add("doc ", UNITS.astype(str))},
        metrics={"mean": SUITE["mean"]},
    )
    assert_same(dict(evaluator.compute()), dict(whole.compute()))


def test_the_scale_of_the_weights_does_not_matter():
    lengths = RNG.integers(1, 50, size=SIZE)
    found = of(M.Mean(), VALUES, weights=lengths)
    assert found["value"] == pytest.approx(np.average(VALUES, weights=lengths))
    assert_same(of(M.Mean(), VALUES, weights=lengths / 1024), found)


def test_a_total_has_the_spread_of_its_samples_not_of_its_buckets():
    values = 100 + RNG.normal(size=3000)
    assert of(M.Sum(), values)["std_error"] == pytest.approx(math.sqrt(3000), rel=0.15)


@pytest.mark.parametrize("size", [5, 1500])
def test_merged_positions_are_different_units(size):
    parts = [
        fed({"values": np.full(size, value)}, size, metrics={"": M.Bootstrap(M.Mean())})
        for value in (0.0, 1.0)
    ]
    parts[0].merge(parts[1])
    (std_error,) = [x for name, x in parts[0].compute().items() if name.endswith("std_error")]
    assert std_error == pytest.approx(0.5 / math.sqrt(2 * size), rel=0.1)


def test_a_restored_or_pickled_evaluator_goes_on_from_its_position(backend, tmp_path):
    first = fed(take(DATA, slice(100)), convert=backend)
    xu.serialization.save(tmp_path / "state.safetensors", first.state_dict())
    restored = xu.Evaluator(SUITE)
    restored.load_state_dict(xu.serialization.load(tmp_path / "state.safetensors"))
    for evaluator in (restored, pickle.loads(pickle.dumps(first))):
        evaluator.update(**take(DATA, slice(100, None)))
        assert_same(dict(evaluator.compute()), dict(fed(DATA).compute()))


@pytest.mark.parametrize(
    ("unit", "target", "bucket", "checksum"),
    [
        ("Zoë", 2, 801, 459478),
        (7, 2, 7, 846692),
        (7, [0.5, 2], 7, 576518),
        (1000, 2, 956, 600347),
        (2**40 + 5, 2, 298, 773022),
        (-3, 2, 130, 1045260),
    ],
)
def test_a_unit_is_where_stored_states_have_it(unit, target, bucket, checksum):
    """Or a stored baseline would no longer pair up with a new run."""
    evaluator = xu.Evaluator({"mae": M.Bootstrap(M.MAE())})
    evaluator.update([target], [target], unit=[unit])
    fields = evaluator.state_dict()["fields"]["mae"]
    assert (fields["bootstrap_rows"][bucket], fields["bootstrap_checksum"][bucket]) == (1, checksum)


def test_a_host_metric_is_its_values_bootstrapped():
    words = ["x" * n for n in RNG.integers(1, 20, size=SIZE)]
    found = of(M.mean_of_each(lambda word: len(word)), words)
    assert_same(found, of(M.Mean(), [float(len(word)) for word in words]))


def test_each_loss_of_a_dict_has_an_interval():
    found = of(M.Loss(), loss={"kl": VALUES, "ce": 2 * VALUES})
    for key, value in of(M.Mean(), VALUES).items():
        assert (found[f"kl/{key}"], found[f"ce/{key}"]) == pytest.approx((value, 2 * value))


def test_slices_are_resampled_alike_inside_or_outside(backend):
    inputs = {"values": VALUES, "group": LABELS, "unit": UNITS}
    inside = run(backend, M.Bootstrap(M.Grouped(M.Mean(), 4), 50), **inputs)
    assert_same(run(backend, M.Grouped(M.Bootstrap(M.Mean(), 50), 4), **inputs), inside)
    assert_same(inside["value"], [VALUES[group == LABELS].mean() for group in range(4)])
    assert np.all((inside["low"] < inside["value"]) & (inside["value"] < inside["high"]))


def test_resamples_without_a_result_are_counted():
    target = np.arange(20) == 0
    scores = np.linspace(0.1, 0.9, 20)[::-1]
    found = of(M.AUROC(), scores, target)
    assert found["undefined"] == 1
    assert np.isnan([found["low"], found["high"]]).all()  # one positive shows no spread
    found = of(M.AUROC(), scores, target, resamples=2000, method="percentile")
    assert found["undefined"] / 2000 == pytest.approx((1 - 1 / 20) ** 20, abs=0.03)
    assert (found["low"], found["high"]) == (1, 1)


def test_one_unit_has_no_interval():
    found = of(M.Mean(), VALUES, unit="only")
    assert found["value"] == pytest.approx(VALUES.mean(), abs=1e-6)
    assert np.isnan([found["low"], found["high"], found["std_error"]]).all()


@pytest.mark.parametrize("method", ["auto", "percentile"])
def test_the_seed_and_the_level_do_what_they_say(method):
    def interval(**options):
        metric = M.Bootstrap(M.Mean(), method=method, **options)
        result = run(np.asarray, metric, VALUES, unit=np.arange(SIZE))
        return result["high"] - result["low"]

    assert interval(seed=1) != interval() == pytest.approx(interval(seed=1), rel=0.15)
    assert interval(level=0.5) / interval() == pytest.approx(0.6745 / 1.96, rel=0.15)


def test_kept_samples_are_sorted_once_for_all_resamples():
    def sorts(resamples):
        with mock.patch.object(np, "argsort", wraps=np.argsort) as argsort:
            of(M.AUROC(), 1 / (1 + np.exp(-VALUES)), LABELS > 1, resamples=resamples)
        return argsort.call_count

    assert 0 < sorts(5) == sorts(500)


def test_a_large_state_gets_fewer_buckets():
    def numbers(classes):
        state = M.Bootstrap(M.ConfusionMatrix(classes)).fields()
        return max(math.prod(kind.saved_shape) for kind in state.values())

    assert [numbers(n) // n**2 for n in (100, 150, 250)] == [1024, 512, 256]


@pytest.mark.parametrize(
    ("metric", "phrase"),
    [
        (M.Max(), "exceeds the extremes"),
        (M.Grouped(M.Min(), 2), "exceeds the extremes"),
        (M.ROCCurve(), "pass bins="),
        (M.PerSample(M.MAE()), "differing lengths"),
        (M.ConfusionMatrix(1000), "fewer bins, classes or groups"),
        (M.Bootstrap(M.MAE()), "wrap it once"),
        (M.Grouped(M.Bootstrap(M.MAE()), 2), "wrap it once"),
        (M.MAE, "wraps a metric"),
    ],
)
def test_what_cannot_be_bootstrapped_is_refused(metric, phrase):
    with pytest.raises(ValueError, match=phrase):
        M.Bootstrap(metric)


@pytest.mark.parametrize(
    ("metric", "inputs", "phrase"),
    [
        (M.Mean(), {"values": VALUES, "unit": UNITS[:7]}, "one for each row"),
        (M.Mean(), {"values": VALUES, "unit": VALUES}, "integers or strings"),
        (M.Mean(), {"values": [1.0, 2.0], "unit": ["a", None]}, "fill in missing values"),
        (M.Loss(), {"loss": 0.5, "target": LABELS}, 'reduction="none"'),
    ],
)
def test_a_batch_that_has_no_units_is_refused(metric, inputs, phrase):
    with pytest.raises(ValueError, match=phrase):
        of(metric, **inputs)


def test_results_too_many_to_hold_are_refused():
    with pytest.raises(ValueError, match="ask for at most 13,421"):
        of(M.ConfusionMatrix(100), LABELS, LABELS, resamples=20_000, method="percentile")


def test_the_pure_form_needs_units():
    metric = SUITE["mean"]
    for form in (metric, M.Collection({"mean": metric})):
        with pytest.raises(ValueError, match="unit="):
            form.update(form.init(), values=VALUES)


def test_units_in_only_some_batches_are_an_error():
    evaluator = fed(DATA)
    evaluator.update(**DATA, unit=UNITS)
    with pytest.raises(ValueError, match="300 samples came without unit="):
        evaluator.compute()


def test_a_bad_label_is_still_an_error():
    with pytest.raises(ValueError, match="1 "):
        of(M.F1(2), [0, 1, 1], [0, 1, 7])
