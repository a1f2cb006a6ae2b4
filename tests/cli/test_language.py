"""The metrics of language models, from files whose rows hold lists of differing lengths."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import refusal, rows_of, run, scores

CHOICES = ("--pred-column", "filtered_resps.*.0", "--target-column", "target")


def json_lines(rows, name="t.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def harness_log(likelihoods, targets, name="t.jsonl"):
    """lm-evaluation-harness saves each number as text, beside whether it was the greedy choice."""
    rows = [
        {"doc_id": i, "target": str(true), "filtered_resps": [[str(x), "False"] for x in own]}
        for i, (own, true) in enumerate(zip(likelihoods, targets, strict=True))
    ]
    return json_lines(rows, name)


def test_a_log_of_the_harness_with_differing_numbers_of_choices():
    first = harness_log([[-1, -2], [-3, -np.inf, -2.5], [-9, -8, -7, -6]], [0, 2, 1])
    other = harness_log([[-2, -1], [-3, -1, -2.5], [-9, -1, -7, -6]], [0, 2, 1], "other.jsonl")
    assert scores(first, *CHOICES, "-m", "multiple_choice") == {
        "multiple_choice/accuracy": pytest.approx(2 / 3)
    }
    found = scores(first, *CHOICES, "-m", "multiple_choice", "--compare", other)
    assert found["multiple_choice/accuracy/difference"] == pytest.approx(-1 / 3)
    run("score", first, *CHOICES, "-m", "multiple_choice", "--csv", "each.csv")
    assert [float(row["multiple_choice/accuracy"]) for row in rows_of("each.csv")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("likelihoods", "targets", "message"),
    [
        ([[-1, -2], [-1, -2, -3]], [2, 2], "not the index of one of their choices"),
        ([[-1, -2], []], [0, 0], "no choice"),
        ([[-1, -2], [-1, np.nan, -3]], [0, 0], "row 2: 'nan' is not a number"),
        ([[-1, -2], [-1, -2]], "AB", "row 1: 'A' is not a number"),
        ([[-1], [-2]], [0, 0], "one value a row"),
    ],
)
def test_bad_questions_are_refused(likelihoods, targets, message):
    assert message in refusal(
        "score", harness_log(likelihoods, targets), *CHOICES, "-m", "multiple_choice"
    )


def test_numbered_columns_are_the_choices_with_those_indices():
    Path("t.csv").write_text("ll_2,ll_0,ll_1,answer\n-3,-1,-2,0\n-1,-2,-3,2\n")
    flags = "--pred-column", "ll_*", "--target-column", "answer", "-m", "multiple_choice"
    assert scores("t.csv", *flags) == {"multiple_choice/accuracy": 1}


def test_pass_at_k_of_lists_and_of_a_mapping():
    passed = {"a": [True, False, False, False], "b": [False, False, False]}
    Path("t.json").write_text(json.dumps(passed))
    lines = json_lines({"id": key, "passed": own} for key, own in passed.items())
    for files in (["t.json"], [lines, "--pred-column", "passed"]):
        found = scores(*files, "-m", "pass_at_k((1, 2))")
        assert found == pytest.approx({"pass_at_k/pass@1": 1 / 8, "pass_at_k/pass@2": 1 / 4})
        assert "fewer samples than k=4" in refusal("score", *files, "-m", "pass_at_k(4)")


def test_a_row_for_each_sample_is_not_taken_for_a_problem():
    name = json_lines({"task_id": i // 2, "passed": i == 0} for i in range(4))
    assert "whether each sample passed" in refusal(
        "score", name, "--pred-column", "passed", "-m", "pass_at_k"
    )


def test_the_perplexity_of_saved_log_probabilities():
    name = json_lines([{"logprobs": [-2.0, -0.5, -1.5]}, {"logprobs": [-4.0]}])
    found = scores(name, "-m", "perplexity(token_log_probs=true)")
    assert found == {"perplexity": pytest.approx(np.exp(2))}


@pytest.mark.parametrize("name", ["bits_per_byte", "bert_score", "majority_vote"])
def test_the_other_metrics_are_for_python(name):
    assert "only arrays in Python" in refusal("score", json_lines([{"x": [1, 2]}]), "-m", name)
