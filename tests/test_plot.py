"""Each plot draws the numbers that it is given."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import xutils as xu
from tests.metrics.inputs import probabilities
from xutils import metrics as M
from xutils import plot

NAMES = ["ant", "bee", "cat", "dog"]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def report():
    evaluator = xu.Evaluator(
        {
            "matrix": M.ConfusionMatrix(4),
            "pr": M.PrecisionRecallCurve(4),
            "roc": M.ROCCurve(4),
            "rough": M.ROCCurve(4, bins=4),
            "reliability": M.ReliabilityCurve(bins=5),
            "ap": M.AveragePrecision(4, None),
        }
    )
    evaluator.update(**probabilities(np.random.default_rng(0), 50))
    return evaluator.compute()


def test_confusion_matrix(backend, ax):
    assert (
        plot.confusion_matrix(
            backend([[3, 1], [0, 2]]), class_names=["a", "b"], normalize=True, ax=ax
        )
        is ax
    )
    assert [text.get_text() for text in ax.texts] == ["0.75", "0.25", "0.00", "1.00"]
    assert ax.texts[1].get_position() == (1, 0)
    assert ax.get_ylabel() == "true class"


def test_the_area_under_a_drawn_precision_recall_curve_is_the_average_precision(report, ax):
    plot.precision_recall_curve(report, class_names=NAMES, ax=ax)
    areas = [np.trapezoid(*line.get_path().vertices.T[::-1]) for line in ax.lines]
    np.testing.assert_allclose(areas, report["ap"])
    assert [text.get_text() for text in ax.get_legend().texts] == NAMES


def test_a_name_chooses_among_the_reports_curves(report, ax):
    plot.roc_curve(report, "rough", ax=ax)
    assert len(ax.lines) == 1 + 4
    np.testing.assert_array_equal(
        ax.lines[-1].get_data(), [report["rough/3/fpr"], report["rough/3/tpr"]]
    )


def test_a_pure_result_is_drawn_on_new_axes(backend):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    metric = M.ROCCurve()
    ax = plot.roc_curve(metric.compute(metric.update(metric.init(), backend([0.2, 0.9]), [0, 1])))
    np.testing.assert_array_equal(ax.lines[-1].get_data(), [[0, 0, 1], [0, 1, 1]])
    plt.close(ax.figure)


def test_class_names_go_by_number_whatever_the_order_of_the_keys(ax):
    curves = {
        key: {"fpr": np.zeros(1), "tpr": np.full(1, int(key))}
        for key in sorted(map(str, range(11)))
    }
    plot.roc_curve(curves, class_names=range(11), ax=ax)
    assert all(int(line.get_label()) == line.get_ydata()[0] for line in ax.lines[1:])


def test_reliability_diagram(report, ax):
    plot.reliability_diagram(report, ax=ax)
    filled = report["reliability/share"] > 0
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), report["reliability/accuracy"][filled])


def test_history(ax):
    entries = [
        {"step": 5, "loss": 2.0, "note": "x"},
        {"step": 9, "acc": 0.5},
        {"step": 12, "loss": 1.0},
    ]
    plot.history(entries, ax=ax)
    assert {line.get_label(): line.get_xydata().tolist() for line in ax.lines} == {
        "loss": [[5, 2], [12, 1]],
        "acc": [[9, 0.5]],
    }


def test_mistakes_are_named(report, ax):
    with pytest.raises(ValueError, match="must be square"):
        plot.confusion_matrix(np.ones((3, 2, 2)), ax=ax)
    with pytest.raises(ValueError, match="4 class_names for 8 classes"):
        plot.roc_curve(report, class_names=NAMES, ax=ax)
    with pytest.raises(ValueError, match="no curve of fpr and tpr named 'pr'"):
        plot.roc_curve(report, "pr", ax=ax)
    with pytest.raises(ValueError, match=r"no numbers under \['los'\]; it has \['loss'\]"):
        plot.history([{"loss": 1.0}], "los", ax=ax)


def bars(ax):
    return [segment.tolist() for lines in ax.collections for segment in lines.get_segments()]


def test_error_bars_reach_from_low_to_high_even_if_the_value_lies_outside(ax):
    ends = {"f1/value": np.array([0.5, 0.9]), "f1/low": [0.25, 0.5], "f1/high": [0.75, 0.8]}
    assert plot.error_bars({**ends, "loss": 2.0, "note": "x", "each": np.ones(99)}, ax=ax) is ax
    assert [text.get_text() for text in ax.get_yticklabels()] == ["f1/0", "f1/1", "loss"]
    (points,) = ax.lines  # and no line at zero
    assert points.get_xydata().tolist() == [[0.5, 0], [0.9, 1], [2, 2]]
    assert bars(ax) == [[[0.25, 0], [0.75, 0]], [[0.5, 1], [0.8, 1]]]


def test_differences_are_drawn_with_zero_in_sight(ax):
    parts = {"a": 1.0, "b": 6.0, "difference": 5.0, "low": 4.0, "high": 7.0, "p_value": 0.01}
    plot.error_bars({"wer": 0.1} | {f"acc/{k}": x for k, x in parts.items()}, "acc", ax=ax)
    zero, points = ax.lines
    assert (list(zero.get_xdata()), list(points.get_xdata())) == ([0, 0], [5])
    assert bars(ax) == [[[4, 0], [7, 0]]]
    assert ax.get_xlim()[0] <= 0
    assert ax.get_xlabel() == "difference (b - a)"


def test_the_spread_of_seeds_does_not_look_like_an_interval(ax):
    one = {"acc/mean": 1.0, "acc/low": 0.5, "acc/high": 2.0}
    plot.error_bars({"old": one, "new": [{"acc": x} for x in (1.0, 3.0, 5.0)]}, ax=ax)
    assert [[x for x, _ in bar] for bar in bars(ax)] == [[0.5, 2], [1, 5]]
    assert [lines.get_linestyle()[0][1] is None for lines in ax.collections] == [True, False]
    legend = [text.get_text() for text in ax.get_legend().texts]
    assert legend == ["old", "new (mean ± sample s.d. of 3 seeds)"]
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1  # it hides no bar


def test_what_cannot_be_drawn_is_written(ax):
    report = {
        "r/value": np.array([np.nan, 1, 1]),
        "r/low": np.array([np.nan, 0, 0]),
        "r/high": np.array([np.nan, np.inf, 2]),
        "r/undefined": np.array([9, 0, 1]),
    }
    plot.error_bars(report, ax=ax)
    assert literal(ax.get_yticklabels()) == ["r/0", "r/1", "r/2"]
    assert [text.get_text() for text in ax.texts] == [
        "nan [nan, nan] undefined in 9 resamples",
        "[0, inf]",
        "undefined in 1 resample",
    ]
    with pytest.raises(ValueError, match="no numbers to plot"):
        plot.error_bars({"note": "x"}, ax=ax)


def test_the_names_of_systems_and_classes_stay_text(ax):
    names = AWKWARD[1:]
    report = xu.Report({"f1": np.ones(4)}).with_class_names(names, "f1")
    plot.error_bars(dict.fromkeys(names, report), ax=ax)
    assert literal(ax.get_legend().get_texts()) == names
    assert literal(ax.get_yticklabels()) == [f"f1/{name}" for name in names]


AWKWARD = ["crane", "crane", "_silence_", "$10 to $50", "$$"]


def literal(texts):
    """What the texts show, having been drawn."""
    texts[0].get_figure().savefig(io.BytesIO())
    assert not any(text.get_parse_math() for text in texts)
    return [text.get_text() for text in texts]


@pytest.mark.parametrize(
    ("draw", "metric"),
    [(plot.roc_curve, M.ROCCurve), (plot.precision_recall_curve, M.PrecisionRecallCurve)],
)
def test_each_class_has_a_curve_under_its_very_name(ax, draw, metric):
    curves = metric(5).compute(metric(5).update(metric(5).init(), np.eye(5), np.arange(5)))
    ax.plot([0, 1], label="$x^2$")
    for _ in range(2):
        draw(curves, class_names=AWKWARD, ax=ax)
    own, *ours = ax.get_legend().get_texts()
    assert literal(ours) == AWKWARD * 2
    assert own.get_parse_math()


def test_names_on_the_axes_and_in_a_history_stay_text(ax):
    plot.confusion_matrix(np.eye(5), class_names=AWKWARD, ax=ax)
    assert literal(ax.get_xticklabels()) == literal(ax.get_yticklabels()) == AWKWARD
    ax = plot.history(
        [{"$$": 1, "_cost in $ per $1": 2}], "_cost in $ per $1", x="$$", ax=Figure().subplots()
    )
    texts = [ax.xaxis.label, ax.yaxis.label, *ax.get_legend().get_texts()]
    assert literal(texts) == ["$$", "_cost in $ per $1", "_cost in $ per $1"]


@pytest.mark.parametrize("order", [list, sorted], ids=["as_given", "as_from_jit"])
def test_the_curves_of_named_classes_keep_their_names(ax, order):
    names = ("zebra", "ant")
    metric = M.ROCCurve(2, names=names, from_logits=False)
    curves = metric.compute(metric.update(metric.init(), [[1.0, 1.0], [0.0, 0.0]], names))
    plot.roc_curve({name: curves[name] for name in order(curves)}, class_names=names, ax=ax)
    drawn = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert (drawn["zebra"], drawn["ant"]) == ([0, 1, 1], [0, 0, 1])


def test_a_ranking_goes_from_the_best_down_by_the_metrics_tag(ax):
    def errors(size):
        evaluator = xu.Evaluator({"mae": M.Bootstrap(M.MAE())})
        evaluator.update(size * np.linspace(0, 2, 21), np.zeros(21))
        return evaluator.compute()

    systems = {
        "nan": errors(np.nan),
        "$big$": errors(5),
        "seeds": [errors(2), errors(4)],
        "x": errors(1),
    }
    plot.ranking(systems, "mae", ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["x", "seeds", "$big$", "nan"]
    assert (ax.get_xlabel(), ax.yaxis_inverted()) == ("mae ↓", True)
    ends = {segment[0][1]: [x for x, _ in segment] for segment in bars(ax)}
    assert ends[0] == [systems["x"]["mae/low"], systems["x"]["mae/high"]]
    assert ends[1] == pytest.approx([3 - np.sqrt(2), 3 + np.sqrt(2)])


def test_a_ranking_of_one_reports_entries(ax):
    report = {"elo/ant": 1.0, "elo/bee": 3.0, "elo/cat": 2.0, "other": 9.0}
    with pytest.raises(ValueError, match="pass higher_is_better="):
        plot.ranking(report, "elo", ax=ax)
    with pytest.raises(ValueError, match="several results: name one"):
        plot.ranking({"x": report}, "elo", ax=ax)
    with pytest.raises(ValueError, match=r"\['y'\] have no number"):
        plot.ranking({"x": report, "y": {"elo": 1}}, "other", ax=ax)
    plot.ranking(report, "elo", higher_is_better=True, ax=ax)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["bee", "cat", "ant"]
