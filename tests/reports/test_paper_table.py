"""A paper's table: arrows, the best in bold, percentages and marks of significance."""

import io
import re
import shutil
import subprocess
from functools import partial

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from tests.reports.test_table import NAMES, cells
from xutils import metrics as M

LABELS = np.arange(300) % 3
METRICS = {
    "acc": M.Bootstrap(M.Accuracy()),
    "ppl": M.Bootstrap(M.Perplexity()),
    "f1": M.Bootstrap(M.F1(3, average=None)),
    "ece": M.CalibrationError(from_logits=True),
}


def run(skill, seed=0, metrics=METRICS):
    rng = np.random.default_rng(seed)
    evaluator = xu.Evaluator(metrics)
    evaluator.update(rng.normal(size=(300, 3)) + np.multiply(skill, np.eye(3))[LABELS], LABELS)
    return evaluator.compute()


SYSTEMS = {"base": run(1), "same": run(1, seed=1), "ours": run([1, 1, 3]), "poor": run(0.2)}


def having(mark, text):
    header, *rows = cells(text)
    return {
        (row[0], name) for row in rows for name, x in zip(header, row, strict=True) if mark in x
    }


def test_the_best_is_bold_in_the_direction_of_the_arrow():
    text = xu.table(SYSTEMS, "acc", "ppl")
    assert having("**", text) == {("ours", "acc ↑"), ("ours", "ppl ↓")}
    text = xu.table(SYSTEMS, "acc", "ppl", higher_is_better={"acc": False, "ppl": None})
    assert (cells(text)[0][1:3], having("**", text)) == (["acc ↓", "ppl"], {("poor", "acc ↓")})


def test_values_that_print_alike_are_all_bold_and_nan_is_never():
    values = {"a": np.nan, "b": 0.714, "c": 0.706, "d": 0.7, "e": -np.inf}
    text = xu.table({n: {"x": x} for n, x in values.items()}, decimals=2, higher_is_better=True)
    assert having("**", text) == {("b", "x ↑"), ("c", "x ↑")}
    assert "**" not in xu.table({"alone": SYSTEMS["ours"]})


def test_a_quoted_number_is_ranked_with_the_others_but_not_tested():
    text = xu.table({**SYSTEMS, "quoted": {"ppl": 1.1}}, "ppl", "ece", baseline="base")
    assert ("quoted", "ppl ↓") in having("**", text)
    assert text.endswith("corrected for 3 tests by Holm's method. Not tested: quoted, ece.\n")


@pytest.mark.parametrize("correction", ["holm", "benjamini-hochberg", None])
def test_the_marks_are_those_of_compare_on_the_shown_results(correction):
    options = {"baseline": "base", "correction": correction}
    found = xu.compare(SYSTEMS, metrics=["acc", "f1"], **options).scalars()
    frame = pd.read_csv(io.StringIO(xu.table(SYSTEMS, "acc", "f1", format="csv", **options)))
    tested = frame.dropna(subset="p_value")
    assert len(tested) == 12
    for row in tested.itertuples():
        name, _, index = row.metric.partition("/")
        assert row.p_value == pytest.approx(
            found[f"{row.system}/{name}/p_value/{index}".rstrip("/")]
        )
    significant = {(x.system, f"{x.metric} ↑") for x in tested.itertuples() if x.p_value < 0.05}
    assert having("†", xu.table(SYSTEMS, "acc", "f1", **options)) == significant
    assert {system for system, _ in significant} >= {"ours", "poor"}


def test_the_note_states_the_level_the_test_and_the_correction():
    metrics = {"acc": M.Bootstrap(M.Accuracy(), level=0.99)}
    seeds = [run(2, seed, metrics) for seed in range(3)]
    systems = {"a": run(1, 0, metrics), "b": seeds, "c": run(1, 1, metrics)}
    assert xu.table(systems, baseline="a").splitlines()[-1] == (
        "Mean ± sample standard deviation over seeds. Brackets hold 99% confidence intervals. The "
        "best value is bold. † differs from a at the 1% level. Two-sided t-test over training "
        "seeds and the test set, or paired permutation test over the test set. A single run is "
        "assumed to vary between seeds as the other system's do. The test between two single runs "
        "does not cover seeds. P-values are corrected for 2 tests by Holm's method."
    )


def test_renamed_results_and_tasks_keep_their_tests_and_directions():
    def renamed(report, names=("x", "y", "z")):
        return {"arc": report.with_class_names(names, "f1").with_prefix("val")}

    systems = {name: renamed(report) for name, report in SYSTEMS.items()}
    plain = cells(xu.table(SYSTEMS, "f1/2", "f1/0", baseline="base"))
    header, *rows = cells(xu.table(systems, "arc/val/f1/z", "arc/val/f1/x", baseline="base"))
    assert (header[1], rows) == ("arc/val/f1/z ↑", [row[:3] for row in plain[1:]])
    with pytest.raises(ValueError, match="class names in the same order"):
        xu.table({**systems, "odd": renamed(run(1), list("zyx"))}, baseline="base")


