"""Flags that are repeated, that name several columns, or that name a system by its column."""

from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

from tests.cli.command import printed, refusal, rows_of, run, scores
from xutils.cli._commands import xutils

REPEATABLE = {"--metric", "--pred-column", "--target-column", "--id", "--format", "--compare"}
SINGLE = [
    pytest.param(name, option, id=f"{name} {option.opts[-1]}")
    for name, command in xutils.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not option.is_flag and option.opts[-1] not in REPEATABLE
]
TRUTH = ["--target-column", "True Label", "-m", "accuracy"]
FIRST = ["all.csv", *TRUTH, "--pred-column", "Model A"]


@pytest.fixture(autouse=True)
def frame(in_an_empty_folder):
    rng, rows = np.random.default_rng(0), np.arange(90)
    names = np.array(["cat", "dog", "owl"])
    columns = {"id": rows, "True Label": names[rows % 3], "Site": rows % 2, "Patient": rows // 4}
    for model, rate in zip("ABC", (0.4, 0.9, 0.6), strict=True):
        pred = np.where(rng.random(90) < rate, rows % 3, rng.integers(3, size=90))
        columns[f"Model {model}"] = names[pred]
        pd.DataFrame({"id": rows, "Model A": names[pred]}).to_csv(f"{model}.csv", index=False)
    frame = pd.DataFrame(columns)
    frame.to_csv("all.csv", index=False)
    return frame


@pytest.mark.parametrize(("command", "option"), SINGLE)
def test_a_flag_of_one_value_refuses_a_second(command, option):
    flag, (first, second, *_) = option.opts[-1], getattr(option.type, "choices", "23")
    result = run(command, flag, first, flag, second)
    assert result.exit_code == 2
    assert f"'{flag}': it is given twice, with different values" in result.stderr


def test_a_second_format_needs_a_target():
    assert "is for TARGET" in refusal("score", *FIRST, "--format", "csv", "--format", "tsv")


@pytest.mark.parametrize("flag", ["--group", "--unit"])
def test_a_group_or_unit_is_one_column(flag):
    line = refusal("score", *FIRST, flag, "Site,Patient")
    assert f"{flag} takes one column, but 'Site,Patient' names 2" in line


def test_the_notes_count_the_units():
    text = printed("score", *FIRST, "--interval", "--unit", "Patient", "--unit", "Patient")
    assert "\n90 rows\n23 units by Patient\n" in text


def test_a_column_is_compared_as_its_own_file_would_be(frame):
    assert scores(*FIRST, "--compare", "Model B") == scores(*FIRST, "--compare", "B.csv")
    assert printed("score", *FIRST, "--compare", "Model B").endswith("a: Model A\nb: Model B\n")
    frame[["id", "True Label"]][::-1].to_csv("truth.csv", index=False)
    joined = scores(*FIRST, "truth.csv", "--id", "id", "--compare", "Model B")
    assert joined["accuracy/b"] == pytest.approx((frame["Model B"] == frame["True Label"]).mean())


def test_columns_and_files_make_one_table(frame):
    Path("each.csv").write_text("from an earlier run")
    others = ["--compare", "C.csv", "--compare", "Model B", "--csv", "each.csv"]
    lines = run("score", *FIRST, *others).stdout.splitlines()[2:5]
    each = rows_of("each.csv")
    for line, name, model in zip(lines, ["Model A", "C.csv", "Model B"], "ACB", strict=True):
        assert line.startswith(f"| {name} ")
        assert f"{(frame[f'Model {model}'] == frame['True Label']).mean():.4f}" in line
        assert [row[f"pred/{name}"] for row in each] == list(frame[f"Model {model}"])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("Model C", "both a file and a column of all.csv"),
        ("Model D", "neither a file nor a column of all.csv: its columns are 'id', 'True Label'"),
        ("model a", "'Model A' is named twice"),
        ("True Label", "'True Label' is named twice"),
    ],
)
def test_a_compared_column_must_be_one_other_system(other, message):
    Path("C.csv").rename("Model C")
    assert message in refusal("score", *FIRST, "--compare", other)


@pytest.mark.parametrize("labels", [("cat", "dog", "owl"), (0, 1, 2), (0, 1, 1)])
def test_two_systems_as_pred_columns_are_sent_to_compare(frame, labels):
    codes = dict(zip(("cat", "dog", "owl"), labels, strict=True))
    frame.map(lambda cell: codes.get(cell, cell)).to_csv("all.csv", index=False)
    line = refusal("score", *FIRST, "--pred-column", "Model B")
    assert "pass --pred-column 'Model A' --compare 'Model B'" in line


@pytest.mark.parametrize(("name", "average"), [("macro_f1", "macro"), ("F1-micro", "micro")])
def test_an_average_in_a_name_is_shown_as_an_option(name, average):
    assert f"did you mean 'f1(average={average})'?" in refusal("score", *FIRST, "-m", name)
    assert f"'f1(average={average})'" in refusal("metrics", name)
