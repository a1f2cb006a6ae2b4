from collections import namedtuple

import numpy as np
import pytest

from tests.libraries import to_numpy
from xutils.data import collate, length_mask, pad_batch, pad_images, pad_sequences

Pair = namedtuple("Pair", ["audio", "label"])


def test_collate_keeps_the_structure_and_the_library(lib):
    samples = [
        {"pair": Pair(lib(np.full(3, i, np.float32)), i), "path": f"{i}.wav", "tags": [0] * i}
        for i in (1, 2)
    ]
    batch = collate(samples, ragged=["tags"])
    assert type(batch["pair"].audio) is type(batch["pair"].label) is type(lib([0]))
    assert to_numpy(batch["pair"].audio).tolist() == [[1, 1, 1], [2, 2, 2]]
    assert to_numpy(batch["pair"].label).tolist() == [1, 2]
    assert (batch["path"], batch["tags"]) == (["1.wav", "2.wav"], [[0], [0, 0]])


@pytest.mark.torch
def test_collate_agrees_with_torchs_own():
    import torch

    samples = [(torch.rand(2, 3), {"label": i, "weight": i / 3, "on": i > 1}) for i in range(4)]
    loader = torch.utils.data.DataLoader(samples, 4, collate_fn=collate)
    torch.testing.assert_close(next(iter(loader)), torch.utils.data.default_collate(samples))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "no samples"),
        ([(np.ones(2),), (np.ones(3),)], {}, r"sample\[0\] has shape \(2,\) .* \(3,\).*ragged="),
        ([{"a": 1}, {"a": 1, "b": 2}], {}, r"keys \['a'\] .* \['a', 'b'\]"),
        ([{"a": [1]}, {"a": [1, 2]}], {}, r"sample\['a'\] has 1 items"),
        ([{"a": 1}, {"a": None}], {}, "no number"),
        ([{"a": 1}], {"ragged": ["b"]}, r"ragged names \['b'\]"),
    ],
)
def test_samples_that_do_not_fit_together_are_named(samples, options, message):
    with pytest.raises(ValueError, match=message):
        collate(samples, **options)


def test_sequences_are_padded_with_their_lengths(lib):
    clips = [lib(np.ones((2, size), np.float32)) for size in (3, 0, 1)]
    batch, lengths = pad_sequences(clips, 4, value=-1)
    mask = to_numpy(length_mask(lengths, 4))
    assert to_numpy(lengths).tolist() == mask.sum(axis=1).tolist() == [3, 0, 1]
    expected = np.where(mask, 1, -1)[:, None].repeat(2, axis=1).astype(np.float32)
    np.testing.assert_array_equal(to_numpy(batch), expected, strict=True)


@pytest.mark.parametrize(
    ("longest", "length", "expected"), [(1, None, 4), (4, None, 4), (5, None, 8), (3, 9, 12)]
)
def test_the_padded_length_is_rounded_up(lib, longest, length, expected):
    sequences = [lib(np.ones((size, 2), np.float32)) for size in (longest, 1)]
    batch, lengths = pad_sequences(sequences, length, multiple_of=4, axis=0, value=-1)
    assert to_numpy(lengths).tolist() == [longest, 1]
    assert to_numpy(batch)[0].tolist() == [[1, 1]] * longest + [[-1, -1]] * (expected - longest)


@pytest.mark.parametrize(("multiple_of", "expected"), [(1, 7), (4, 2)])
def test_rounding_up_bounds_the_compilations(framework, multiple_of, expected):
    compiled = []

    def total(batch, lengths):
        return (batch * length_mask(lengths, batch.shape[-1])).sum()

    if framework.backend == "jax":
        import jax

        step = jax.jit(lambda *given: compiled.append(1) or total(*given))
    else:
        import torch

        torch.compiler.reset()
        step = torch.compile(
            total, backend=lambda graph, _: compiled.append(1) or graph, dynamic=False
        )
    for size in range(2, 9):
        padded = pad_sequences([[1] * size, [1]], multiple_of=multiple_of, value=9)
        assert step(*map(framework, padded)) == size + 1
    assert len(compiled) == expected


@pytest.mark.torch
def test_padding_agrees_with_torchs_own():
    import torch

    sequences = [torch.rand(size, 2) for size in (2, 5, 1)]
    expected = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
    torch.testing.assert_close(pad_sequences(sequences, axis=0)[0], expected)


