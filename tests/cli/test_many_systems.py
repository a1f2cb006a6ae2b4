"""A repeated `--compare` gives the table and the numbers that the library gives."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from tests.cli.command import refusal, rows_of, run, scores
from xutils import metrics as M

CLASSES, FILES = np.array(["cat", "dog", "owl"]), ["a_1.csv", "b.csv", "c.csv"]
ARGUMENTS = [
    *("score", FILES[0], "--pred-column", "guess", "--target-column", "label"),
    *("-m", "accuracy", "-m", "f1(average=none)"),
]
OTHERS = ["--compare", FILES[1], "--compare", FILES[2]]


@pytest.fixture
def reports():
    rng, labels, found = np.random.default_rng(0), np.arange(90) % 3, {}
    metrics = {"accuracy": M.Accuracy(), "f1": M.F1(3, average=None)}
    for name, rate in zip(FILES, (0.4, 0.9, 0.5), strict=True):
        pred = np.where(rng.random(90) < rate, labels, rng.integers(3, size=90))
        pd.DataFrame({"guess": CLASSES[pred], "label": CLASSES[labels]}).to_csv(name, index=False)
        evaluator = xu.Evaluator({key: M.Bootstrap(x) for key, x in metrics.items()})
        evaluator.update(pred, labels)
        found[name] = evaluator.compute().with_class_names(CLASSES, "f1")
    return found


@pytest.mark.parametrize("format", [None, "latex"])
def test_the_table_is_the_librarys(reports, format):
    systems = dict(zip(["a_1", "b", "c"], reports.values(), strict=True))
    expected = xu.table(systems, baseline="a_1", format=format or "markdown")
    assert "dagger" in expected or "]†" in expected
    found = run(*ARGUMENTS, *OTHERS, *(["--table", format] if format else []))
    assert (found.stdout, found.stderr.splitlines()[0]) == (expected, "90 rows")


def test_one_system_can_be_a_table_too(reports):
    expected = xu.table({"a_1": reports[FILES[0]]})
    assert run(*ARGUMENTS, "--interval", "--table", "markdown").stdout == expected


@pytest.mark.parametrize(
    "names",
    [
        {f"out/{x}.csv": x for x in ("base", "big", "ours")},
        {f"runs/{x}/pred.csv": x for x in ("base/seed0", "big/seed1", "ours/seed2")},
        {f"runs/{x}/test/pred.csv": x for x in ("base", "lr0.1", "wd0.1")},
        {"r/x/1.csv": "x/1", "r/x/2.csv": "x/2", "r/y/1.csv": "y/1"},
        {"p.csv": "p", "x/p.csv": "x/p", "y/x/p.csv": "y/x/p"},
        {"r/p.csv": "p.csv", "r/p.txt": "p.txt", "r/q.csv": "q.csv"},
    ],
)
def test_a_table_has_short_names_and_json_has_the_paths(reports, names):
    for file, path in zip(FILES, names, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, path)
    first, second, third = names
    arguments = [first, *ARGUMENTS[2:-2], "--compare", second, "--compare", third]
    found = run("score", *arguments)
    assert [row.split()[1] for row in found.stdout.splitlines()[2:5]] == list(names.values())
    assert found.stderr.splitlines()[-3:] == [f"{name}: {path}" for path, name in names.items()]
    assert {f"{x}/accuracy/p_value" for x in (second, third)} <= scores(*arguments).keys()


def test_json_and_the_samples_have_each_system(reports):
    expected = xu.compare(reports, baseline=FILES[0])
    found = scores(*ARGUMENTS[1:], *OTHERS)
    assert found["c.csv/f1/owl/p_value"] == pytest.approx(expected["c.csv/f1/p_value"][2])
    assert found["b.csv/accuracy/raw_p_value"] == pytest.approx(
        expected["b.csv/accuracy/raw_p_value"]
    )
    run(*ARGUMENTS[:-2], *OTHERS, "--csv", "each.csv")
    for name in FILES:
        rows = rows_of("each.csv")
        assert [row[f"pred/{name}"] for row in rows] == pd.read_csv(name).guess.tolist()
        right = np.mean([float(row[f"accuracy/{name}"]) for row in rows])
        assert right == pytest.approx(reports[name]["accuracy/value"])


def test_flags_that_contradict_are_refused(reports):
    assert "b.csv is given twice" in refusal(*ARGUMENTS, *OTHERS, "--compare", "b.csv")
    assert "give one of them" in refusal(*ARGUMENTS, "--table", "csv", "--json")


def test_a_table_leaves_out_curves():
    np.save("scores.npy", np.linspace(0, 1, 50))
    np.save("labels.npy", np.arange(50) % 2)
    text = run(
        "score", "scores.npy", "labels.npy", "-m", "roc_curve", "-m", "auroc", "--table", "markdown"
    ).stdout
    assert text.splitlines()[0].count("|") == 4
    assert "Arrays not shown: roc_curve/fpr" in text