def test_percentages_and_decimals_for_each_metric():
    parts = {"value": 0.8126, "low": 0.75, "high": 0.85}
    systems = {"x": {"arc": {"acc": parts, "ppl": 12.345}, "wino": {"acc": 1}}}
    assert cells(
        xu.table(systems, percent="acc", decimals={"acc": 1, "wino/acc": 0, "ppl": 1})
    ) == [
        ["system", "arc/acc (%)", "arc/ppl", "wino/acc (%)"],
        ["x", "81.3 [75.0, 85.0]", "12.3", "100"],
    ]
    assert ",0.8126," in xu.table(systems, percent=["acc"], format="csv")
    with pytest.raises(ValueError, match=r"'arc/ppl' is 12.35, which is no fraction"):
        xu.table(systems, percent=True)
    with pytest.raises(ValueError, match="decimals names 'ac', but the results are"):
        xu.table(systems, decimals={"ac": 1})


def test_a_comparison_in_percent_keeps_its_p_value():
    comparison = xu.compare(SYSTEMS["base"], SYSTEMS["same"])
    plain, percent = (cells(xu.table(comparison, "acc", percent=x))[1] for x in (False, True))
    assert (percent[0], percent[5]) == ("acc (%)", plain[5])
    assert float(percent[6]) == pytest.approx(100 * float(plain[6]))


def test_a_baseline_that_cannot_be_tested_is_an_error():
    with pytest.raises(ValueError, match="wrap the metrics in Bootstrap"):
        xu.table(SYSTEMS, "ece", baseline="base")
    with pytest.raises(ValueError, match="not copies or JSON"):
        xu.table({name: dict(x) for name, x in SYSTEMS.items()}, baseline="base")
    with pytest.raises(ValueError, match="baseline must be one of"):
        xu.table(SYSTEMS, baseline="Base")
    with pytest.raises(ValueError, match="needs systems by name"):
        xu.table(SYSTEMS["base"], baseline="acc")


def test_latex_marks_and_a_note_that_keeps_to_the_tables_width():
    systems = {"a_1": SYSTEMS["base"], "b": SYSTEMS["ours"]}
    text = xu.table(systems, "acc", format="latex", baseline="a_1", percent=True, decimals=0)
    assert r"acc (\%) $\uparrow$" in text
    assert re.search(r"\\textbf\{\d\d\} \{\[\}\d\d, \d\d\]\\rlap\{\$\^\\dagger\$\} ", text)
    notes = re.findall(r"\\footnotesize (.*)\} ", text)
    assert r"$\dagger$ differs from a\_1" in " ".join(notes)
    assert max(map(len, notes)) < 55


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.once
def test_the_latex_compiles(tmp_path):
    names = [name for name in NAMES if name.isascii()]
    systems = dict(zip(names, [*SYSTEMS.values()] * 9, strict=False))
    tables = [
        xu.table(systems, "acc", "ppl", format="latex", baseline=names[-1], percent="acc"),
        xu.table({"†": {"x": -1e-7}, "b": {"x": -np.inf}}, format="latex", higher_is_better=True),
        xu.table(xu.compare(SYSTEMS), "ours vs base", format="latex", transpose=True),
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n\n".join([start, *tables, r"\end{document}"]))
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:]
    assert b"Missing character" not in (tmp_path / "t.log").read_bytes()


def test_entries_that_the_user_adds_have_no_test_and_no_direction():
    systems = {name: SYSTEMS[name].with_prefix("val") for name in ("base", "ours")}
    for report in systems.values():
        report.update(SYSTEMS["same"])
        report["val/acc/error"] = 1 - report["val/acc/value"]
    text = xu.table(systems, "val/acc", "acc", baseline="base")
    assert having("†", text) == having("**", text) == {("ours", "val/acc ↑")}
    assert text.endswith("Not tested: val/acc/error, acc.\n")
    assert systems["ours"].higher_is_better("val/acc/error") is None


def test_a_loss_that_a_wrapper_routes_elsewhere_has_no_direction():
    for metric in (M.Bootstrap(M.Loss()), M.Running(M.Grouped(M.Loss(), 2), 3)):
        assert metric.on(mask="kept").higher_is_better is False
        assert metric.on(loss="reward").higher_is_better is None


def test_the_note_names_the_test_of_the_shown_slice():
    rng, group = np.random.default_rng(0), 1 * (np.arange(104) < 4)
    systems = {name: xu.Evaluator({"m": M.Bootstrap(M.Grouped(M.Mean(), 2))}) for name in "ab"}
    for evaluator in systems.values():
        evaluator.update(rng.normal(size=104), group=group)
    with pytest.raises(TypeError, match=r"got an Evaluator: call its compute"):
        xu.table(systems, baseline="a")
    reports = {name: evaluator.compute() for name, evaluator in systems.items()}
    assert "Two-sided paired permutation test over the test set." in xu.table(
        reports, "m/0", baseline="a"
    )
    assert "Two-sided paired t-test over the test set." in xu.table(reports, "m/1", baseline="a")


