"""The larger example of a metric of one's own."""

import csv
import json
import runpy

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import xutils as xu
from tests.libraries import ROOT
from tests.metrics.helpers import reported, take
from xutils import metrics as M

PROGRAM = ROOT / "examples/bradley_terry.py"


@pytest.fixture(scope="module")
def example():
    """The names that the program defines, and its battles."""
    names = {"__name__": __name__}
    exec(PROGRAM.read_text(), names)
    return names | {"battles": names["simulated_battles"]()}


@pytest.fixture(scope="module")
def arena(data):
    """Crowd judgements of 59 models on 13 prompts, and evalica's strengths."""
    answers = json.loads((data / "battles/answers.json").read_text())["bradley_terry"]
    with (data / "battles/battles.csv").open(newline="") as file:
        rows, names = list(csv.DictReader(file)), list(answers)
    battles = {side: [names.index(row[side]) for row in rows] for side in ("left", "right")}
    battles["score"] = [{"left": 1, "tie": 0.5, "right": 0}[row["winner"]] for row in rows]
    battles["unit"] = [int(row["prompt"]) for row in rows]
    return {name: np.array(x) for name, x in battles.items()}, list(answers.values())


def by_regression(left, right, score, unit=None):
    """scikit-learn's logistic regression, with the last model as the baseline."""
    one_hot = np.eye(left.max() + 1)
    features = (one_hot[left] - one_hot[right])[:, :-1]
    # scikit-learn 1.10 replaces C by alpha.
    no_penalty = {"alpha": 0} if "alpha" in LogisticRegression().get_params() else {"C": np.inf}
    fit = LogisticRegression(**no_penalty, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    fit.fit(np.tile(features, (2, 1)), np.repeat([1, 0], len(left)), np.r_[score, 1 - score])
    strengths = np.append(fit.coef_, 0)
    return strengths - strengths.mean()


def jackknife_error(battles):
    """The standard error from leaving out each prompt. If all have one size, it is Tukey's."""
    units, sizes = np.unique(battles["unit"], return_counts=True)
    shares = (sizes / sizes.sum())[:, None]
    without = np.array([by_regression(**take(battles, battles["unit"] != x)) for x in units])
    effects = (1 - shares) * (by_regression(**battles) - without)
    return np.sqrt(np.sum((effects - shares * effects.sum(0)) ** 2 / (1 - shares), axis=0))


def test_the_strengths_of_real_battles_are_the_published_ones(example, arena):
    battles, answers = arena
    parts = [take(battles, slice(start, start + 1000)) for start in range(0, 8931, 1000)]
    report = reported(M.Bootstrap(example["BradleyTerry"](59)), *parts)
    np.testing.assert_allclose(report["/value"], answers, rtol=0, atol=1e-10)
    np.testing.assert_allclose(report["/std_error"], jackknife_error(battles), rtol=1e-6)
    assert np.all((report["/low"] < answers) & (answers < report["/high"]))


def test_the_example_equals_a_logistic_regression_and_its_jackknife(example):
    battles = example["battles"] | {"unit": np.arange(600) // 10}
    report = example["ranked"](example["battles"])
    assert 0.5 < report["strength/large/low"] < 1 < report["strength/large/high"]
    for key, expected in (
        ("value", by_regression(**battles)),
        ("std_error", jackknife_error(battles)),
    ):
        found = [report[f"strength/{name}/{key}"] for name in ("small", "base", "large")]
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_the_program_prints_each_models_strength(capsys):
    runpy.run_path(str(PROGRAM), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("small", "base", "large"))


def test_it_passes_check_metric(example, backend):
    metric = example["BradleyTerry"](3)
    xu.testing.check_metric(metric, **example["battles"], backends=["numpy", backend.name])


@pytest.mark.parametrize(
    "winners_and_losers",
    [
        pytest.param([(0, 1), (1, 0), (2, 3), (3, 2), (1, 2)], id="two never lose to the others"),
        pytest.param([(0, 1), (1, 2), (2, 0), (3, 0)], id="one never loses"),
        pytest.param([(0, 1), (1, 2), (2, 0), (0, 3)], id="one never wins"),
        pytest.param([(0, 1), (1, 2), (2, 0)], id="one never plays"),
    ],
)
def test_strengths_that_do_not_exist_are_nan(example, winners_and_losers):
    left, right = np.transpose(winners_and_losers)
    battles = {"left": left, "right": right, "score": np.ones(len(left))}
    assert np.isnan(reported(example["BradleyTerry"](4), battles)[""]).all()


def test_strengths_that_have_not_converged_are_nan(example):
    assert np.isnan(reported(example["BradleyTerry"](3, max_steps=3), example["battles"])[""]).all()


def test_lopsided_battles_converge(example):
    battles = {"left": [0, 0], "right": [1, 1], "score": [1, 0], "weights": [1e9, 1]}
    first, second = reported(example["BradleyTerry"](2), battles)[""]
    assert first == pytest.approx(np.log(1e9) / 2) == -second


@pytest.mark.parametrize("bad", [{"right": [3]}, {"left": [0.5]}, {"score": [-1]}])
def test_a_bad_battle_is_an_error(example, bad):
    with pytest.raises(ValueError, match="1 battles have an unknown model, or a score outside"):
        reported(example["BradleyTerry"](3), {"left": [0], "right": [1], "score": [1]} | bad)
