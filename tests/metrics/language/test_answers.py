"""pass@k, multiple choice and majority votes: published numbers, lists and limits."""

import json

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from tests.metrics import language_table as ref
from tests.metrics.helpers import assert_same, fed, flat, reported, run
from xutils import metrics as M

rng = np.random.default_rng(0)
SIZES = rng.integers(2, 6, 12)
IS_REAL = np.arange(5) < SIZES[:, None]
SCORES, LENGTHS = np.float32(-rng.gamma(9, size=(12, 5))), rng.integers(1, 9, (12, 5))
TRUE, PASSED = rng.integers(SIZES), rng.random((12, 5)) < 0.4


def rows_of(table, convert=np.ndarray.tolist):
    return [convert(row[:size]) for row, size in zip(table, SIZES, strict=True)]


CHOSEN = ref.multiple_choice(rows_of(SCORES), TRUE, rows_of(LENGTHS))


@pytest.mark.parametrize("task", ["input", "output"])
def test_cruxeval_has_its_published_pass_at_k(backend, data, task):
    answers = json.loads((data / "passk/answers.json").read_bytes())[task]
    problems = json.loads((data / f"passk/codellama-7b_{task}.json").read_bytes())
    found = run(backend, M.PassAtK((1, 2, 5, 10)), np.array([*problems.values()]))
    for key, percent in (answers["computed"] | answers["published"]).items():
        assert 100 * found[key.replace("_at_", "@")] == pytest.approx(percent)


def test_winogrande_has_its_published_accuracies_and_paired_errors(data):
    answers, systems = json.loads((data / "winogrande/answers.json").read_bytes()), {}
    for name, known in answers["models"].items():
        rows = json.loads((data / f"winogrande/{name}_write_out_info.json").read_bytes())
        batch = {
            "pred": [[row["logit_0"], row["logit_1"]] for row in rows],
            "target": [row["truth"] for row in rows],
            "unit": [row["doc_id"] for row in rows],
        }
        systems[name] = fed(M.Bootstrap(M.MultipleChoice()), batch)
        report, (accuracy, error) = systems[name].compute(), known["published_acc_and_stderr"]
        assert report["/accuracy/value"] == pytest.approx(known["acc"], rel=1e-12)
        assert round(report["/accuracy/value"], 4) == accuracy
        assert report["/accuracy/std_error"] == pytest.approx(error, rel=0.1)
    for pair, known in answers["pairs"].items():
        found = xu.compare(*[systems[name] for name in pair.split(" | ")])
        assert found["/accuracy/difference"] == pytest.approx(known["b_minus_a"])
        assert found["/accuracy/std_error"] == pytest.approx(known["paired_stderr"], rel=0.1)


@pytest.mark.parametrize("all_pass", [False, True])
def test_each_problem_of_1000_samples_has_the_exact_estimate(backend, all_pass):
    passed = np.arange(1000) < np.array([0, 1, 2, 17, 500, 900, 990, 999, 1000])[:, None]
    each_k = (1, 10, 100, 999, 1000)
    found = run(backend, M.PerSample(M.PassAtK(each_k, all_pass)), passed)
    for k in each_k:
        expected = [ref.pass_at([row], k, all_pass) for row in passed]
        own = found[f"pass{'^' if all_pass else '@'}{k}"]
        np.testing.assert_allclose(own, expected, rtol=3e-6, atol=1e-37)
        assert (own[0], own[-1]) == (0, 1)


def test_problems_may_have_differing_numbers_of_samples(backend):
    for batch in (
        {"values": rows_of(PASSED)},
        {"values": pd.Series(rows_of(PASSED))},
        {"pred": rows_of(PASSED, backend)},
        {"pred": backend(np.where(IS_REAL, PASSED, np.nan)), "mask": IS_REAL},
    ):
        report = fed(M.PassAtK(2), batch, {"values": []}).compute()
        assert report[""] == pytest.approx(ref.pass_at(rows_of(PASSED), 2))
        assert report.samples == 12


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"values": [[True], [True, False]]}, "1 problems have fewer samples than k=2"),
        ({"values": [[], [True, False]]}, "1 problems have fewer samples than k=2"),
        ({"values": PASSED[:, :1]}, "12 problems have fewer samples than k=2"),
        ({"values": PASSED, "mask": IS_REAL & (SIZES != 2)[:, None]}, "fewer samples than k=2"),
        ({"values": [[0.5, 1.0]]}, "1 problems have values other than True and False"),
        ({"values": [[np.nan, 1.0]]}, "1 problems have values other than True and False"),
        ({"values": [["pass", "fail"]]}, "must be a list of numbers"),
        ({"values": [True, False]}, r"\(problems, samples\)"),
    ],
)
def test_bad_problems_are_refused(batch, message):
    with pytest.raises(ValueError, match=message):
        reported(M.PassAtK((1, 2)), batch)


