"""`compare` of seeds, of named systems and of tasks, and what a comparison can detect."""

import pickle

import numpy as np
import pytest
from scipy import stats

import xutils as xu
from benchmarks import comparisons
from benchmarks.comparisons import report_of
from xutils import metrics as M
from xutils._statistics import corrected

RNG = np.random.default_rng(0)
SIZE = 100
SHARED = RNG.normal(size=SIZE)
MEAN = M.Bootstrap(M.Mean())


def run(gain=0.0, metric=MEAN, seed=None):
    rng = RNG if seed is None else np.random.default_rng(seed)
    return report_of(metric, values=SHARED + gain + 0.3 * rng.normal(size=SIZE))


def reports(table, metric=MEAN):
    return [report_of(metric, values=row) for row in table]


def p_values(report, key="p_value"):
    return np.concatenate([np.ravel(x) for name, x in report.items() if name.endswith(f"/{key}")])


# Seeds


@pytest.mark.parametrize(
    "metric", [MEAN, M.Bootstrap(M.Quantile(0.5)), M.Bootstrap(M.Mean(), method="percentile")]
)
def test_seeds_that_differ_alike_on_every_sample_get_welchs_test(metric):
    a, b = [0.1, 0.5, 0.2], [0.9, 1.4, 0.8, 1.0]
    found = xu.compare(*(reports(SHARED + np.c_[x], metric) for x in (a, b)))
    expected = stats.ttest_ind(b, a, equal_var=False)
    assert found["m/difference"] == pytest.approx(np.mean(b) - np.mean(a))
    assert found["m/p_value"] == pytest.approx(expected.pvalue, rel=1e-5)
    assert (found["m/low"], found["m/high"]) == pytest.approx(expected.confidence_interval())


def test_one_run_is_taken_to_vary_as_the_others_seeds_do():
    b = [0.9, 1.4, 0.8]
    found = xu.compare(reports([SHARED])[0], reports(SHARED + np.c_[b]))
    assert found["m/p_value"] == pytest.approx(stats.ttest_ind(b, [0.0]).pvalue)
    assert "A single run is assumed to vary" in str(found)


def test_seeds_that_agree_get_the_test_of_one_run():
    a, b = SHARED, SHARED + 0.05 + 0.3 * RNG.normal(size=SIZE)
    one, three = (xu.compare(reports([a] * n), reports([b] * n)) for n in (1, 3))
    assert three["m/std_error"] == pytest.approx(one["m/std_error"])
    assert three["m/p_value"] == pytest.approx(
        max(one["m/p_value"], stats.ttest_rel(a, b).pvalue), rel=0.02
    )


def test_the_standard_error_is_that_of_a_two_way_analysis_of_variance():
    rng = np.random.default_rng(1)
    a, b = (
        rng.normal(size=(n, 1)) / 5 + rng.normal(size=SIZE) + rng.normal(size=(n, SIZE))
        for n in (3, 4)
    )
    variance = stats.sem(b.mean(0) - a.mean(0)) ** 2
    for x in (a, b):
        rest = x - x.mean(0) - x.mean(1, keepdims=True) + x.mean()
        variance += stats.sem(x.mean(1)) ** 2 - np.sum(rest**2) / (len(x) - 1) / (SIZE - 1) / x.size
    assert xu.compare(reports(a), reports(b))["m/std_error"] == pytest.approx(np.sqrt(variance))


def test_a_seed_that_failed_is_not_left_out():
    broken = report_of(MEAN, values=np.r_[np.nan, SHARED[1:]])
    found = xu.compare([run(), run()], [run(3), run(3), broken])
    assert np.isnan([found[f"m/{key}"] for key in ("b", "low", "p_value", "detectable")]).all()


def test_seeds_without_a_bootstrap_get_their_means():
    found = xu.compare(reports([[1.0], [2.0]], M.Mean()), reports([[4.0], [6.0]], M.Mean()))
    assert found == {"m/a": 1.5, "m/b": 5.0, "m/difference": 3.5}


