"""A report's printing, prefix, class names and count of samples."""

import copy
import json
import pickle

import numpy as np
import pytest

import xutils as xu
from xutils import metrics as M


def report_of(samples=None, **metrics):
    """A dict among the metrics gives the parts of one result."""
    report = xu.Report()
    for name, value in metrics.items():
        is_split = isinstance(value, dict)
        report |= {f"{name}/{k}": x for k, x in value.items()} if is_split else {name: value}
    report.samples = samples
    return report


def interval(value, low, high, undefined=0):
    parts = {"value": value, "low": low, "high": high, "std_error": low, "undefined": undefined}
    return {key: np.array(x) if isinstance(x, list) else x for key, x in parts.items()}


def compared(a, b, **more):
    return {"a": a, "b": b, "difference": b - a, **more}


def lines(report):
    return str(report).splitlines()


F1 = interval([0.5, 0.75], [0.25, 0.5], [0.625, 1.0], [0, 3])


def test_the_count_of_samples_goes_where_the_report_goes():
    report = report_of(7, f1=np.ones(1))
    others = [copy.copy(report), copy.deepcopy(report), pickle.loads(pickle.dumps(report))]
    others += [report.with_prefix("val/"), report.with_class_names(["x"], "f1")]
    assert [(type(other), other.samples) for other in others] == [(xu.Report, 7)] * 5
    assert report_of(7, acc=1.0) == {"acc": 1.0}
    assert xu.Report(samples=3).samples is None


@pytest.mark.parametrize(
    ("prefix", "name"), [("val/", "val/acc"), ("val", "val/acc"), ("val_", "val_acc"), ("", "acc")]
)
def test_a_prefix(prefix, name):
    report = xu.Report(acc=0.5)
    assert (report.with_prefix(prefix), report) == ({name: 0.5}, {"acc": 0.5})


def test_an_interval_is_on_the_line_of_its_value():
    acc = {"mean": 0.8125, "low": 0.7761, "high": 0.84502}
    assert lines(report_of(500, acc=acc, f1=F1, loss=0.123456789, each=np.ones(2))) == [
        "acc   0.8125 [0.7761, 0.8450]",
        "f1/0  0.5000 [0.2500, 0.6250]",
        "f1/1  0.7500 [0.5000, 1.0000] (undefined in 3 resamples)",
        "loss  0.123457",
        "each  [1. 1.]",
        "500 samples",
    ]


@pytest.mark.parametrize("stem", ["", "/", "acc/top1/"])
def test_any_name_may_have_an_interval(stem):
    report = xu.Report({stem + key: x for key, x in interval(2.0, 1.0, 3.0).items()})
    assert str(report) == f"{stem[:-1]}  2.000 [1.000, 3.000]"


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((31.2345, 30.9, 31.6), "31.23 [30.90, 31.60]"),
        ((0.999991, 0.999987, 0.999995), "0.9999910 [0.9999870, 0.9999950]"),
        ((12345.6, 12000.0, 13000.0), "12346 [12000, 13000]"),
        ((1.234e-7, 0.0, 2e-7), "1.234e-07 [0, 2.000e-07]"),
        ((0.5, 1e-9, 0.9), "0.5000 [1.0e-09, 0.9000]"),
        ((-0.0, 0.0, 0.0), "0.000 [0.000, 0.000]"),
        ((np.nan, -np.inf, np.inf), "nan [-inf, inf]"),
    ],
)
def test_the_digits_suit_the_numbers(numbers, text):
    assert str(report_of(x=interval(*numbers))) == f"x  {text}"


def test_slices_that_only_sound_like_parts_print_as_ever():
    report = report_of(9, risk={"low": 1, "medium": 2, "high": 3}, f1={"a": 0.5, "b": 0.25})
    assert lines(report) == [f"{name:<13}{value}" for name, value in report.items()]


def test_a_comparison_prints_as_a_table():
    comparison = report_of(
        500,
        acc=compared(0.8, 0.85, low=0.01, high=0.09, p_value=0.01598),
        f1=compared(
            np.array([0.5, 0.7]),
            np.array([0.4, 0.9]),
            low=np.array([-0.3, 0.1]),
            high=np.array([0.1, 0.3]),
            p_value=np.array([0.5, 0.0]),
            undefined=np.array([2, 0]),
        ),
        loss=compared(2.0, 1.5),
        curve={"a": np.ones(7), "b": np.ones(9)},
        each=compared(np.ones(500), np.ones(500)),
    )
    assert lines(comparison) == [
        "metric             a             b         b - a  "
        "interval                                       p-value",
        "acc           0.8000        0.8500       +0.0500  "
        "[+0.0100, +0.0900]                               0.016",
        "f1/0          0.5000        0.4000       -0.1000  "
        "[-0.3000, +0.1000] (undefined in 2 resamples)      0.5",
        "f1/1          0.7000        0.9000       +0.2000  "
        "[+0.1000, +0.3000]                              <0.001",
        "loss           2.000         1.500        -0.500",
        "curve     shape (7,)    shape (9,)",
        "each    shape (500,)  shape (500,)  shape (500,)",
        "500 samples",
    ]


def test_a_comparison_of_text_or_with_a_users_entry_loses_nothing():
    assert lines(report_of(tag={"a": "x", "b": "y\n"}))[1].split() == ["tag", "x", "'y\\n'"]
    header, _, own = lines(report_of(acc=compared(1, 2), epoch=7))
    assert (header.split()[-1], own.split()) == ("value", ["epoch", "7"])


def test_a_small_difference_does_not_print_as_none():
    row = lines(report_of(acc=compared(0.81234, 0.81236)))[1]
    assert row.split() == ["acc", "0.812340", "0.812360", "+0.000020"]