def test_the_level_is_stated_for_queries_and_for_an_interval():
    evaluator = xu.Evaluator(
        {"mrr": M.Bootstrap(M.ByQuery(M.MRR()), level=0.9), "mae": M.Interval(M.MAE(), 0.8)}
    )
    evaluator.update(
        np.random.default_rng(0).random(300), 1.0 * (LABELS == 0), query=np.arange(300) // 3
    )
    assert "90% confidence" in xu.table(evaluator.compute(), "mrr")
    assert "mae ↓" in (text := xu.table(evaluator.compute(), "mae"))
    assert "80% confidence" in text


@pytest.mark.parametrize("percent", [True, "acc"])
def test_a_quoted_percentage_is_not_scaled_again(percent):
    with pytest.raises(ValueError, match=r"'acc' of 'quoted' is 97.1, .*: divide it by 100"):
        xu.table({**SYSTEMS, "quoted": {"acc": 97.1}}, "acc", percent=percent)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.slow
def test_latex_that_overflows_the_page_says_so_and_each_cure_works(tmp_path):
    parts = {"value": 0.8125, "low": 0.7514, "high": 0.8633}
    report = {f"task{i}/{key}": x for i in range(5) for key, x in parts.items()}
    latex = partial(xu.table, {"base": report, "ours": report}, format="latex")
    wide, cured = latex(), [latex("task0", "task1"), latex(transpose=True)]
    assert wide.startswith("% This table may be wider than the page")
    assert not any("wider" in text for text in cured)
    tables = [wide, *cured, rf"\resizebox{{\linewidth}}{{!}}{{{wide}}}"]
    body = "".join(
        rf"\sbox0{{{x}}}\typeout{{fits: \ifdim\wd0>1.01\linewidth no\else yes\fi}}" for x in tables
    )
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(rf"{start}{body}\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert re.findall(r"fits: (\w+)", done.stdout.decode()) == ["no", "yes", "yes", "yes"]


def test_latex_has_shared_counts_in_its_note():
    seeds = {name: [SYSTEMS[name], SYSTEMS["same"]] for name in ("base", "ours")}
    text = xu.table(seeds, "acc", format="latex")
    assert "{lr}" in text
    assert "2 seeds, 300 samples." in text
    assert "& seeds" in xu.table({**seeds, "poor": SYSTEMS["poor"]}, "acc", format="latex")


def test_a_table_without_a_dagger_says_that_no_result_differs():
    systems = {name: SYSTEMS[name] for name in ("base", "same")}
    text = xu.table(systems, "acc", baseline="base")
    assert "†" not in text
    assert "No result differs significantly from base at the 5% level." in text
    assert "No tested result differs" in xu.table(systems, "acc", "ece", baseline="base")


def test_no_line_of_a_latex_note_ends_with_the_dagger():
    for length in range(1, 50):
        systems = {"base": SYSTEMS["base"], "x" * length: SYSTEMS["ours"]}
        assert r"$\dagger$ differs" in xu.table(systems, "acc", format="latex", baseline="base")


def standard_table(names=("bicubic", "SwinIR-light", "Ours (large)"), **options):
    rng, systems = np.random.default_rng(0), {}
    means = {"PSNR": 28.0, "SSIM": 0.8, "LPIPS": 0.25}
    for gain, name in enumerate(names):
        evaluator = xu.Evaluator({key: M.Bootstrap(M.Mean().on(values=key)) for key in means})
        evaluator.update(**{k: x * rng.normal(1 + gain / 20, 0.05, 100) for k, x in means.items()})
        systems[name] = evaluator.compute()
    options |= {"format": "latex", "baseline": names[0], "higher_is_better": True}
    return xu.table(systems, **options), systems


def test_a_wide_latex_table_has_each_interval_below_its_value():
    text, systems = standard_table()
    rows = [[x.strip(" \\") for x in line.split("&")] for line in text.splitlines() if "&" in line]
    value, low, high = (systems["Ours (large)"][f"PSNR/{key}"] for key in ("value", "low", "high"))
    assert rows[-2][:2] == ["Ours (large)", rf"textbf{{{value:.2f}}}\rlap{{$^\dagger$}}"]
    assert rows[-1][:2] == ["", f"footnotesize {{[}}{low:.2f}, {high:.2f}]"]
    assert "wider" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.once
def test_the_standard_table_fits_a_default_article(tmp_path):
    tables = [standard_table(transpose=x)[0] for x in (False, True)]
    tables += [standard_table(("a", "b", "c"), decimals=places)[0] for places in range(5)]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n\n".join([start, *tables, r"\end{document}"]))
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert b"Overfull \\hbox" not in done.stdout
