"""Every metric on inputs as people bring them: in other layouts, types and sizes."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from tests.libraries import to_numpy
from tests.metrics.helpers import assert_same, flat, on, result_of, take
from tests.metrics.table import TABLE
from xutils._engine import Covariance, Moments
from xutils._util import tree_map


def rows_that(condition=lambda row: True):
    return pytest.mark.parametrize("row", [*filter(condition, TABLE)], ids=lambda row: row.name)


def with_options(row, **options):
    return dataclasses.replace(row, metric=dataclasses.replace(row.metric, **options))


def reported(row, **inputs):
    evaluator = xu.Evaluator({"": row.metric})
    evaluator.update(**inputs)
    return dict(evaluator.compute())


def axis_option(row):
    """The name of the option that says where an axis is, if the row's inputs have that axis."""
    names = [n for n in ("class_axis", "time_axis") if hasattr(row.metric, n)]
    names += ["channel_axis"] if getattr(row.metric, "channel_axis", None) else []
    return (
        names[0]
        if names and row.inputs()["pred"].ndim > 1 and "maps" not in row.make.__name__
        else None
    )


@rows_that(axis_option)
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_the_axis_that_is_named_is_the_one_that_is_used(backend, row):
    inputs, option = row.inputs(), axis_option(row)
    old, new = (-3, -1) if option == "channel_axis" else (-1, 0)
    moved = {
        name: np.moveaxis(array, old, new) if array.shape == inputs["pred"].shape else array
        for name, array in inputs.items()
    }
    assert_same(result_of(backend, with_options(row, **{option: new}), moved), row.expected(inputs))


@rows_that()
@pytest.mark.sweep("jax", "jax-x64")
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.unoptimised
def test_an_axis_of_1_on_all_but_the_first_input_changes_nothing(lib, row, axis):
    inputs, kept = row.inputs(), np.arange(row.samples) % 5 != 1
    first = next(iter(inputs))
    beside = {**inputs, "mask": kept, "weights": np.ones(row.samples)}
    is_image = getattr(row.metric, "channel_axis", None)  # whose last axes have their meanings
    wider = {name: np.expand_dims(array, 1 if is_image else axis) for name, array in beside.items()}
    if row.name == "mean_of":  # whose function might broadcast them
        wider["target"] = inputs["target"]
    result = result_of(lib, row, {**wider, first: inputs[first]})
    assert_same(result, row.expected(take(inputs, kept)))


@rows_that()
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_what_a_masked_array_hides_never_counts(backend, row):
    inputs, kept = row.inputs(), np.arange(row.samples) != 1
    for name, array in inputs.items():
        hiding = np.ma.masked_array(array.copy(), mask=False)
        hiding[1] = np.ma.masked
        given = {**on(backend, inputs), name: hiding}
        with pytest.raises(ValueError, match=r"masked array.*mask=~np\.ma\.getmaskarray"):
            reported(row, **given)
        assert_same(reported(row, **given, mask=kept), flat(row.expected(take(inputs, kept))))


@rows_that(lambda row: all(array.ndim <= 2 for array in row.inputs().values()))
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_data_frames_are_their_values(backend, row):
    inputs = row.inputs()
    frames = {name: pd.DataFrame(x) if x.ndim == 2 else pd.Series(x) for name, x in inputs.items()}
    mask = backend(np.ones(row.samples, bool))
    assert_same(reported(row, **frames, mask=mask), flat(row.expected(inputs)))


def holds_squares(row):
    kinds = row.metric.fields().values()
    has_moments = any(isinstance(getattr(k, "inner", k), Moments | Covariance) for k in kinds)
    return has_moments or row.name in ("mse", "rmse", "minkowski_distance")


@rows_that(lambda row: row.degree is not None)
@pytest.mark.sweep("jax", "jax-x64")
@pytest.mark.parametrize("exponent", [-90, 90])
def test_very_small_and_very_large_values_lose_nothing(lib, row, exponent):
    inputs = row.inputs()

    def unscaled_result(factor):
        scaled = {
            k: v * np.float32(factor) if v.dtype.kind == "f" else v for k, v in inputs.items()
        }
        fitted = with_options(row, data_range=factor) if hasattr(row.metric, "data_range") else row
        result = tree_map(to_numpy, result_of(lib, fitted, scaled))
        return tree_map(lambda x: x / factor**row.degree, result)

    if not lib.has_float64 and holds_squares(row):  # which have half the range
        with pytest.raises(ValueError, match=r"no float64: rescale"):
            unscaled_result(2.0**exponent)
        exponent //= 2
    assert_same(unscaled_result(2.0**exponent), row.expected(inputs))