def test_questions_may_have_differing_numbers_of_choices(backend):
    def of_scalars(row):
        return [*map(backend, row)]

    table = backend(np.where(IS_REAL, SCORES, 0))
    for batch in (
        {"pred": rows_of(SCORES), "lengths": rows_of(LENGTHS)},
        {"pred": rows_of(SCORES, backend), "lengths": rows_of(LENGTHS)},
        {"pred": rows_of(SCORES, of_scalars), "lengths": LENGTHS},
        {"pred": table, "lengths": LENGTHS * IS_REAL, "mask": IS_REAL},
    ):
        assert_same(reported(M.MultipleChoice(), batch | {"target": TRUE}), flat(CHOSEN))


@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_evaluate_takes_a_step_that_splits_the_choices_into_questions(framework, jit, caplog):
    def step(model, batch):
        scores = model(batch["choices"])
        rows = [scores[end - size : end] for size, end in zip(sizes, ends, strict=True)]
        return {"scores": rows, "target": batch["true"], "lengths": lengths}

    sizes, ends, lengths = SIZES.tolist(), SIZES.cumsum().tolist(), rows_of(LENGTHS)
    batch = {"choices": SCORES[IS_REAL] / 2, "true": TRUE}
    report = xu.evaluate(
        lambda factor, choices: factor * choices,
        [batch] * 3,
        {"": M.MultipleChoice().on(pred="scores")},
        step=step,
        variables=framework(2.0),
        jit=jit,
    )
    assert_same(dict(report), flat(CHOSEN))
    assert report.samples == 36
    assert not caplog.messages


def test_evaluate_takes_a_model_that_returns_lists():
    inputs = ref.votes(np.random.default_rng(0), 12)
    for metric, outputs, target, expected in [
        (M.MultipleChoice(), rows_of(SCORES), TRUE, {"/accuracy": CHOSEN["accuracy"]}),
        (M.MajorityVote(), inputs["pred"], inputs["target"], {"": ref.majority_vote(**inputs)}),
    ]:
        by_question = {f"q{index}": own for index, own in enumerate(outputs)}
        batches = [([*by_question][i : i + 5], target[i : i + 5].tolist()) for i in (0, 5, 10)]
        report = xu.evaluate(
            lambda x, known=by_question: [*map(known.get, x)], batches, {"": metric}
        )
        assert_same(dict(report), expected)
        assert report.samples == 12


def test_there_is_a_normalized_accuracy_only_with_lengths_in_every_batch():
    batch = {"pred": rows_of(SCORES), "target": TRUE}
    assert [*reported(M.MultipleChoice(), batch)] == ["/accuracy"]
    sliced = M.Bootstrap(M.Grouped(M.MultipleChoice(), names=("a", "b", "empty")))
    keys = reported(sliced, batch | {"group": ["a", "b"] * 6})
    assert {key.split("/")[2] for key in keys} == {"accuracy"}
    with pytest.raises(ValueError, match="some questions came with lengths= and some without"):
        reported(M.MultipleChoice(), batch, batch | {"lengths": rows_of(LENGTHS)})