def test_an_empty_list_leaves_tokens_integers():
    batch, _ = pad_sequences([[], [5, 6]], value=-100)
    np.testing.assert_array_equal(batch, np.array([[-100, -100], [5, 6]]), strict=True)


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        ([], {}, "no sequences"),
        ([[1, 2, 3]], {"length": 2}, "3 does not fit length=2"),
        ([[1, 2, 3]], {"length": 2, "multiple_of": 4}, "3 does not fit length=2"),
        ([[1]], {"multiple_of": 0}, "multiple_of must be a whole number of at least 1"),
        ([[1]], {"multiple_of": 2.5}, "multiple_of must be a whole number"),
        ([np.ones((2, 4)), np.ones((3, 4))], {}, "axis="),
        ([[1], [1, 2]], {"value": np.nan}, "cannot hold value=nan"),
        ([np.uint8([1])], {"value": -100}, "uint8 cannot hold value=-100"),
    ],
)
def test_padding_never_loses_data_silently(sequences, options, message):
    with pytest.raises(ValueError, match=message):
        pad_sequences(sequences, **options)


def test_a_short_batch_is_padded_with_its_mask(lib):
    batch = {"x": lib(np.ones((2, 2), np.float32)), "own_mask": lib([True, True]), "scale": 4}
    padded, mask = pad_batch(batch, 3)
    assert to_numpy(padded["x"]).tolist() == [[1, 1], [1, 1], [0, 0]]
    assert to_numpy(mask).tolist() == to_numpy(padded["own_mask"]).tolist() == [True, True, False]
    assert padded["scale"] == 4
    assert to_numpy(pad_batch(batch, 2)[1]).all()


def test_a_batch_that_cannot_be_padded_is_refused():
    with pytest.raises(ValueError, match=r"lengths \[2, 3\]"):
        pad_batch((np.ones(2), np.ones(3)), 4)
    with pytest.raises(ValueError, match="5 does not fit size=4"):
        pad_batch(np.ones(5), 4)


@pytest.mark.parametrize(
    ("shapes", "options", "padded", "sizes"),
    [
        ([(3, 2, 5), (3, 4, 1)], {}, (3, 4, 5), [[2, 5], [4, 1]]),
        ([(2, 5), (4, 1)], {"size": 6}, (6, 6), [[2, 5], [4, 1]]),
        ([(7, 2, 5)], {"size": (3, 8), "channel_axis": -3}, (7, 3, 8), [[2, 5]]),
        ([(2, 5, 3)], {"multiple_of": 4, "channel_axis": -1}, (4, 8, 3), [[2, 5]]),
        ([(1, 2, 3, 4), (1, 3, 1, 2)], {"spatial_dims": 3}, (1, 3, 3, 4), [[2, 3, 4], [3, 1, 2]]),
    ],
)
def test_pad_images(lib, shapes, options, padded, sizes):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes]
    batch, found = map(to_numpy, pad_images([*map(lib, images)], value=9, **options))
    assert (batch.dtype, found.dtype.kind, found.tolist()) == (np.uint8, "i", sizes)
    for row, image in zip(batch, images, strict=True):
        widths = [(0, extra) for extra in np.subtract(padded, image.shape)]
        assert row.tolist() == np.pad(image, widths, constant_values=9).tolist()


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([], {}, "no images"),
        ([(8, 6, 3), (8, 9, 3)], {}, "channel_axis=-1"),
        ([(3, 8, 8), (1, 8, 8)], {}, "same channels"),
        ([(3, 8, 8), (8, 8)], {}, "same channels"),
        ([(8, 8)], {"channel_axis": -1}, "too few axes"),
        ([(3, 8, 8)], {"channel_axis": 1}, "channel_axis must be"),
        ([(3, 8, 4), (3, 2, 9)], {"size": 8}, r"up to \(8, 9\) do not fit size=8"),
        ([(3, 8, 8)], {"size": (3, 8, 8)}, "one number or 2"),
        ([(3, 8, 8)], {"size": 8.5}, "whole number"),
        ([(3, 8, 8)], {"multiple_of": 0}, "multiple_of"),
        ([(3, 8, 8)], {"value": -1}, "cannot hold"),
    ],
)
def test_pad_images_names_what_is_wrong(shapes, options, message):
    with pytest.raises(ValueError, match=f"^pad_images: .*{message}"):
        pad_images([np.zeros(shape, np.uint8) for shape in shapes], **options)


def test_pad_images_does_not_mix_bytes_with_floats():
    with pytest.raises(ValueError, match="one dtype and range"):
        pad_images([np.zeros((2, 2), np.uint8), np.zeros((2, 2))])
