"""A TIFF scores as the samples that were written to it, in the range of its depth."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data as photos

from tests.cli.command import noisy_pair, refusal, save, scikit_image, scores

FILES = ("pred.tif", "target.tif")
BOTH = ("-m", "psnr", "-m", "ssim")
AGAINST_PNG = ("pred.tif", "target.png", *BOTH)
GREY = (24, 32)


def close(expected):
    return pytest.approx(expected, rel=1e-5)


def write_pair(pair, **options):
    for name, pixels in zip(FILES, pair, strict=True):
        tifffile.imwrite(name, pixels, **options)


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)


def write_packed(path, pixels, bits, **options):
    """Grey samples of any depth, with the highest bit first."""
    each_bit = (pixels[..., None] >> np.arange(bits)[::-1]) & 1
    rows = np.packbits(each_bit.reshape(len(pixels), -1).astype(bool), axis=1)
    tifffile.imwrite(path, rows, metadata=None, **options)
    retag(path, ImageWidth=pixels.shape[1], BitsPerSample=bits)


def pair_of_depth(bits):
    return [x >> (32 - bits) for x in noisy_pair(0, GREY, np.uint32, noise=0.1)]


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("photometric,bands", [("rgb", 4), ("minisblack", 2), ("minisblack", 13)])
def test_every_band_that_is_no_alpha_counts(photometric, bands, planar):
    pred, target = noisy_pair(0, (*GREY, bands))
    pred[..., -1] //= 2
    write_pair(
        [np.moveaxis(x, -1, 0) if planar else x for x in (pred, target)],
        photometric=photometric,
        planarconfig=1 + planar,
        extrasamples=["unspecified"] * (bands - (3 if photometric == "rgb" else 1)),
    )
    assert scores(*FILES, *BOTH) == close(scikit_image(pred, target))


@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
@pytest.mark.parametrize("dtype,white", [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_alpha_is_the_band_that_the_tag_names(dtype, white, kind):
    pair = [(x / 255 * white).astype(dtype) for x in noisy_pair(0, (*GREY, 4))]
    stored = [np.insert(x, 3, white, axis=-1) for x in pair]
    options = {"photometric": "rgb", "extrasamples": [kind, "unspecified"]}
    write_pair(stored, **options)
    metric = ("-m", f"psnr(data_range={white})")
    assert scores(*FILES, *metric)["psnr"] == close(scikit_image(*pair, white)["psnr"])
    stored[0][0, 0, 3] = white / 2
    write_pair(stored, **options)
    assert "pred.tif: it has transparent pixels" in refusal("score", *FILES, *metric)


def pages(*each):
    with tifffile.TiffWriter("pred.tif") as tiff:
        for pixels, options in each:
            tiff.write(pixels, metadata=None, **options)


def stack(**options):
    return lambda x: tifffile.imwrite("pred.tif", np.stack([x] * 5), **options)


STACKS = {
    "pages": stack(metadata=None),
    "ImageJ": stack(imagej=True),
    "ImageJ in one directory": stack(imagej=True, truncate=True),
    "tifffile's in one directory": stack(truncate=True),
    "OME": stack(ome=True),
    "volume": stack(volumetric=True, tile=(16, 16, 16)),
    "two sizes": lambda x: pages((x, {}), (x[::2, ::2], {})),
    "two depths": lambda x: pages((x, {}), (np.uint16(x), {})),
    "after many thumbnails": lambda x: pages((x, {}), *[(x, {"subfiletype": 1})] * 120, (x, {})),
}


@pytest.mark.parametrize("kind", STACKS)
def test_a_stack_is_refused(kind):
    pred, target = noisy_pair(0, GREY)
    STACKS[kind](pred)
    save("target.png", target)
    assert "pred.tif: it has several frames" in refusal("score", *AGAINST_PNG)


REDUCED, TILED = {"subfiletype": 1}, {"tile": (16, 16)}
SINGLE = {
    "thumbnail": lambda x: pages((x, {}), (x[::5, ::5], REDUCED)),
    "thumbnail first": lambda x: pages((x[::5, ::5], REDUCED), (x, {})),
    "below its thumbnail": lambda x: pages((x[::5, ::5], {"subifds": 1, **REDUCED}), (x, {})),
    "pyramid below": lambda x: pages((x, {"subifds": 1}), (x[::2, ::2], REDUCED)),
    "unmarked pyramid": lambda x: pages((x, TILED), (x[::2, ::2], TILED)),
    "full mask": lambda x: pages((x, {}), (x >= 0, {"subfiletype": 4, "photometric": "mask"})),
    "split from a stack": lambda x: pages((x, {"description": "ImageJ=1.54\nimages=9\nslices=9"})),
    "ImageJ": lambda x: tifffile.imwrite("pred.tif", x, imagej=True),
    "OME": lambda x: tifffile.imwrite("pred.tif", x, ome=True),
    "axes of length 1": lambda x: tifffile.imwrite("pred.tif", x[None, ..., None]),
    "BigTIFF": lambda x: tifffile.imwrite("pred.tif", x, bigtiff=True),
    "big-endian BigTIFF": lambda x: tifffile.imwrite("pred.tif", x, bigtiff=True, byteorder=">"),
    "LZW": lambda x: save("pred.tif", x, compression="tiff_lzw"),
    "PackBits": lambda x: save("pred.tif", x, compression="packbits"),
    "Zstandard": lambda x: pages((x, {"compression": "zstd", "predictor": True, **TILED})),
}


@pytest.mark.parametrize("kind", SINGLE)
def test_one_image_is_read_however_it_is_stored(kind, caplog):
    pred, target = noisy_pair(0, GREY)
    SINGLE[kind](pred)
    save("target.png", target)
    assert scores(*AGAINST_PNG) == close(scikit_image(pred, target))
    assert not caplog.records


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("bits", [1, 2, 4, 6, 8, 10, 12, 14, 16])
def test_the_range_is_that_of_the_bits(bits, photometric):
    (pred, target), white = pair_of_depth(bits), 2**bits - 1
    stored = white - pred if photometric == "miniswhite" else pred
    write_packed("pred.tif", stored, bits, photometric=photometric, byteorder=">")
    write_packed("target.tif", target, bits, byteorder=">")
    assert scores(*FILES, *BOTH) == close(scikit_image(pred, target, white))


def test_12_bits_are_another_depth_than_16():
    pred, target = pair_of_depth(12)
    write_packed("pred.tif", pred, 12)
    save("target.png", np.uint16(target))
    assert "uint12 values, but target.png has uint16" in refusal("score", *AGAINST_PNG)


@pytest.mark.parametrize("compression", ["raw", "group3", "group4", "tiff_ccitt"])
def test_a_scan_in_black_and_white_pairs_with_a_png(compression):
    pred, target = (x > 100 for x in noisy_pair(0, (24, 37)))
    save("pred.tif", pred, compression=compression)
    save("target.png", target)
    assert scores(*AGAINST_PNG) == close(scikit_image(255 * pred, 255 * target, 255))


@pytest.mark.parametrize(
    "dtype,pred,target",
    [("i1", -1, 0), ("i2", -32768, 32767), ("u4", 2**31, 2**31 - 1), ("i4", 2**30, 2**30 + 1)],
)
def test_signed_and_32_bit_samples_are_exact_and_have_no_default_range(dtype, pred, target):
    write_pair([np.full(GREY, value, dtype) for value in (pred, target)])
    assert scores(*FILES, "-m", "mae") == {"mae": abs(pred - target)}
    assert "data_range is required" in refusal("score", *FILES, "-m", "psnr")
    found = scores(*FILES, "-m", f"psnr(data_range=(0, {2**32}))")
    assert found["psnr"] == close(20 * np.log10(2**32 / abs(pred - target)))


@pytest.mark.parametrize("shape", [GREY, (*GREY, 3)])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("predictor", [False, True])
def test_floats_of_any_width_and_byte_order(dtype, shape, predictor):
    pred, target = (x / 255 for x in noisy_pair(0, shape))
    pred = pred.astype(dtype)
    kind = {"photometric": "minisblack" if shape == GREY else "rgb"}
    options = {"byteorder": ">", "compression": "zlib", "predictor": predictor}
    tifffile.imwrite("pred.tif", pred, **kind, **options)
    tifffile.imwrite("target.tif", target, **kind)
    found = scores(*FILES, "-m", "psnr(data_range=1)", "-m", "ssim(data_range=1)")
    assert found == close(scikit_image(np.float64(pred), target, 1))


@pytest.mark.parametrize("dtype,low,high", [("f4", 60, 190), ("f4", -1, 1), ("i2", 0, 255)])
def test_a_target_far_outside_the_range_is_refused_whatever_its_middle_row(dtype, low, high):
    target = np.linspace([low] * 32, [high] * 32, 24).astype(dtype)
    write_pair([target + 1, target])
    line = refusal("score", *FILES, "-m", "psnr(data_range=1)")
    assert f"target.tif has values from {low} to {high}, far outside data_range=1" in line
    found = scores(*FILES, "-m", f"psnr(data_range={high - low})")
    assert found["psnr"] == close(20 * np.log10(high - low))


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("factor", [1, 256, 257, None])
def test_a_palette_stands_for_its_colours(factor, grey):
    rng, indices = np.random.default_rng(0), noisy_pair(0, GREY)
    dtype = np.uint8 if factor else np.uint16
    colours = rng.integers(np.iinfo(dtype).max, size=(256, 1 if grey else 3), dtype=dtype)
    colormap = np.broadcast_to(colours, (256, 3)).T.astype(np.uint16) * (factor or 1)
    tifffile.imwrite("pred.tif", indices[0], photometric="palette", colormap=colormap)
    pred, target = (colours[own].squeeze() for own in indices)
    imagecodecs.imwrite("target.png", target)
    assert scores(*AGAINST_PNG) == close(scikit_image(pred, target))


@pytest.mark.parametrize("writer", ["tifffile's YCbCr", "Pillow's YCbCr", "Pillow's RGB"])
def test_jpeg_is_decoded_to_rgb_as_by_libtiff(writer):
    target = photos.astronaut()[100:164, 200:264]
    if writer.startswith("Pillow"):
        Image.fromarray(target).convert(writer.split()[1]).save("pred.tif", compression="jpeg")
    else:
        tifffile.imwrite("pred.tif", target, compression="jpeg")
    save("target.png", target)
    with Image.open("pred.tif") as image:
        expected = scikit_image(np.asarray(image.convert("RGB")), target)
    assert expected["psnr"] > 28 and scores(*AGAINST_PNG) == close(expected)


def test_partners_have_one_orientation():
    pair = noisy_pair(0)
    write_pair(pair, extratags=[(274, "H", 1, 3)])
    assert scores(*FILES, *BOTH) == close(scikit_image(*pair))
    save("target.png", pair[1])
    assert "pred.tif has the EXIF orientation 3, but" in refusal("score", *AGAINST_PNG)


def cut(pixels, share, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    Path("pred.tif").write_bytes(file.getvalue()[: int(share * len(file.getvalue()))])


def without_a_strip(pixels):
    tifffile.imwrite("pred.tif", pixels, rowsperstrip=8, compression="zlib", metadata=None)
    retag("pred.tif", ImageLength=32)


FAULTS = [
    ("CMYK", lambda x: Image.fromarray(x).convert("CMYK").save("pred.tif")),
    ("CIELAB", lambda x: pages((np.dstack([x] * 3), {"photometric": "cielab"}))),
    ("YCBCR", lambda x: Image.fromarray(x).convert("YCbCr").save("pred.tif")),
    ("complex", lambda x: pages((np.complex64(x), {}))),
    ("white as zero", lambda x: pages((np.float32(x), {"photometric": "miniswhite"}))),
    ("transparent", lambda x: pages((x, {}), (x > 9, {"subfiletype": 4, "photometric": "mask"}))),
    ("damaged", lambda x: cut(x, 0.005)),
    ("damaged", lambda x: cut(x, 0.9)),
    ("damaged", lambda x: cut(x, 0.9, compression="lzw")),
    ("damaged", lambda x: cut(x, 0.9, compression="jpeg")),
    ("damaged", lambda x: cut(np.stack([x, x]), 0.7, metadata=None)),
    ("damaged", without_a_strip),
]


@pytest.mark.parametrize("cause,write", FAULTS)
def test_a_tiff_that_cannot_be_scored_is_named(cause, write, caplog):
    pred, target = noisy_pair(0, GREY)
    write(pred)
    save("target.png", target)
    line = refusal("score", *AGAINST_PNG)
    assert "cannot read pred.tif" in line and cause in line and not caplog.records


def test_pixels_without_data_are_not_scored():
    pixels, nodata = np.ones((4, 4), "f"), [(42113, "s", 0, "-9999", True)]
    tifffile.imwrite("a.tif", pixels, extratags=nodata)
    assert scores("a.tif", "a.tif", "-m", "mae") == {"mae": 0}
    pixels[0, 0] = -9999
    tifffile.imwrite("a.tif", pixels, extratags=nodata)
    assert "pixels with no data" in refusal("score", "a.tif", "a.tif", "-m", "mae")
