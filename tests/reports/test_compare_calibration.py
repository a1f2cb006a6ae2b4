"""`compare`'s p-values mean what they say."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats

import xutils as xu
from benchmarks.simulation import COMPARED, WITH_UNIT, Design, comparisons
from tests.metrics.helpers import fed
from xutils import metrics as M

RNG = np.random.default_rng(0)


def compared(metric, a, b, name="values", **shared):
    report = xu.compare(*[fed(M.Bootstrap(metric), {name: x, **shared}) for x in (a, b)])
    return {key.lstrip("/"): value for key, value in report.items()}


@pytest.mark.parametrize(
    ("name", "design", "runs"),
    [
        ("mean", Design(5), 400),
        ("mean", Design(10), 400),
        ("mean", WITH_UNIT, 200),
        ("WER", Design(2), 200),
        ("macro F1", Design(30), 150),
        ("AUROC, on two scales", WITH_UNIT, 400),
    ],
    ids=lambda x: str(getattr(x, "units", x)),
)
@pytest.mark.slow
@pytest.mark.once
def test_equal_systems_differ_in_at_most_one_run_of_twenty(name, design, runs):
    found = comparisons(COMPARED[name], design, runs)
    is_significant, has_ends = found["p_value"] < 0.05, ~np.isnan(found["low"])
    assert 0 < is_significant.mean() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / runs)
    excludes_zero = (found["low"] > 0) | (found["high"] < 0)
    assert np.array_equal(is_significant[has_ends], excludes_zero[has_ends])


@pytest.mark.slow
@pytest.mark.once
def test_a_gain_is_found_that_separate_intervals_hide():
    found = comparisons(COMPARED["mean"], Design(500), 100, 0.06, separately=True)
    assert np.mean(found["p_value"] < 0.05) > 0.75
    assert np.mean(found["apart"]) < 0.02


@pytest.mark.parametrize("size", [2, 3, 5])
def test_few_units_get_students_paired_test(size):
    a, b = RNG.normal(size=(2, size))
    found, expected = compared(M.Mean(), a, b), stats.ttest_rel(b, a)
    assert found["p_value"] == pytest.approx(expected.pvalue)
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval())
    assert found["std_error"] == pytest.approx(stats.sem(b - a))


def test_a_small_slice_gets_students_test_of_its_own_units():
    (a, b), group = RNG.normal(size=(2, 100)), 1 * (np.arange(100) >= 4)
    found = compared(M.Grouped(M.Mean(), 2), a, b + 1, group=group)
    assert found["p_value"][0] == pytest.approx(stats.ttest_rel(b[:4] + 1, a[:4]).pvalue)


@pytest.mark.parametrize("size", [6, 11])
def test_units_few_enough_to_enumerate_get_the_exact_permutation_test(size):
    a, b = RNG.normal(size=(2, size))
    expected = stats.permutation_test([b + 0.5 - a], np.mean, permutation_type="samples")
    assert compared(M.Mean(), a, b + 0.5)["p_value"] == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(
    ("gained", "lost", "size"), [(4, 0, 1000), (8, 1, 100), (4, 0, 5), (2, 0, 2)]
)
def test_answers_that_differ_get_mcnemars_exact_test(gained, lost, size):
    rows = np.arange(size)
    a, b = rows >= gained, (rows < gained) | (rows >= gained + lost)
    expected = stats.binomtest(lost, gained + lost).pvalue
    found = compared(M.Accuracy(), 1 * a, 1 * b, "pred", target=np.ones(size, int))
    assert found["p_value"] == pytest.approx(expected)
    assert found["low"] < found["difference"] <= found["high"] <= 1
    assert (found["low"] > 0) == (expected < 0.05)


def test_four_sentences_that_differ_one_way_are_no_proof():
    said = [" ".join("abcdefghijkl"[: 3 + row % 9]) for row in range(1000)]
    old = [text if row % 4 else text.replace("b", "x") for row, text in enumerate(said)]
    assert compared(M.WER(), old, said[:16] + old[16:], "pred", target=said)["p_value"] == 0.125


def test_the_scale_of_a_systems_scores_does_not_matter():
    target = np.arange(60) % 2
    a, b = RNG.normal(target, size=(2, 60))
    plain, scaled = (compared(M.AUROC(), a, x, "pred", target=target) for x in (b, 100 * b - 7))
    assert scaled == pytest.approx(plain)


def test_shared_answers_count_where_they_weigh_more_for_one_system():
    """The precision of a is of 20 samples, all of which b predicts too."""
    rows = np.arange(120)
    a, b, target = 1.0 * (rows < 20), np.ones(120), (rows % 2 == 0) | (rows < 8)
    found = compared(M.Precision(threshold=0.5), a, b, "pred", target=target)
    assert found["difference"] < -0.15
    assert found["p_value"] == pytest.approx(
        2 * stats.norm.sf(-found["difference"] / found["std_error"]), rel=0.4
    )


def test_two_positives_are_no_proof_however_many_negatives_there_are():
    target, negatives = np.arange(102) < 2, np.linspace(0, 1, 100)
    a, b = np.r_[0.6, 0.7, negatives], np.r_[0.8, 0.9, negatives]
    assert compared(M.AUROC(), a, b, "pred", target=target)["p_value"] > 0.05
    a, b = (1.0 * np.isin(np.arange(102), rows) for rows in (range(10), range(2, 12)))
    assert compared(M.F1(threshold=0.5), a, b, "pred", target=target)["p_value"] > 0.05


def test_a_tail_that_few_samples_reach_has_no_test():
    assert np.isnan(compared(M.Quantile(0.99), *RNG.lognormal(size=(2, 50)))["p_value"])


def test_a_constant_difference_has_the_sign_test_and_no_interval():
    values = RNG.normal(size=5)
    found = compared(M.Mean(), values, values + 1)
    assert found["p_value"] == 2 / 2**5
    assert np.isnan([found["low"], found["high"]]).all()


def test_winogrande_has_mcnemars_p_values(data):
    answers, reports = json.loads((data / "winogrande/answers.json").read_text()), {}
    for model in answers["models"]:
        rows = json.loads((data / f"winogrande/{model}_write_out_info.json").read_text())
        pred = [[row["logit_0"], row["logit_1"]] for row in rows]
        batch = {"pred": pred, "target": [row["truth"] for row in rows]}
        reports[model] = fed(M.Bootstrap(M.Accuracy()), batch).compute()
    for a, b in itertools.combinations(reports, 2):
        found, expected = (
            xu.compare(reports[a], reports[b], 100_000),
            answers["pairs"][f"{a} | {b}"],
        )
        assert found["/p_value"] == pytest.approx(expected["mcnemar_exact_p"], abs=0.015)
        assert 0.5 < found["/p_value"] / expected["mcnemar_exact_p"] < 2
        assert found["/std_error"] == pytest.approx(expected["paired_stderr"], rel=0.05)