def test_lists_that_are_no_seeds_are_errors():
    a, other = run(), report_of(MEAN, values=SHARED, unit=np.arange(SIZE) // 2)
    with pytest.raises(ValueError, match=r"b\[0\] and b\[1\] are the same object"):
        xu.compare(run(), [a, a])
    with pytest.raises(ValueError, match=r"a\[0\] and b\[1\] do not pair up"):
        xu.compare([run(), run()], [a, other])
    with pytest.raises(ValueError, match="b is an empty list"):
        xu.compare(a, [])
    with pytest.raises(TypeError, match="a system is a list of seeds"):
        xu.compare({"arc": [a]}, {"arc": [a]})
    curves = [
        report_of(M.ROCCurve(), pred=np.arange(n) % k, target=np.arange(n) % 2)
        for n, k in ((9, 3), (9, 4))
    ]
    with pytest.raises(ValueError, match="have no mean: name the other results in metrics="):
        xu.compare(curves, curves)


@pytest.mark.slow
@pytest.mark.once
@pytest.mark.parametrize("noise", comparisons.NOISES)
def test_three_seeds_keep_the_level_and_find_a_large_gain(noise):
    assert comparisons.share_significant("mean", noise, 3, 3, 0, runs=250) <= 0.065
    assert comparisons.share_significant("mean", noise, 3, 3, 5, runs=100) >= 0.8


# Many systems

SYSTEMS = {"base": run(), "ours": run(0.1), "big": run(0.3), "small": run(-0.05)}


def test_each_system_gets_the_test_that_it_would_get_alone():
    found = xu.compare(SYSTEMS, baseline="ours")
    assert {name.partition("/")[0] for name in found} == {"base", "big", "small"}
    alone = xu.compare(SYSTEMS["ours"], SYSTEMS["small"])
    for key in ("a", "b", "difference", "low", "high"):
        assert found[f"small/m/{key}"] == alone[f"m/{key}"]
    assert found["small/m/raw_p_value"] == alone["m/p_value"] < found["small/m/p_value"]
    assert found["small/m/detectable"] > alone["m/detectable"]
    assert str(found).endswith("P-values are corrected for 3 tests by Holm's method.")


@pytest.mark.parametrize(
    ("correction", "method"), [("holm", "holm"), ("benjamini-hochberg", "fdr_bh")]
)
def test_corrections_equal_statsmodels(correction, method):
    multitest = pytest.importorskip("statsmodels.stats.multitest")
    metrics = {"slices": M.Bootstrap(M.Grouped(M.Mean(), 3)), "all": MEAN}
    systems = {name: xu.Evaluator(metrics) for name in "wxyz"}
    for gain, evaluator in enumerate(systems.values()):
        values = SHARED + 0.05 * gain + 0.3 * RNG.normal(size=SIZE)
        evaluator.update(values, group=np.arange(SIZE) % 2)  # the last slice is empty
    found = xu.compare(systems, correction=correction)
    raw, adjusted = p_values(found, "raw_p_value"), p_values(found)
    is_test = ~np.isnan(raw)
    assert (is_test.sum(), len(raw)) == (6 * 3, 6 * 4)
    assert np.array_equal(np.isnan(adjusted), ~is_test)
    assert adjusted[is_test] == pytest.approx(
        multitest.multipletests(raw[is_test], method=method)[1]
    )
    assert found["z vs x/all/difference"] == found["z vs w/all/b"] - found["x vs w/all/b"]
    tied = np.round(RNG.random(200) ** 4, 2)
    assert corrected(tied, correction) == pytest.approx(
        multitest.multipletests(tied, method=method)[1]
    )


@pytest.mark.parametrize(("gained", "lost"), [(30, 10), (60, 2), (40, 0), (70, 30), (15, 3)])
def test_small_p_values_have_no_floor_and_are_mcnemars(gained, lost):
    rows = np.arange(120)
    pair = reports([rows >= gained, (rows < gained) | (rows >= gained + lost)])
    expected = stats.binomtest(lost, gained + lost).pvalue
    assert xu.compare(*pair)["m/p_value"] == pytest.approx(expected, rel=0.15, abs=0)


def test_a_small_p_value_is_that_of_all_permutations():
    gaps = np.random.default_rng(3).normal(1.1, 1, size=17)
    exact = stats.permutation_test([gaps], np.mean, permutation_type="samples", n_resamples=np.inf)
    assert exact.pvalue < 0.01
    found = xu.compare(*reports([0 * gaps, gaps]))
    assert found["m/p_value"] == pytest.approx(exact.pvalue, rel=0.15)


def test_the_correction_of_many_tests_can_reject():
    found = xu.compare({gain: run(gain / 5) for gain in range(13)})
    assert len(p_values(found)) == 78
    assert found["12 vs 0/m/p_value"] < 1e-20


def test_a_percentile_bootstrap_draws_enough_resamples_or_says_that_it_cannot():
    metrics = {"m": M.Bootstrap(M.Mean(), 50, method="percentile")}
    systems = {gain: xu.Evaluator(metrics) for gain in range(4)}
    for gain, evaluator in systems.items():
        evaluator.update(gain + RNG.normal(size=SIZE))
    assert max(p_values(xu.compare(systems))) < 0.05
    finished = {name: evaluator.compute() for name, evaluator in systems.items()}
    with pytest.raises(ValueError, match="among 6 tests: give it resamples=480"):
        xu.compare(finished)
    with pytest.raises(ValueError, match="among 3 tests"):
        xu.table(finished, baseline=0)


def test_tasks_that_were_evaluated_apart_are_one_family():
    short = reports(RNG.normal(size=(2, 30)))
    a, b = ({"arc": x, "piqa": y} for x, y in zip((run(), run(0.2)), short, strict=True))
    found = xu.compare({"a": a, "b": b}, baseline="a")
    assert found["b/piqa/m/raw_p_value"] == xu.compare(*short)["m/p_value"]
    assert found["b/arc/m/p_value"] == 2 * found["b/arc/m/raw_p_value"]
    assert (found.samples, xu.compare(a, b, metrics="piqa").samples) == (None, 30)


def test_names_that_are_not_there_are_errors():
    with pytest.raises(ValueError, match=r"baseline must be one of the names \['base'"):
        xu.compare(SYSTEMS, baseline="bas")
    with pytest.raises(ValueError, match=r"names 'acc', but the results are \['m'\]"):
        xu.compare(SYSTEMS, metrics=["m", "acc"])
    with pytest.raises(ValueError, match="correction must be one of"):
        xu.compare(SYSTEMS, correction="bonferroni")
    with pytest.raises(ValueError, match="two results would be named '1/m'"):
        xu.compare({0: run(), 1: run(), "1": run()}, baseline=0)
    for alone in (run(), [run(), run()], {"base": run()}):
        with pytest.raises(TypeError, match="a dict of two or more"):
            xu.compare(alone)
    with pytest.raises(TypeError, match="leave out baseline="):
        xu.compare(run(), run(), baseline="a")


@pytest.mark.slow
@pytest.mark.once
def test_equal_systems_rarely_give_any_finding():
    assert comparisons.share_with_any_finding("mean", 10, 1, False, runs=200, units=60) <= 0.08


# How many samples


@pytest.mark.parametrize("size", [5, 20, 100])
def test_the_detectable_difference_and_the_units_are_those_of_statsmodels(size):
    solve = pytest.importorskip("statsmodels.stats.power").TTestPower().solve_power
    a, b = RNG.normal(size=(2, size))
    found, spread = xu.compare(*reports([a, b])), np.std(b - a, ddof=1)
    least = spread * solve(nobs=size, alpha=0.05, power=0.8)
    assert found["m/detectable"] == pytest.approx(least, rel=0.03)
    needed = solve(0.1, alpha=0.05, power=0.9)
    assert found.units_needed("m", 0.1 * spread, power=0.9) == pytest.approx(needed, rel=0.01)
    assert found.units_needed("m", found["m/detectable"] * 1.0001) == size


def test_systems_that_always_agree_could_have_shown_eight_more_right_answers():
    found = xu.compare(*reports([SHARED > 0] * 2))
    assert stats.poisson.sf(5, SIZE * found["m/detectable"]) == pytest.approx(0.8, abs=0.06)
    with pytest.raises(ValueError, match="compare on more samples first"):
        found.units_needed("m", 0.01)


@pytest.mark.parametrize(("units", "rows", "rel"), [(40, 5, 0), (700, 3, 0.06), (9000, 1, 0)])
def test_the_answer_is_in_units(units, rows, rel):
    unit = np.repeat(np.arange(units), rows)
    found = xu.compare(
        *(report_of(MEAN, values=x, unit=unit) for x in RNG.normal(size=(2, len(unit))))
    )
    least = found["m/detectable"] * 1.00001
    assert found.units_needed("m", least) == pytest.approx(units, rel=rel)


def test_units_that_cannot_be_counted_must_be_stated():
    unit = np.arange(40_000) // 4
    found = xu.compare(
        *(report_of(MEAN, values=x, unit=unit) for x in RNG.normal(size=(2, len(unit))))
    )
    with pytest.raises(ValueError, match="pass their number as units="):
        found.units_needed("m", 0.01)
    half = found["m/detectable"] / 2
    assert found.units_needed("m", half, units=10_000) == pytest.approx(40_000, rel=0.01)


def test_no_test_set_makes_up_for_noisy_seeds():
    found = xu.compare([run(0), run(0.5), run(1)], [run(0), run(0.5), run(1)])
    with pytest.raises(ValueError, match=r"no test set is large enough.*more seeds"):
        found.units_needed("m", 0.1)


def test_a_renamed_and_pickled_comparison_answers_for_each_class():
    metric, group = M.Bootstrap(M.Grouped(M.Mean(), 2)), np.arange(SIZE) % 2
    pair = [
        report_of(metric, values=x * (1 + 3 * group), group=group)
        for x in RNG.normal(size=(2, SIZE))
    ]
    found = xu.compare(*pair)
    named = pickle.loads(pickle.dumps(found.with_class_names(["x", "y"], "m").with_prefix("val")))
    assert (
        named.units_needed("val/m/y", 1)
        == found.units_needed("m/1", 1)
        > 5 * found.units_needed("m/0", 1)
    )
    with pytest.raises(ValueError, match=r"'m' is no tested number.*'m/0', 'm/1'"):
        found.units_needed("m", 1)
    with pytest.raises(ValueError, match="power from"):
        found.units_needed("m/0", 1, power=80)


@pytest.mark.parametrize(("size", "rate"), [(200, 0.2), (1000, 0.1), (5000, 0.3)])
def test_right_and_wrong_answers_have_the_power_of_mcnemars_exact_test(size, rate):
    def power(units, gain):
        differing = np.arange(1, units + 1)
        critical = stats.binom.isf(0.025, differing, 0.5)
        rejected = stats.binom.sf(critical, differing, (rate + gain) / 2 / rate)
        return stats.binom.pmf(differing, units, rate) @ rejected

    rows, half = np.arange(size), size * rate / 2
    found = xu.compare(*reports([rows < half, (half <= rows) & (rows < 2 * half)]))
    least = found["m/detectable"]
    assert power(size, least) == pytest.approx(0.8, abs=0.05)
    assert power(found.units_needed("m", least / 2), least / 2) == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
@pytest.mark.once
def test_the_stated_power_is_reached():
    assert comparisons.powers("a mean", 60, runs=300) == pytest.approx((0.8, 0.8), abs=0.08)


@pytest.mark.parametrize("size", [5, 6, 8, 12])
def test_few_units_can_pass_a_correction(size):
    table = RNG.normal(size=(11, size)) + 100 * (np.arange(11) > 0)[:, None]
    found = xu.compare(dict(enumerate(reports(table))), baseline=0)
    assert max(p_values(found)) < 0.05
    assert ("paired t-test" if size < 12 else "permutation test") in str(found)


@pytest.mark.parametrize("names", [None, ("small", "large")])
def test_a_slice_gets_mcnemars_test_whatever_the_other_slices_do(names):
    group = 1 * (np.arange(3000) >= 300)
    a, b = RNG.random((2, 3000)) < 0.6
    a[:4], b[:4], b[4:300] = False, True, a[4:300]
    metric = M.Bootstrap(M.Grouped(M.Mean(), 2, names=names))
    found = xu.compare(*(report_of(metric, values=x, group=group) for x in (a, b)))
    assert p_values(found)[0] == pytest.approx(2 / 2**4)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_seeds_that_differ_by_constants_have_a_power_at_any_scale(scale):
    found = xu.compare(*(reports(scale * (SHARED + np.c_[[0, 0.1, -0.1]] + x)) for x in (0, 1)))
    assert found["m/p_value"] == pytest.approx(stats.ttest_ind([0, 1, -1], [10, 11, 9]).pvalue)
    assert found["m/detectable"] / scale == pytest.approx(0.307, rel=0.02)
    assert found.units_needed("m", scale) == 2


def test_a_nested_name_does_not_choose_its_parent():
    pair = [xu.Evaluator({"acc": MEAN, "acc/strict": MEAN}) for _ in "ab"]
    for evaluator in pair:
        evaluator.update(RNG.normal(size=SIZE))
    assert all("strict" in name for name in xu.compare(*pair, metrics="acc/strict"))
