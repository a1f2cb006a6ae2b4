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
