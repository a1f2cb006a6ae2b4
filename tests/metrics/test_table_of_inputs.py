"""Every metric on inputs as people bring them: in other layouts, types and sizes."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import xutils as xu
from tests.libraries import params, to_numpy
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
    names = [] if getattr(row.metric, "token_log_probs", False) else names  # it has no classes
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
@pytest.mark.unoptimised
def test_an_axis_of_1_on_all_but_the_first_input_changes_nothing(lib, row):
    inputs, kept = row.inputs(), np.arange(row.samples) % 5 != 1
    first = next(iter(inputs))
    beside = {**inputs, "mask": kept, "weights": np.ones(row.samples)}
    is_image = getattr(row.metric, "channel_axis", None)  # whose last axes have their meanings
    expected = row.expected(take(inputs, kept))
    for axis in (1,) if is_image else (1, -1):
        wider = {name: np.expand_dims(array, axis) for name, array in beside.items()}
        if row.name == "mean_of":  # whose function might broadcast them
            wider["target"] = inputs["target"]
        assert_same(result_of(lib, row, {**wider, first: inputs[first]}), expected)


@rows_that()
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_what_a_masked_array_hides_never_counts(backend, row):
    inputs, kept = row.inputs(), np.arange(row.samples) != 1
    expected = flat(row.expected(take(inputs, kept)))
    for name, array in inputs.items():
        hiding = np.ma.masked_array(array.copy(), mask=False)
        hiding[1] = np.ma.masked
        given = {**on(backend, inputs), name: hiding}
        with pytest.raises(ValueError, match=r"masked array.*mask=~np\.ma\.getmaskarray"):
            reported(row, **given)
        assert_same(reported(row, **given, mask=kept), expected)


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
def test_very_small_and_very_large_values_lose_nothing(lib, row):
    inputs = row.inputs()
    expected = row.expected(inputs)

    def unscaled_result(factor):
        scaled = {
            k: v * np.float32(factor) if v.dtype.kind == "f" else v for k, v in inputs.items()
        }
        fitted = with_options(row, data_range=factor) if hasattr(row.metric, "data_range") else row
        result = tree_map(to_numpy, result_of(lib, fitted, scaled))
        return tree_map(lambda x: x / factor**row.degree, result)

    for exponent in (-90, 90):
        if not lib.has_float64 and holds_squares(row):  # squares have half the range
            with pytest.raises(ValueError, match=r"no float64: rescale"):
                unscaled_result(2.0**exponent)
            exponent //= 2
        assert_same(unscaled_result(2.0**exponent), expected)


def fits(array, dtype):
    return np.array_equal(array, np.abs(array) // 1) and int(array.max()) <= np.iinfo(dtype).max


def whole_numbers(row):
    """The row's inputs, changed so that every integer dtype holds at least one of them."""
    inputs = row.inputs()
    has_labels = any(fits(array, "int8") for array in inputs.values())
    for name, array in inputs.items():
        if array.dtype.kind == "f" and row.degree is not None:
            inputs[name] = np.round(16 * array) + 63
        elif array.dtype.kind == "f" and not has_labels:
            is_distribution = np.all(array.sum(-1) == 1)
            one_hot = np.arange(array.shape[-1]) == array.argmax(-1)[..., None]
            inputs[name] = one_hot.astype(array.dtype) if is_distribution else abs(8 * array) // 1
    return inputs


@rows_that()
@pytest.mark.sweep("jax")
@pytest.mark.unoptimised
def test_every_integer_dtype_gives_the_same(backend, row):
    inputs = for_reference = whole_numbers(row)
    if hasattr(row.metric, "data_range"):
        row = with_options(row, data_range=(63, 79))
        for_reference = {name: (array - 63) / 16 for name, array in inputs.items()}
    expected = row.expected(for_reference)
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"):
        cast = {name: array.astype(dtype) for name, array in inputs.items() if fits(array, dtype)}
        assert cast, dtype
        assert_same(result_of(backend, row, inputs | cast), expected)


@rows_that(lambda row: any(array.dtype.kind == "i" for array in row.inputs().values()))
@pytest.mark.parametrize("lib", params("strict", "jax-x64"), indirect=True)
@pytest.mark.sweep("jax", "jax-x64")
def test_unsigned_labels_give_the_same_on_the_other_libraries(lib, row):
    inputs = row.inputs()
    expected = row.expected(inputs)
    for dtype in ("uint16", "uint32"):
        cast = {name: x.astype(dtype) for name, x in inputs.items() if x.dtype.kind == "i"}
        assert_same(result_of(lib, row, inputs | cast), expected)