def test_ties_nan_and_impossible_choices(backend):
    cases = [
        ([-1, -1], 0, 1),
        ([-1, -1], 1, 0),
        ([-1, -np.inf], 0, 1),
        ([-np.inf, -np.inf], 0, 0),
        ([np.nan, -2], 0, 0),
        ([-1, np.nan], 0, 0),
    ]
    pred, target, expected = map(np.array, zip(*cases, strict=True))
    found = run(backend, M.PerSample(M.MultipleChoice()), pred, target, lengths=np.ones((6, 2)))
    assert_same(found, {"accuracy": expected, "normalized": expected})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": [2, 0]}, "1 questions have a target that is not the index of one of their"),
        ({"target": [0, 3]}, "1 questions have a target that is not the index"),
        ({"target": [0, -1]}, "1 questions have a target that is not the index"),
        ({"target": [0]}, "an index for each question"),
        ({"pred": [[], [-1.0]]}, "1 questions have no choice"),
        ({"pred": [[], []]}, "2 questions have no choice"),
        ({"mask": [[0, 0, 0], [1, 1, 1]]}, "1 questions have no choice"),
        ({"pred": [[1.0, 2.0], [0.5]]}, "negate losses"),
        ({"lengths": [[1, 0], [1, 1, 1]]}, "1 questions lack a positive length"),
        ({"lengths": [[1, 1, 1], [1, 1]]}, "2 questions lack a positive length"),
        ({"lengths": [4, 5]}, "a length for each choice"),
    ],
)
def test_bad_questions_are_refused(change, message):
    batch = {"pred": [[-1.0, -2.0], [-1.0, -2.0, -3.0]], "target": [0, 0]}
    with pytest.raises(ValueError, match=message):
        reported(M.MultipleChoice(), batch | change)


def test_a_hidden_question_or_problem_may_be_empty():
    for hiding in ({"mask": [False, True]}, {"weights": [0, 1]}):
        batch = {"pred": [[], [-1.0, -2.0]], "target": [-100, 0], **hiding}
        assert reported(M.MultipleChoice(), batch) == {"/accuracy": 1}
        assert reported(M.PassAtK(2), {"values": [[], [True, False]], **hiding}) == {"": 1}


def test_votes_with_ties_and_without_answers(backend):
    cases = [
        (["a", "b", "c"], "a", 1 / 3),
        (["a", "b", "b", "c", "c"], "a", 0),
        ([None, None, "a"], "a", 1),
        ([None, np.nan], "a", 0),
        ([], "a", 0),
        ([4.0, 4, 5], 4, 1),
        (backend(np.array([3, 3, 4, 4])), 4, 1 / 2),
    ]
    pred, target, expected = map(list, zip(*cases, strict=True))
    found = reported(M.PerSample(M.MajorityVote()), {"pred": pred, "target": target})
    assert_same(found, {"": expected})


@pytest.mark.parametrize(
    ("pred", "target", "message"),
    [
        ([["4", "4"]], [4], "is a number, but pred holds '4'"),
        ([[4, 4]], ["4"], "is a string, but pred holds 4"),
        (["44"], ["4"], "a list of answers for each question"),
        ([[None]], [None], "one string or number for each question"),
        ([["4"]], [["4"]], "one string or number for each question"),
        ([["4"], ["5"]], ["4"], "one entry per sample"),
    ],
)
def test_answers_that_could_never_match_are_refused(pred, target, message):
    with pytest.raises(ValueError, match=message):
        reported(M.MajorityVote(), {"pred": pred, "target": target})


@pytest.mark.parametrize("name", ["pass_at_k", "multiple_choice", "bert_score", "bits_per_byte"])
def test_each_metric_of_arrays_takes_slices_and_a_bootstrap(name):
    (row,) = [row for row in ref.LANGUAGE_TABLE if row.name == name]
    metric, inputs = M.Bootstrap(M.Grouped(row.metric, 2), 16), row.inputs()
    xu.testing.check_metric(metric, **inputs, group=np.arange(25) % 2, backends=["numpy"])
    report = reported(M.Bootstrap(row.metric), inputs)
    for key, value in flat(row.expected(inputs)).items():
        assert report[f"{key}/low"] < report[f"{key}/value"] < report[f"{key}/high"]
        assert report[f"{key}/value"] == pytest.approx(value)


def test_padding_of_zero_does_not_win(backend):
    padded, metric = np.where(IS_REAL, SCORES, np.float32(0)), M.MultipleChoice()
    with pytest.raises(ValueError, match=r"end in 0.*pass a mask"):
        run(backend, metric, padded, TRUE)
    assert_same(run(backend, metric, padded, TRUE, mask=IS_REAL)["accuracy"], CHOSEN["accuracy"])
    certain = np.float32([[0, -30], [-30, 0]])
    assert run(backend, metric, certain, np.array([0, 1]))["accuracy"] == 1
