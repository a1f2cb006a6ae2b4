"""A function that returns a dict gives, for each key, what a function of that key alone gives."""

import pickle
from functools import partial, wraps

import numpy as np
import pytest
from scipy import stats

import xutils as xu
from tests.libraries import TORCH_COMPILERS, Library, params
from tests.metrics.helpers import assert_same, fed, on, take
from xutils import metrics as M
from xutils import serialization

RNG = np.random.default_rng(0)
DATA = {"pred": RNG.integers(8, size=60) / 4, "target": RNG.integers(8, size=60) / 4}
DATA["mask"], GROUPS = np.arange(60) % 7 != 3, RNG.integers(2, size=60)
KEYS = ("error", "hit", "near")


def scores(pred, target):
    error = abs(pred - target)
    return {"near": (error <= 1) * 1.0, "error": error, "hit": error == 0}


def one_score(pred, target, key):
    return scores(pred, target)[key]


def batches(data=DATA, size=10):
    return [take(data, slice(start, start + size)) for start in range(0, 60, size)]


def key_by_key(make, wrap, *batches):
    metrics = {f"/{key}": wrap(make(one_score, key=key)) for key in KEYS}
    evaluator = xu.Evaluator(metrics)
    for batch in batches:
        evaluator.update(**batch)
    return dict(evaluator.compute())


@pytest.fixture(params=[M.mean_of, M.mean_of_each])
def make(request):
    return request.param


