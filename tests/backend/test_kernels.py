"""The backends' primitives against the defaults, on a CPU's path and on an accelerator's."""

from functools import partial

import numpy as np
import pytest

from tests.libraries import as_on_an_accelerator, to_numpy
from xutils._util import tree_leaves
from xutils.backend import arrays_for
from xutils.backend.kernels import PortableKernels

RNG = np.random.default_rng(0)
PORTABLE = PortableKernels(np)
TAPS = (0.1, 0.5, 0.15, 0.25)


def floats(*shape, nan=False):
    values = np.float32(RNG.integers(-8, 8, shape) / 4)
    return np.where(RNG.random(shape) < 0.05, np.nan, values) if nan else values


def integers(stop, *shape):
    return RNG.integers(0, stop, shape)


def row_sums(ops, first, second, factor):
    return ops.xp.sum(first * second, axis=-1) * factor


CASES = {
    "max_or_nan": (
        lambda ops, x: ops.max_or_nan(x, -1),
        [np.where(np.arange(24_000).reshape(3, -1) == 10, np.nan, np.float32(1))],
    ),
    "solve": (
        lambda ops, *x: ops.solve(*x),
        [np.float32([[[2, 1], [1, 3]], [[4, -1], [-1, 1]]]), np.float32([[1, 2], [3, 4]])],
    ),
    "count_true": (lambda ops, x: ops.count_true(x > 0), [floats(9, 2)]),
    "count_true, long": (lambda ops, x: ops.count_true(x > 0), [floats(70_001)]),
    "fold": (lambda ops, x: ops.fold(lambda a, b: (a[0] + b[0],), (x,)), [floats(40_001, 2)]),
    "count_true, all": (lambda ops, x: ops.count_true(x == x), [floats(70_001)]),
    "count_true, of two axes": (lambda ops, x: ops.count_true(x > 0, 2), [floats(300, 301)]),
    "fold, of two axes": (
        lambda ops, x: ops.fold(lambda a, b: (a[0] + b[0],), (x,), 2),
        [floats(201, 101, 2)],
    ),
    "order_by": (lambda ops, *x: ops.order_by(*x), [integers(3, 50), floats(50)]),
    "order_by, long": (
        lambda ops, *x: ops.order_by(*x),
        [floats(3000) * floats(3000), floats(3000) * floats(3000)],  # with zeros of both signs
    ),
    "weight_above, of many levels": (
        lambda ops, *x: ops.weight_above(*x),
        [
            np.float32(integers(9000, 2, 5000)),
            floats(2, 5000),
            np.float32(integers(9999, 2, 6000) - 9),
        ],
    ),
    "best_matching": (lambda ops, x: ops.best_matching(x), [np.abs(floats(4, 6))]),
    "map_sequentially": (
        lambda ops, x: ops.map_sequentially(lambda row: {"a": 2 * row}, x),
        [floats(3, 2)],
    ),
    "add_each": (lambda ops, *x: ops.add_each([*x], [*x]), [floats(3), floats(2, 2)]),
    "norm": (lambda ops, *x: ops.norm(x), [floats(3) * 2.0**80, floats(2, 2) * 2.0**80]),
    "segment_sum, crowded": (
        lambda ops, *x: ops.segment_sum(*x, 7),
        [floats(1001), integers(5, 1001)],
    ),
    "segment_count, of many": (lambda ops, x: ops.segment_count(x, 40), [integers(39, 70_001)]),
    **{
        f"top, {shape}": (lambda ops, x: ops.top(x), [floats(*shape)])
        for shape in [(5,), (200,), (3, 4, 9), (50, 128), (50, 333), (0, 200), (3, 1500, 7)]
    },
    "top, of many short rows with a NaN": (
        lambda ops, x: ops.top(x),
        [np.float32([[1, np.nan, np.nan]] + [[-np.inf, np.inf, np.inf]] * 5000)],
    ),
    "by_column": (lambda ops, x: ops.by_column(x), [floats(3, 400, 5, nan=True)]),
    "by_column, of integers": (lambda ops, x: ops.by_column(x) / 2, [integers(9, 3, 400, 5)]),
    **{
        f"count_at_or_above, {shape}": (
            lambda ops, scores, flags: ops.count_at_or_above(scores, flags > 0),
            [floats(*shape), floats(*shape)],
        )
        for shape in [(6,), (3, 4, 9), (0, 5), (4, 40), (0, 40), (70,), (3, 400, 9), (2, 30, 200)]
    },
    "top, with a NaN or nothing but -inf": (
        lambda ops, x: ops.top(x),
        [np.float32([np.where(np.arange(333) == at, np.nan, -np.inf) for at in (-1, 0, 170, 332)])],
    ),
    "log_softmax": (lambda ops, x: ops.log_softmax(x), [floats(3, 4, 50)]),
    "log_softmax, long": (
        lambda ops, *x: ops.log_softmax(*x),
        [floats(3, 1401, 1001), integers(1001, 3, 1401)],
    ),
    "softmax": (lambda ops, x: ops.softmax(x), [floats(3, 4, 50)]),
    "squared_distance, of images": (
        lambda ops, *x: ops.squared_distance(*x, 3),
        [floats(25, 3, 171, 173), floats(25, 3, 171, 173)],
    ),
    "segment_sum": (lambda ops, *x: ops.segment_sum(*x, 7), [floats(30, 2), integers(5, 30)]),
    **{
        f"centroids, {shape}": (
            lambda ops, *x: ops.centroids(*x),
            [
                floats(shape[0]),
                np.float32([2, 1, 4, 1]) * 64,
                floats(*shape),
                integers(3, shape[0]),
            ],
        )
        for shape in [(0, 2), (30, 2), (3001, 100), (1001, 2000)]
    },
    "minus_product": (
        lambda ops, *x: ops.minus_product(*x),
        [floats(3, 5), floats(3, 1), floats(3, 5)],
    ),
    "segment_max": (
        lambda ops, *x: ops.segment_max(*x, 7),
        [floats(30, 2, nan=True), integers(5, 30)],
    ),
    "segment_count": (lambda ops, x: ops.segment_count(x, 7), [integers(5, 70_001)]),
    "segment_count, of two": (lambda ops, x: ops.segment_count(x, 2), [integers(2, 70_001)]),
    "segment_count, short": (lambda ops, x: ops.segment_count(x, 7), [integers(5, 30)]),
    "pick, of a table": (lambda ops, *x: ops.take_last_axis(*x), [floats(4, 5), integers(5, 4)]),
    "take_last_axis": (
        lambda ops, *x: ops.take_last_axis(*x),
        [floats(3, 4, 5), integers(5, 3, 4)],
    ),
    "rows_at": (
        lambda ops, x, *index: ops.rows_at(x, index),
        [floats(3, 4, 5), integers(3, 6), integers(4, 6)],
    ),
    "put_rows": (
        lambda ops, *x: ops.put_rows(*x),
        [floats(4, 2), np.array([2, 4, 0, 4]), floats(4, 2)],
    ),
    "join_rows": (
        lambda ops, *x: ops.join_rows(list(x)),
        [floats(0, 3), floats(300, 3), floats(2, 3)],
    ),
    "join_rows, long": (
        lambda ops, *x: ops.join_rows(list(x)),
        [floats(1500, 900), floats(1, 900), floats(1100, 900)],
    ),
    "keep_only": (
        lambda ops, x: ops.xp.sum(ops.keep_only(x > 0, x)[0], axis=-1),
        [floats(4, 20, nan=True)],
    ),
    "label_rank": (
        lambda ops, *x: ops.label_rank(*x),
        [floats(6, 9, 11, nan=True), integers(11, 6, 9)],
    ),
    "label_rank without ties": (
        lambda ops, *x: ops.label_rank(*x),
        [np.float32(RNG.random((6, 9))), integers(9, 6)],
    ),
    "label_rank, long": (
        lambda ops, *x: ops.label_rank(*x),
        [floats(600, 1001, nan=True), integers(1001, 600)],
    ),
    "label_rank, long and without ties": (
        lambda ops, *x: ops.label_rank(*x),
        [np.float32(RNG.permutation(9000).reshape(9, 1000)), integers(1000, 9)],
    ),
    "label_rank of one row": (
        lambda ops, *x: ops.label_rank(*x),
        [floats(1) + np.float32([1, 3, 2]), integers(3)],
    ),
    "label_rank at -inf": (
        lambda ops, *x: ops.label_rank(*x),
        [np.float32([[1, -np.inf, 0], [np.inf, -np.inf, 0]]), np.array([1, 0])],
    ),
    "label_rank, a tie beside a NaN": (
        lambda ops, *x: ops.label_rank(*x),
        [np.float32([[np.nan, 1], [2, 2]]), np.array([0, 1])],
    ),
    "weight_above": (
        lambda ops, *x: ops.weight_above(*x),
        [floats(3, 40), abs(floats(3, 40)), floats(3, 9)],
    ),
    "weight_above, equal weights": (
        lambda ops, *x: ops.weight_above(*x),
        [floats(3, 40), np.full((3, 40), 0.5, "f"), floats(3, 9)],
    ),
    "energy_and_error": (
        lambda ops, *x: ops.energy_and_error(*x),
        [floats(5, 2, 51_205), floats(5, 2, 51_205)],
    ),
    "squared_distance": (lambda ops, *x: ops.squared_distance(*x), [floats(77), floats(77)]),
    "separable_filter": (lambda ops, x: ops.separable_filter(x, TAPS), [floats(2, 35, 41)]),
    "separable_filter, tiny": (lambda ops, x: ops.separable_filter(x, TAPS), [floats(1, 4, 6)]),
    **{
        f"separable_filter, {shape}": (
            lambda ops, x: ops.separable_filter(x, TAPS),
            [floats(*shape)],
        )
        for shape in [(2, 2, 261, 263), (1, 259, 256), (5, 20_000), (20_000, 4), (0, 300, 300)]
    },
    "repeat": (
        lambda ops, *x: ops.repeat(lambda _, first, second: (second, first + second), 5, x),
        [floats(3, 4), floats(3, 4)],
    ),
    "map_rows": (
        lambda ops, x: ops.map_rows(lambda row: {"top": ops.xp.max(row)}, x),
        [floats(3, 9000)],
    ),
    **{
        f"map_sum_and_gap, {shape}": (
            lambda ops, *x: ops.map_sum_and_gap(lambda _, rows: (rows * rows, rows[:, 0, :]), *x),
            [floats(*shape), floats(*shape)],
        )
        for shape in [(3, 4, 5), (1, 4, 5), (0, 4, 5)]
    },
    "map_blocks": (
        lambda ops, *x: ops.map_blocks(row_sums, x, 2),
        [floats(5, 400_000), floats(5, 400_000)],
    ),
    **{
        f"map_planes, {shape}": (
            lambda ops, *x: ops.map_planes(row_sums, x, 2),
            [floats(*shape), floats(*shape)],
        )
        for shape in [(4, 50, 3), (1, 50, 2), (0, 50, 3)]
    },
    **{
        f"conv_relu, {size} by {stride}": (
            lambda ops, *x, stride=stride: ops.conv_relu(*x, stride, 2),
            [floats(*shape), floats(size, size, shape[-1], 4), floats(4)],
        )
        for size, stride, shape in [(3, 1, (2, 300, 130, 8)), (5, 4, (3, 14, 12, 3))]
    },
    "max_pool": (lambda ops, x: ops.max_pool(x, 3, 2), [floats(2, 8, 9, 3)]),
    "weighted_pool": (
        lambda ops, x: ops.weighted_pool(x, (0.5, 0.125, 0.25), 2),
        [floats(2, 8, 9, 3)],
    ),
    "row_norms": (lambda ops, x: ops.row_norms(x), [floats(3, 5, 40)]),
    "map_score_pairs": (
        lambda ops, *x: ops.map_score_pairs(row_sums, *x, 2.0),
        [floats(2, 9, 2**18), floats(2, 9, 2**18)],
    ),
}


