import random

import numpy as np
import pytest

from tests.data.saved_forms import every_form
from tests.libraries import to_numpy
from xutils import compat as utils


def test_an_absent_class_is_fine_and_an_unknown_one_is_not():
    samples = [("a", 0), ("b", 2), ("c", 2)]
    assert utils.make_weights_for_balanced_classes(samples, 4) == [3, 1.5, 1.5]
    with pytest.raises(ValueError, match=r"nclasses - 1 = 1, got \[2\]"):
        utils.make_weights_for_balanced_classes(samples, 2)


@pytest.mark.parametrize("length", [3, 10])
@pytest.mark.parametrize("seed", range(3))
def test_the_offset_is_one_draw_from_pythons_generator(backend, length, seed):
    expected = random.Random(seed)
    offset = expected.randint(0, 10 - length)
    random.seed(seed)
    crop = utils.pad_sample_seq(backend(np.arange(10)), length)
    assert to_numpy(crop).tolist() == list(range(offset, offset + length))
    assert random.getstate() == expected.getstate()


def test_a_short_signal_is_padded_without_a_draw(backend):
    before = random.getstate()
    assert to_numpy(utils.pad_sample_seq(backend([1.0, 2.0]), 3)).tolist() == [1, 2, 0]
    assert random.getstate() == before


def test_the_batch_form_measures_time(backend):
    rows = np.arange(16).reshape(2, 8)
    crop = to_numpy(utils.pad_sample_seq_batch(backend(rows), 4))
    np.testing.assert_array_equal(crop, rows[:, crop[0, 0] : crop[0, 0] + 4])
    padded = to_numpy(utils.pad_sample_seq_batch(backend(rows.T), 4))
    np.testing.assert_array_equal(padded, np.pad(rows.T, [(0, 0), (0, 2)]))


def test_collate_leaves_the_targets_a_list(backend):
    inputs, targets = utils.collate_fn([(backend([1, 2]), [5]), (backend([3, 4]), [6, 7], "id")])
    assert type(inputs) is type(backend([0]))
    assert (to_numpy(inputs).tolist(), targets) == ([[1, 2], [3, 4]], [[5], [6, 7]])


@every_form
def test_a_file_list_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "list.txt").write_bytes(saved("a.wav\nb c.wav\n"))
    assert utils.files_to_list(filename=tmp_path / "list.txt") == ["a.wav", "b c.wav"]


def test_the_first_match_along_another_axis(backend):
    tokens = backend([[1, 2, 1], [7, 2, 1], [7, 7, 1]])
    assert to_numpy(utils.find_first_nnz(tokens, 7, dim=0)).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("rate", "windows", "hops"),
    [
        (8000, [128, 256, 512], [32, 64, 128]),
        (16000, [256, 512, 1024], [64, 128, 256]),
        (22050, [512, 1024, 2048], [128, 256, 1024]),
    ],
)
def test_stft_parameters(rate, windows, hops):
    presets = utils.AugBasic(rate)
    assert presets.fs == rate
    assert presets.fft_params == {"win_len": windows, "hop_len": hops, "n_fft": windows}


def test_another_rate_lists_the_known_ones():
    with pytest.raises(ValueError, match="8000, 16000, 22050"):
        utils.AugBasic(44100)
