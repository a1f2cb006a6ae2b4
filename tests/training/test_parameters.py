import ml_dtypes
import numpy as np
import pytest

from tests.libraries import to_numpy
from xutils.training import count_parameters, global_norm, make_optimizer, weight_decay_groups


def test_an_array_that_appears_twice_counts_once(backend):
    tied = backend(np.ones((3, 4)))
    assert count_parameters({"in": tied, "out": [tied, backend(np.ones(4))], "bias": None}) == 16


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match="model or a tree of arrays, got str"):
        count_parameters("resnet")


def test_the_norm_spans_the_whole_tree(lib):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(30, 4)).astype(np.float32), np.float32(rng.normal())
    tree = {"a": [lib(first), None], "b": lib(second), "empty": lib(first[:0])}
    expected = np.linalg.norm(np.append(first, second).astype(np.float64))
    np.testing.assert_allclose(to_numpy(global_norm(tree)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (np.float16, 60000),
        (np.float16, 2**-20),
        (ml_dtypes.bfloat16, 2.0**120),
        (ml_dtypes.bfloat16, 2.0**-100),
        (np.float32, 0),
        (np.float32, np.inf),
        (np.float32, np.nan),
    ],
)
def test_the_norm_neither_overflows_nor_underflows(backend, dtype, value):
    norm = to_numpy(global_norm([backend(np.full(5000, value, dtype))] * 2))
    assert norm.dtype == np.float32
    np.testing.assert_allclose(norm, 100 * value, rtol=1e-6)


def test_complex_gradients_count_with_their_magnitude(backend):
    assert to_numpy(global_norm([backend(np.complex64([3 + 4j]))])) == 5


def test_no_gradients_have_norm_zero():
    assert global_norm([None]) == 0


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"name": "lion"}, "one of sgd, adam, adamw, got 'lion'"),
        ({"name": "sgd", "lr": 1}, r"put \['lr'\] inside args"),
        ({"name": "adam", "args": {"b1": 0.9}}, r"does not take \['b1'\]: .*betas"),
        ({"name": "adam", "args": {"betas": (0.9, 1)}}, r"betas must be a number in \[0, 1\)"),
        ({"name": "adam", "args": {"betas": 0.9}}, "betas must be two numbers"),
        ({"name": "adam", "args": {"amsgrad": "no"}}, "True or False"),
        ({"name": "sgd", "args": {"lr": -1}}, "lr must be a number"),
        ({"name": "sgd", "args": {"nesterov": True}}, "nesterov needs a momentum"),
        (
            {"name": "sgd", "args": {"nesterov": True, "momentum": 0.9, "dampening": 0.1}},
            "nesterov needs dampening=0",
        ),
    ],
)
def test_a_bad_spec_is_refused_alike_everywhere(backend, spec, message):
    with pytest.raises(ValueError, match=message):
        make_optimizer({"w": backend([1.0])}, spec)


def test_numpy_has_no_optimizers():
    with pytest.raises(TypeError, match="found no torch or JAX parameters"):
        make_optimizer({"w": np.ones(2)}, {"name": "sgd"})


def test_a_misspelt_name_to_skip_is_refused(framework):
    with pytest.raises(ValueError, match=r"named 'embeding'; the nearest are \['embedding'"):
        weight_decay_groups({"embedding": framework(np.ones((2, 2)))}, 0.1, skip=["embeding"])