WRAPPERS = {
    "plain": lambda metric: metric,
    "bootstrap": partial(M.Bootstrap, resamples=32),
    "interval": M.Interval,
    "per_sample": M.PerSample,
    "capacity": partial(M.PerSample, capacity=64),
    "grouped": partial(M.Grouped, num_groups=2),
    "grouped-interval": lambda metric: M.Grouped(M.Interval(metric), 2),
    "grouped-bootstrap": lambda metric: M.Grouped(M.Bootstrap(metric, 32), 2),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_each_key_equals_a_metric_of_its_own(make, name):
    data = DATA | {"group": GROUPS} if "grouped" in name else DATA
    padding = batches(data)[0] | {"mask": np.zeros(10, bool)}
    stream, wrap = [padding, *batches(data), take(data, slice(0))], WRAPPERS[name]
    expected = key_by_key(make, wrap, *stream)
    for options in ({}, {"keys": KEYS}):
        assert_same(dict(fed(wrap(make(scores, **options)), *stream).compute()), expected, 1e-9)


def test_a_key_of_zeros_and_ones_gets_the_exact_interval_of_a_proportion(make):
    rows = take(DATA, DATA["mask"])
    values = scores(rows["pred"], rows["target"])
    for wrap in (M.Bootstrap, M.Interval):
        report = fed(wrap(make(scores)), *batches()).compute()
        for key in ("hit", "near"):
            exact = stats.binomtest(int(values[key].sum()), len(values[key])).proportion_ci()
            assert (report[f"/{key}/low"], report[f"/{key}/high"]) == pytest.approx(exact)
    student = stats.ttest_1samp(values["error"], 0).confidence_interval()
    assert (report["/error/low"], report["/error/high"]) == pytest.approx(student)


def test_a_bootstrap_of_very_many_slices_asks_for_the_keys():
    many = M.mean_of(lambda values: dict.fromkeys("abcde", values))
    evaluator = fed(M.Bootstrap(M.Grouped(many, 1700)), {"values": DATA["pred"], "group": GROUPS})
    with pytest.raises(ValueError, match=r"pass keys=\('a', 'b', 'c', 'd', 'e'\)"):
        evaluator.compute()


@pytest.mark.buffered
@pytest.mark.parametrize("name", params("numpy", "jax", *TORCH_COMPILERS))
def test_dicts_compile_and_wait_in_the_buffer(name):
    metrics = {"": M.Bootstrap(M.mean_of(scores), 32), "plain": M.mean_of(scores)}
    expected = key_by_key(M.mean_of, WRAPPERS["bootstrap"], DATA)
    expected |= {f"plain/{key}": expected[f"/{key}/value"] for key in KEYS}
    with Library(name).active() as lib:
        for jit in (False, True):
            evaluator = xu.Evaluator(metrics, jit=jit)
            for batch in batches():
                evaluator.update(**on(lib, batch))
            assert_same(dict(evaluator.compute()), expected)
            assert jit or name == "jax" or evaluator._updater._state[1][0] is not None


def test_stated_keys_serve_the_pure_form_and_a_window(make):
    with pytest.raises(ValueError, match=r"name its keys.*mean_of\(function, keys="):
        make(scores).update(make(scores).init(), **DATA)
    xu.testing.check_metric(make(scores, keys=KEYS), DATA["pred"], DATA["target"])
    report = fed(M.Running(make(scores, keys=KEYS), 2), *batches()).compute()
    assert_same(dict(report), key_by_key(make, WRAPPERS["plain"], *batches()[-2:]))


def test_found_keys_are_merged_saved_pickled_and_compared(make, tmp_path):
    metric, data = M.Bootstrap(make(scores), 32), DATA | {"unit": np.arange(60)}
    first, second = [fed(metric, batch) for batch in batches(data, 30)]
    serialization.save(tmp_path / "state", first.state_dict())
    resumed = fed(metric)
    resumed.load_state_dict(serialization.load(tmp_path / "state"))
    for other in (fed(metric), pickle.loads(pickle.dumps(second))):
        resumed.merge(other)
    assert_same(dict(resumed.compute()), key_by_key(make, WRAPPERS["bootstrap"], data), 1e-9)

    rival = data | {"pred": data["pred"] / 2}
    comparison = xu.compare(resumed, fed(metric, rival))
    for key in KEYS:
        alone = M.Bootstrap(make(one_score, key=key), 32)
        expected = xu.compare(fed(alone, data), fed(alone, rival))
        assert_same({name: comparison[f"/{key}{name}"] for name in expected}, dict(expected), 1e-9)


def test_a_step_reports_the_keys_of_its_batch(make):
    evaluator = fed(make(scores), DATA)
    report = evaluator.step(**batches()[0])
    assert_same(dict(report), key_by_key(make, WRAPPERS["plain"], batches()[0]))


def by_length(values):
    return dict.fromkeys({1: "a", 2: "b", 3: "ab"}[len(values)], values)


@pytest.mark.parametrize("name", [name for name in WRAPPERS if "grouped" not in name])
@pytest.mark.parametrize("sizes", [(1, 3), (3, 2), (1, 1, 2)])
def test_a_key_that_some_batches_lack_is_an_error(name, sizes):
    metric = WRAPPERS[name](M.mean_of(by_length))
    stream = [{"values": np.ones(size)} for size in sizes]
    merged, loaded = fed(metric, *stream[:-1]), fed(metric)
    merged.merge(fed(metric, stream[-1]))
    loaded.load_state_dict(merged.state_dict())
    for evaluator in (fed(metric, *stream), merged, loaded):
        with pytest.raises(ValueError, match=r"keys \(a.*for some samples.*give every key"):
            evaluator.compute()


@pytest.mark.parametrize(
    ("second", "phrase"),
    [
        ({"a": 1}, r"the keys \(a\) for .*give every key for every sample"),
        (1, "a single value"),
        ({}, "empty dict"),
        ({"a": 1, "b": None}, "one number for a sample, got None"),
        ({"a": 1, "b": {"c": 1}}, "one number for a sample"),
    ],
)
def test_a_key_that_one_sample_lacks_is_an_error(second, phrase):
    first, metric = {"a": 1, "b": 0}, M.mean_of_each(lambda sample: sample)
    with pytest.raises(ValueError, match=phrase):
        fed(metric, {"values": [first]}, {"values": [second]}).compute()
    with pytest.raises(ValueError, match=phrase):
        fed(metric, {"values": [first, second]})
    report = fed(metric, {"values": [first, second], "mask": [True, False]}).compute()
    assert report == {"/a": 1, "/b": 0}


@pytest.mark.parametrize(
    ("metric", "phrase"),
    [
        (M.mean_of(scores, keys=("error",)), r"has keys=.*gave the keys \(error, hit, near\)"),
        (M.mean_of(scores, keys=(*KEYS, "more")), "has keys="),
        (M.mean_of(one_score, key="hit", keys=KEYS), "gave a single value"),
        (M.mean_of(scores, higher_is_better={"hits": True}), "higher_is_better has the key 'hits'"),
        (M.mean_of(lambda pred, target: {"a": pred.sum()}), "one number for the whole batch"),
        (M.mean_of(lambda pred, target: {"a": {"b": pred}}), "dict of arrays, got a dict"),
    ],
)
def test_a_dict_of_the_wrong_form_is_an_error(metric, phrase):
    with pytest.raises(ValueError, match=phrase):
        fed(metric, DATA)


def test_a_function_keeps_its_own_options_of_the_same_names(make):
    def named(values, keys, higher_is_better):
        return values * keys * higher_is_better

    def unnamed(values, **options):
        return named(values, **options)

    @wraps(named)
    def decorated(*inputs, **options):
        return named(*inputs, **options)

    for function in (named, unnamed, decorated):
        metric = make(function, keys=2, higher_is_better=3)
        assert fed(metric, {"values": np.ones(2)}).compute() == {"": 6}
        assert metric.higher_is_better is None


@pytest.mark.torch
def test_a_module_or_a_decorated_function_can_be_given_a_direction():
    import torch

    for function in (
        torch.nn.L1Loss(reduction="none"),
        torch.no_grad()(lambda a, b: a - b),
        torch.sub,
    ):
        metric = M.mean_of(function, higher_is_better=False)
        assert fed(metric, {"pred": torch.ones(2), "target": torch.zeros(2)}).compute() == {"": 1}
        assert metric.higher_is_better is False