def test_each_of_many_classes_has_a_row_but_no_point_of_a_curve():
    many = interval(*[[0.5] * 150] * 3)
    assert len(lines(report_of(iou=many))) == 150
    curve = {f"roc/{key}": interval(*[[0.5] * 3] * 3) for key in ("fpr", "tpr", "thresholds")}
    assert [line.split()[0] for line in lines(report_of(**curve))] == list(report_of(**curve))


def test_ids_that_are_text_print_and_become_json_but_are_not_logged():
    report = report_of(each={"value": np.array([0.5]), "id": np.array(["x.wav"])}, note="hi")
    assert report.scalars() == {"each/value/0": 0.5}
    assert json.loads(report.to_json())["each/id"] == ["x.wav"]
    assert "['x.wav']" in str(report)


def test_class_names_replace_indices_in_the_chosen_results():
    report = report_of(f1=F1, iou=np.array([0.1, 0.2]), by_speaker=np.ones(2), acc=0.5)
    named = report.with_class_names(["low", "high"], "f1", "iou")
    assert named.scalars() == {
        **{f"f1/{n}/{key}": F1[key][i] for i, n in enumerate(["low", "high"]) for key in F1},
        "iou/low": 0.1,
        "iou/high": 0.2,
        "by_speaker/0": 1,
        "by_speaker/1": 1,
        "acc": 0.5,
    }
    assert type(named["iou/low"]) is float
    assert lines(named)[1] == "f1/high     0.7500 [0.5000, 1.0000] (undefined in 3 resamples)"


def test_a_comparisons_classes_may_be_a_and_b():
    comparison = report_of(f1=compared(np.array([1, 2]), np.array([5, 3])))
    rows = lines(comparison.with_class_names(["a", "b"], "f1"))[1:]
    assert [row.split() for row in rows] == [["f1/a", "1", "5", "+4"], ["f1/b", "2", "3", "+1"]]


def test_slices_and_classes_are_named_in_turn():
    report = report_of(f1=np.arange(4).reshape(2, 2)).with_class_names(["en", "de"], "f1", axis=0)
    named = report.with_class_names(["x", "y"], "f1")
    assert named == {"f1/en/x": 0, "f1/en/y": 1, "f1/de/x": 2, "f1/de/y": 3}


@pytest.mark.parametrize(
    ("names", "metrics", "axis", "message"),
    [
        (["x", "y"], ["f1"], None, "2 names for the 3 entries of 'f1'"),
        (["x", "x", "y"], ["f1"], None, "several classes are named 'x'"),
        (["low", "mean", "high"], ["f1"], None, "read as a value and its interval: rename"),
        (["a", "b", "difference"], ["f1"], None, "read as a comparison: rename"),
        (["x", "y", "macro"], ["f1"], None, "two values would be named 'f1/macro'"),
        (["x", "y", "z"], [], None, r"say which results.*\['f1', 'matrix'\]"),
        (["x", "y", "z"], ["f1/macro"], None, "names no array.*average=None"),
        (["x", "y", "z"], ["matrix"], None, "pass the axis="),
        (["x", "y", "z"], ["f1"], 1, "no axis 1"),
        ("xyz", ["f1"], None, "must be a list"),
        ({0: "x", 1: "y", 2: "z"}, ["f1"], None, "must be a list"),
    ],
)
def test_bad_class_names_are_explained(names, metrics, axis, message):
    report = xu.Report({"f1": np.ones(3), "f1/macro": 1.0, "matrix": np.eye(3)})
    with pytest.raises((ValueError, TypeError), match=message):
        report.with_class_names(names, *metrics, axis=axis)


def test_a_report_knows_which_way_each_result_is_better():
    metrics = {
        "acc": M.Bootstrap(M.Accuracy()),
        "acc/loss": M.Grouped(M.CrossEntropy(), 2),
        "gap": M.Disparity(M.Accuracy(), 2),
        "matrix": M.ConfusionMatrix(3),
    }
    evaluator = xu.Evaluator(metrics)
    evaluator.update(np.eye(3)[[0, 1, 2, 2]] * 3, [0, 1, 2, 1], group=[0, 0, 1, 1])
    report = evaluator.compute().with_class_names(["en", "de"], "acc/loss").with_prefix("val")
    report = pickle.loads(pickle.dumps(report))
    expected = {"acc": True, "acc/low": True, "acc/std_error": None, "acc/loss/de": False}
    expected |= {"gap/ratio": True, "gap/gap": False, "matrix": None, "absent": None}
    assert {name: report.higher_is_better(f"val/{name}") for name in expected} == expected


def test_the_name_of_a_metric_with_an_interval_points_to_its_value():
    report = xu.Report({"psnr/value": 30.0, "psnr/low": 29.0, "psnr/high": 31.0})
    for own in (report, pickle.loads(pickle.dumps(report))):
        with pytest.raises(KeyError, match="psnr/value"):
            own["psnr"]
        assert ("psnr" in own, own.get("psnr"), len(own)) == (False, None, 3)
    with pytest.raises(KeyError) as caught:
        report["ps"]
    assert caught.value.args == ("ps",)


def test_a_tiny_difference_and_its_interval_have_one_notation():
    parts = {"a": 0.5, "b": 0.50000004, "difference": 4.4e-8, "low": 7.5e-9, "high": 8.1e-8}
    text = str(xu.Report({f"x/{key}": value for key, value in parts.items()}))
    assert "0.50000000  0.50000004  +4.4e-08  [+7.5e-09, +8.1e-08]" in text