@rows_that()
@pytest.mark.sweep("jax")
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"])
@pytest.mark.unoptimised
def test_every_integer_dtype_gives_the_same(backend, row, dtype):
    inputs, given = row.inputs(), {}
    for name, array in inputs.items():
        if array.dtype.kind == "f" and row.degree is not None:
            inputs[name] = array = np.round(16 * array) + 63
        fits = np.array_equal(array, np.abs(array) // 1) and int(array.max()) <= np.iinfo(dtype).max
        given[name] = array.astype(dtype) if fits else array
    if hasattr(row.metric, "data_range"):
        row = with_options(row, data_range=(63, 79))
        inputs = {name: (array - 63) / 16 for name, array in inputs.items()}
    assert_same(result_of(backend, row, given), row.expected(inputs))


# For each option, values of which at least one must have an effect.
OTHER_VALUES = {
    "absent": ["monai", "brats"],
    "average": ["micro", "macro", None],
    "beta": [3],
    "bias_correction": [True],
    "bins": [2, 50],
    "by": ["mean", "max"],
    "capacity": [1],
    "channel_axis": [-1],
    "class_axis": [0, 5],
    "classes": [(0,)],
    "correction": [0],
    "crop": [1],
    "data_range": [2.0],
    "details": [True, False],
    "extended": [True],
    "false_alarm_cost": [3],
    "filter_length": [3],
    "fpr_range": [(0.1, 1)],
    "frame_length": [20],
    "from_logits": [True, False],
    "higher_is_better": [False],
    "hop_length": [3],
    "ignore_index": [1],
    "keys": [("kl",)],
    "level": [0.5],
    "limits": [(0, 1)],
    "log_target": [True],
    "luma": [True],
    "method": ["pearson", "auto"],
    "miss_cost": [9],
    "multichannel": [True],
    "names": [("en", "de"), ("1", "0")],  # beside the second, indices are refused
    "norm": ["max"],
    "num_classes": [9, 2],
    "num_clusters": [2],
    "num_features": [2],
    "num_groups": [3],
    "num_outputs": [2],
    "p": [3],
    "p_target": [0.9],
    "per_case": [True, False],
    "pooled": [True],
    "power": [1],
    "precision": [0.1],
    "q": [0.1],
    "quantize": [True],
    "recall": [1],
    "relative_error": [0.01],
    "resamples": [9],
    "retrieved_above": [0.5],
    "sample_rate": [16000],
    "scale_invariant": [False],
    "score": ["snr"],
    "score_range": [(0, 2)],
    "seed": [1],
    "sensitivity": [0.1],
    "spatial_dims": [1],
    "specificity": [0.1],
    "squared": [True],
    "threshold": [0.25],
    "ties": ["mean", "trec_eval"],
    "time_axis": [0],
    "top_k": [1, 2],
    "weighting": ["linear"],
    "window": [0],
}
MAKES_NO_DIFFERENCE = {
    "average_precision": {"from_logits"},  # a sigmoid keeps the order
    "hit_rate": {"ties"},  # in the mean of these queries; test_retrieval.py has others
    **dict.fromkeys(["explained_variance", "concordance"], frozenset({"pooled"})),  # of one output
    "ms_ssim": {"luma"},  # of grey images
    # Of one score a sample:
    "average_precision-capacity": {"average", "class_axis", "from_logits"},
    "auroc-bins": {"average", "class_axis"},
    **dict.fromkeys(["eer", "min_dcf", "log_auc"], frozenset({"class_axis", "from_logits"})),
    **dict.fromkeys(
        [
            "recall_at_precision",
            "precision_at_recall",
            "sensitivity_at_specificity",
            "specificity_at_sensitivity",
        ],
        frozenset({"class_axis"}),
    ),
    **dict.fromkeys(
        ["precision_recall_curve", "roc_curve", "reliability_curve"], frozenset({"class_axis"})
    ),
}


@rows_that()
def test_no_option_is_accepted_and_then_ignored(row):
    inputs = row.inputs()
    usual = reported(row, **inputs)

    def has_effect(**option):
        try:
            with warnings.catch_warnings(action="error"):
                assert_same(reported(with_options(row, **option), **inputs), usual)
        except (AssertionError, ValueError, UserWarning):
            return True
        return False

    options = [option.name for option in dataclasses.fields(row.metric)]
    idle = {
        name
        for name in set(options) - {"_sources", "_unstated", "metric", "function", "options"}
        if not any(has_effect(**{name: value}) for value in OTHER_VALUES[name])
    }
    assert idle == MAKES_NO_DIFFERENCE.get(row.name, set())