@pytest.fixture(params=["own device", "as on an accelerator"])
def ops(request, lib, monkeypatch):
    ops, _ = arrays_for(lib(0.0))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with as_on_an_accelerator(lib, request.param != "own device"):
        yield ops


@pytest.mark.parametrize("name", CASES)
def test_a_primitive_equals_its_default(lib, ops, name):
    call, inputs = CASES[name]
    with PORTABLE.ignore_float_errors():
        expected = call(PORTABLE, *inputs)
    run = ops.compiler.jit(partial(call, ops)) if lib.backend == "jax" else partial(call, ops)
    with ops.ignore_float_errors():
        found = run(*map(lib, inputs))
    for ours, default in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert ours.shape == default.shape
        np.testing.assert_allclose(to_numpy(ours), to_numpy(default), rtol=1e-6, atol=1e-6)


def test_a_nan_stays_in_its_plane_of_the_filter(lib, ops):
    planes = floats(3, 261, 263)
    planes[1] = np.nan
    filtered = to_numpy(ops.separable_filter(lib(planes), TAPS))
    assert np.isnan(filtered).any(axis=(1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize("repeats", [1, 100])
def test_known_below_never_vouches_for_a_bad_value(lib, ops, repeats):
    assert not ops.known_below(lib([0, 3] * repeats), 3)
    assert not ops.known_below(lib([-1, 2] * repeats), 3)


@pytest.mark.parametrize("bad", [-0.5, 1.5, np.nan])
def test_known_within_never_vouches_for_a_bad_value(lib, ops, bad):
    assert not ops.known_within(lib([[0.5, bad]]), 0, 1)


@pytest.mark.parametrize("other", [0.5, np.nan])
@pytest.mark.parametrize("value,is_outside", [(0.0, False), (1.0, False), (-0.1, True), (2, True)])
def test_any_outside_flags_only_the_rows_that_are(lib, ops, other, value, is_outside):
    rows = lib(np.float32([[0.5, other], [value, other], [0.5, 0.5]]))
    assert to_numpy(ops.any_outside(rows, 0, 1)).tolist() == [False, is_outside, False]


@pytest.mark.torch
def test_the_compiled_forms_of_long_counts_and_sums():
    import torch

    ops, index = arrays_for(torch.ones(1))[0], integers(5, 70_001)
    count = torch.compile(lambda x: ops.segment_count(x, 7), fullgraph=True, backend="aot_eager")
    assert count(torch.tensor(index)).tolist() == np.bincount(index, minlength=7).tolist()
    pair = floats(2, 70_001), floats(2, 70_001)
    distance = torch.compile(ops.squared_distance, fullgraph=True, backend="aot_eager")
    expected = np.square(pair[0] - pair[1]).sum(-1)
    np.testing.assert_allclose(distance(*map(torch.tensor, pair)), expected, rtol=1e-6)


@pytest.mark.torch
@pytest.mark.parametrize("size", [4097, 4104, 5003])
@pytest.mark.parametrize("value", [-3.0, np.nan])
def test_the_compiled_peak_misses_no_sample(size, value):
    import torch

    rows = torch.zeros(size, size).fill_diagonal_(value)
    peak = torch.compile(arrays_for(rows)[0].peak, fullgraph=True, backend="aot_eager")
    np.testing.assert_array_equal(peak(rows), np.full((size, 1), abs(value)))


@pytest.mark.torch
def test_the_compiled_form_of_count_ahead_takes_any_number_of_classes():
    import torch

    ops, _ = arrays_for(torch.ones(1))
    compiled = torch.compile(ops.label_rank, fullgraph=True, dynamic=True, backend="aot_eager")
    for classes in (11, 30):
        pair = torch.tensor(floats(6, classes, nan=True)), torch.tensor(integers(classes, 6))
        assert compiled(*pair).tolist() == ops.label_rank(*pair).tolist()


@pytest.mark.torch
def test_huge_inputs_are_compiled_in_blocks(monkeypatch):
    import torch

    monkeypatch.setattr("xutils_torch.cpu.HUGE", 0)
    pair = torch.rand(11, 5), torch.rand(11, 5)
    ops, _ = arrays_for(*pair)
    compiled = torch.compile(ops.map_blocks, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(row_sums, pair, 2), row_sums(ops, *pair, 2))


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # forward_ad itself uses it
def test_the_filter_of_large_planes_has_gradients_in_both_modes():
    import torch
    from torch.autograd import forward_ad

    planes, change = torch.rand(2, 1, 300, 300, dtype=torch.float64)
    ops, _ = arrays_for(planes)
    expected = ops.separable_filter(change, TAPS)  # the filter is linear
    with forward_ad.dual_level():
        dual = ops.separable_filter(forward_ad.make_dual(planes, change), TAPS)
        torch.testing.assert_close(forward_ad.unpack_dual(dual).tangent, expected)
    ops.separable_filter(planes.requires_grad_(), TAPS).sum().backward()
    torch.testing.assert_close((planes.grad * change).sum(), expected.sum())


@pytest.mark.torch
def test_the_filter_ignores_a_request_for_lower_precision():
    import torch

    planes = torch.rand(2, 64, 64)
    ops, _ = arrays_for(planes)
    expected = ops.separable_filter(planes.double(), TAPS).float()
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(ops.separable_filter(planes, TAPS), expected, rtol=0, atol=1e-6)
    finally:
        torch.set_float32_matmul_precision("highest")
