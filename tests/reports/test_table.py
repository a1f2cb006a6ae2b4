"""Tables of several reports, read back by other people's parsers."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from tests.reports.test_report import F1, compared, interval, report_of

NAMES = [
    *("a|b", "a\\|b", "a\\", "*x*", "_x_", "__init__", "f1_macro", "`x`", "~~x~~", "$x$"),
    *("<b>x</b>", "&amp;", "[x](y)", "![x](y)", " the", "猫", "=1+1", "50% #1 {x}^2", 'a,"b"'),
]
SYSTEMS = {
    "old": report_of(500, acc=interval(0.8, 0.75, 0.85, 2), bias=-1 / 3),
    "new": [report_of(500, acc=interval(x, 0.0, 1.0)) for x in (0.84, 0.86, 0.91)],
}


def cells(markdown):
    rows = [line.strip("|").split("|") for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows[:1] + rows[2:]]


def test_markdown():
    assert xu.table(SYSTEMS, decimals=2).splitlines() == [
        "| system |                                          acc |  bias | seeds | samples |",
        "| ------ | -------------------------------------------: | ----: | ----: | ------: |",
        "| old    | 0.80 [0.75, 0.85] (undefined in 2 resamples) | -0.33 |     1 |     500 |",
        "| new    |                                  0.87 ± 0.04 |       |     3 |     500 |",
        "",
        "Mean ± sample standard deviation over seeds. Brackets hold confidence intervals.",
    ]


def test_latex():
    systems = {"[a]": {"x_1": -1.5e-7}, "*b": [{"x_1": 1e-7}, {"x_1": 3e-7}], "c": {"x_1": -np.inf}}
    assert [" ".join(line.split()) for line in xu.table(systems, format="latex").splitlines()] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"system & x\_1 & seeds \\",
        r"\midrule",
        r"{[}a{]} & $-$1.500${\times}10^{-7}$ & 1 \\",
        r"{*}b & 2.000${\times}10^{-7}$ $\pm$ 1.414${\times}10^{-7}$ & 2 \\",
        r"c & $-\infty$ & 1 \\",
        r"\bottomrule",
        r"\multicolumn{3}{l}{\footnotesize Mean $\pm$ sample standard deviation over} \\",
        r"\multicolumn{3}{l}{\footnotesize seeds.} \\",
        r"\end{tabular}",
    ]


def test_csv_has_every_digit_in_columns_of_numbers():
    frame = pd.read_csv(io.StringIO(xu.table(SYSTEMS, format="csv")))
    old, bias, new = (row.dropna().to_dict() for _, row in frame.iterrows())
    shared = {"system": "old", "seeds": 1, "samples": 500}
    assert old == {"metric": "acc", **interval(0.8, 0.75, 0.85, 2), **shared}
    assert bias == {"metric": "bias", "value": pytest.approx(-1 / 3, rel=1e-15), **shared}
    spread = pytest.approx(np.std([0.84, 0.86, 0.91], ddof=1), rel=1e-14)
    own = {"system": "new", "metric": "acc", "seeds": 3, "samples": 500}
    assert new == {**own, "value": pytest.approx(0.87, rel=1e-15), "std_over_seeds": spread}


def test_names_stay_text_in_markdown():
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    systems = {name: {name: name} for name in [*NAMES, "a\nb"]}
    inline = [token.children for token in parser.parse(xu.table(systems)) if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = [children[0].content for children in inline if children]
    shown = [*NAMES, "a\\nb"]
    assert texts == ["system", *shown, *(name for name in shown for _ in range(2))]


def test_names_stay_text_in_latex():
    name = '\\ ~^<>|&%$#_{}[]*`"--\n'
    assert (
        r"\textbackslash{} \textasciitilde{}\textasciicircum{}\textless{}\textgreater{}\textbar{}"
        r"\&\%\$\#\_\{\}{[}{]}{*}\textasciigrave{}\texttt{\char34}-{}-\textbackslash{}n &"
    ) in xu.table({name: {"x": 1}}, format="latex")


def test_names_stay_text_in_csv():
    formulas, plain = ["=1+1", "+aug", "-x", "@x", "\tx", " =x"], ['a,"b"', "a\rb", "a\nb", "a-b"]
    text = xu.table({name: {name: -1.5, "note": name} for name in formulas + plain}, format="csv")
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    written = [f"'{name}" for name in formulas] + plain
    numbers = [(row["system"], row["metric"], row["value"]) for row in rows if row["value"]]
    assert numbers == [(name, name, "-1.5") for name in written]
    assert [row["text"] for row in rows if row["text"]] == written


@pytest.mark.parametrize(("odd", "cell"), [(np.nan, "nan ± nan"), (np.inf, "inf ± nan")])
def test_a_seed_that_went_wrong_shows(odd, cell):
    assert cells(xu.table({"x": [{"acc": 0.5}, {"acc": odd}, {"acc": 0.5}]}))[1] == ["x", cell, "3"]


def test_a_metric_that_a_seed_lacks_is_an_error_unless_it_is_not_shown():
    systems = {"x": [{"acc": 1.0, "f1": 1.0}, {"acc": 1.0}]}
    with pytest.raises(ValueError, match=r"seeds of 'x', those at \[1\] have no 'f1'"):
        xu.table(systems)
    assert cells(xu.table(systems, "acc"))[1] == ["x", "1.000 ± 0.000", "2"]


def test_seeds_of_different_test_sets_show_each_count():
    seeds = [report_of(count, acc=1) for count in (500, 480, None)]
    assert cells(xu.table({"x": seeds}))[1][-1] == "500, 480, ?"


def test_long_arrays_are_left_out_unless_named():
    report = report_of(
        f1=np.ones(2),
        iou=np.arange(40),
        matrix=np.eye(2),
        roc=dict.fromkeys(["fpr", "tpr", "thresholds"], np.ones(3)),
        each={"value": np.ones(2), "id": np.array(["x", "y"])},
    )
    text = xu.table({"x": report})
    assert cells(text)[0] == ["system", "f1/0", "f1/1"]
    assert "not shown: iou, matrix, roc/fpr, roc/tpr, roc/thresholds and 2 more." in text
    assert len(cells(xu.table(report, "iou"))) == 1 + 40
    assert cells(xu.table({"x": report}, "iou/7", "f1", decimals=1, transpose=True)) == [
        ["metric", "x"],
        ["iou/7", "7"],
        ["f1/0", "1.0"],
        ["f1/1", "1.0"],
    ]


def test_a_report_by_itself_has_a_row_for_each_class():
    text = xu.table(report_of(9, f1=F1).with_class_names(["cat", "dog"], "f1"), decimals=1)
    assert cells(text)[1:] == [
        ["f1/cat", "0.5 [0.2, 0.6]"],
        ["f1/dog", "0.8 [0.5, 1.0] (undefined in 3 resamples)"],
    ]
    assert text.endswith("9 samples.\n")


def test_comparisons():
    acc = compared(0.5, 0.75, low=-0.1, high=0.5, p_value=1e-5)
    comparison = report_of(acc=acc, tag={"a": "*x", "b": "y"})
    assert cells(xu.table(comparison, decimals=2)) == [
        ["metric", "a", "b", "b - a", "interval", "p-value"],
        ["acc", "0.50", "0.75", "+0.25", "[-0.10, +0.50]", "<0.001"],
        ["tag", "\\*x", "y", "", "", ""],
    ]
    numbers, words = csv.DictReader(io.StringIO(xu.table(comparison, format="csv")))
    assert ({key: float(numbers[key]) for key in acc}, words["text"]) == (acc, "a: *x, b: y")
    assert "Values are differences" in xu.table({"gain": comparison})
    assert cells(xu.table({"old": {"acc": 0.5}, "gain": comparison}, "acc", decimals=2)) == [
        ["system", "acc", "acc/difference"],
        ["old", "0.50", ""],
        ["gain", "", "+0.25 [-0.10, +0.50], p < 0.001"],
    ]


@pytest.mark.parametrize(
    ("reports", "metrics", "options", "message"),
    [
        ([{"acc": 1}], [], {}, "for two seeds of one"),
        ({"x": {"acc": 1}, "y": []}, [], {}, "the system 'y' must be a report"),
        ({"acc": 1}, ["ac"], {}, r"no report has a result named 'ac'; they have \['acc'\]"),
        ({"matrix": np.eye(2)}, [], {}, r"name an array of \['matrix'\]"),
        ({}, [], {}, "no single numbers"),
        ({"f1": np.ones(2), "f1/0": 1}, [], {}, "two values are named 'f1/0'"),
        ({"acc": 1}, [], {"format": "html"}, "format must be one of"),
        ({"acc": 1}, [], {"decimals": -1}, "decimals must be"),
    ],
)
def test_mistakes_are_named(reports, metrics, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xu.table(reports, *metrics, **options)
