import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from xutils.data import balanced_weights


def test_weights_are_proportional_to_scikit_learns(lib):
    labels = np.random.default_rng(0).choice([0, 1, 4], size=50, p=[0.7, 0.2, 0.1])
    expected = 3 * compute_sample_weight("balanced", labels)
    np.testing.assert_allclose(balanced_weights(lib(labels)), expected, rtol=1e-12)


def test_labels_may_be_strings_or_scalar_arrays(backend):
    assert balanced_weights(iter(["dog", "cat", "dog"])).tolist() == [1.5, 3, 1.5]
    assert balanced_weights([backend(label) for label in (1, 0, 1)]).tolist() == [1.5, 3, 1.5]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_a_multilabel_weight_is_the_sum_over_the_samples_classes(backend, dtype):
    multi_hot = np.array([[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]], dtype)
    expected = [4 / 3, 4 / 3 + 4, 4 / 3, 0]
    np.testing.assert_allclose(balanced_weights(backend(multi_hot)), expected)
    np.testing.assert_allclose(balanced_weights([{0}, {0, 1}, {0}, set()]), expected)


def test_no_samples_give_no_weights():
    assert balanced_weights([]).shape == balanced_weights(np.zeros(0, int)).shape == (0,)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0], [1]], r"shape \(2, 1\)"),
        ([[0, 2], [1, 2]], "use sets"),
        ([[0, 2], [1]], "sets of labels, got ragged"),
        ([0.5, 1.0], "fractions or NaN"),
        ([np.nan, 1.0], "fractions or NaN"),
    ],
)
def test_ambiguous_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        balanced_weights(labels)
