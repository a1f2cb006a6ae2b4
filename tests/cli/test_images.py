"""Images score as in scikit-image, however they are stored."""

import csv
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.color import rgb2ycbcr

from tests.cli.command import (
    noisy_pair,
    refusal,
    rows_of,
    run,
    save,
    save_pair,
    scikit_image,
    scores,
)
from xutils.coords import resize

BOTH = ("-m", "psnr", "-m", "ssim")
SCORE = ("score", "pred", "target", *BOTH)


def close(expected):
    return pytest.approx(expected, rel=1e-6)


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], np.iinfo(pixels.dtype).max, pixels.dtype)])


def test_each_image_has_its_own_size_channels_and_range():
    pairs = [
        noisy_pair(0),
        noisy_pair(1, (40, 20)),
        noisy_pair(2, (16, 18), np.uint16, noise=0.001),
        noisy_pair(3, (11, 11, 3)),
    ]
    for number, pair in enumerate(pairs):
        save_pair(f"{number}.png", pair)
    found, each = scores("pred", "target", *BOTH, "--csv", "each.csv"), rows_of("each.csv")
    expected = [scikit_image(*pair) for pair in pairs]
    assert list(found) == ["psnr", "ssim"]
    for name in found:
        assert [float(row[name]) for row in each] == close([own[name] for own in expected])
        assert found[name] == close(np.mean([own[name] for own in expected]))


DEEP = {
    "rgb.png": (3, imagecodecs.png_encode),
    "rgba.png": (3, lambda x: imagecodecs.png_encode(opaque(x))),
    "grey-alpha.png": (1, lambda x: imagecodecs.png_encode(opaque(x))),
    "rgb.tif": (3, lambda x: tiff(x, photometric="rgb")),
    "deflated.tif": (3, lambda x: tiff(x, photometric="rgb", compression="zlib")),
    "planar.tif": (3, lambda x: tiff(x.transpose(2, 0, 1), photometric="rgb", planarconfig=2)),
    "big-endian.tif": (1, lambda x: tiff(x, byteorder=">")),
    "grey.pgm": (1, lambda x: b"P5 32 24 65535\n" + x.astype(">u2").tobytes()),
}


def tiff(pixels, **options):
    tifffile.imwrite("written.tif", pixels, **options)
    return Path("written.tif").read_bytes()


@pytest.mark.parametrize("name", DEEP)
def test_all_16_bits_count(name):
    channels, encoded = DEEP[name]
    pair = noisy_pair(0, (24, 32, 3) if channels == 3 else (24, 32), np.uint16, noise=0.0005)
    Path(name).write_bytes(encoded(pair[0]))
    Path("target.png").write_bytes(imagecodecs.png_encode(pair[1]))
    assert scores(name, "target.png", *BOTH) == close(scikit_image(*pair))


@pytest.mark.parametrize(
    "name", ["a.PNG", "a.bmp", "a.tiff", "a.webp", "a.ppm", "opaque.png", "palette.png", "a.gif"]
)
def test_a_lossless_form_scores_as_the_plain_one(name):
    pred, target = noisy_pair(0)
    image = Image.fromarray(pred).quantize(200)
    pred = np.asarray(image.convert("RGB"))
    if name not in ("palette.png", "a.gif"):
        image = Image.fromarray(opaque(pred) if name == "opaque.png" else pred)
    image.save(name, lossless=True)
    save("target.png", target)
    assert scores(name, "target.png", *BOTH) == close(scikit_image(pred, target))


def test_a_palette_of_greys_and_black_and_white_are_grey():
    pred, target = noisy_pair(0, (24, 32))
    Image.fromarray(pred).convert("P").save("pred.png")
    save("target.png", target > 100)
    expected = scikit_image(pred, np.uint8(255 * (target > 100)))
    assert scores("pred.png", "target.png", *BOTH) == close(expected)


def png(width, height, bits, colour_type, rows, **chunks):
    header = struct.pack(">IIBB3x", width, height, bits, colour_type)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    content = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": pixels, "IEND": b""}.items():
        chunk = name.encode() + body
        content += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content


@pytest.mark.parametrize(
    "bits,channels", [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)]
)
def test_a_colour_key_makes_the_pixels_that_have_it_transparent(bits, channels, caplog):
    row = np.packbits(np.tile(np.arange(bits) == bits - 1, 8 * channels)).tobytes()  # all are 1
    image = (8, 1, bits, 2 if channels == 3 else 0)
    Path("black.png").write_bytes(png(*image, [bytes(len(row))]))
    arguments = ("keyed.png", "black.png", "-m", "psnr")
    Path("keyed.png").write_bytes(png(*image, [row], tRNS=b"\0\1" * channels))
    assert "keyed.png: it has transparent pixels" in refusal("score", *arguments)
    unused = b"\0\1" * (channels - 1) + b"\0\0"
    Path("keyed.png").write_bytes(png(*image, [row], gAMA=bytes(4), tRNS=unused))
    assert scores(*arguments)["psnr"] == pytest.approx(20 * np.log10(2**bits - 1))
    assert not caplog.records


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
@pytest.mark.parametrize("palette", ["ramp", "greys", "colours"])
def test_a_transparent_entry_of_a_palette_counts_if_a_pixel_has_it(name, palette):
    indices, colours = noisy_pair(0, (24, 32))[0] // 2, np.arange(256, dtype=np.uint8)
    colours = colours if palette == "ramp" else colours[::-1]
    colours = np.c_[colours, colours, colours // (2 if palette == "colours" else 1)]
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    save("target.png", colours[indices] if palette == "colours" else colours[indices, 0])
    image.save(name, transparency=200, optimize=False)
    assert scores(name, "target.png", "-m", "mae") == {"mae": 0}
    image.save(name, transparency=int(indices[0, 0]), optimize=False)
    assert "transparent pixels" in refusal("score", name, "target.png", "-m", "mae")


LUMA = ("pred", "target", "-m", "psnr(luma=true)", "-m", "ssim(luma=true)")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("contrast", [1, 2])
def test_under_luma_a_grey_target_is_three_equal_channels(dtype, contrast):
    white = np.iinfo(dtype).max
    grey = noisy_pair(0, (24, 32), dtype)[1] // contrast + white // 4 * (contrast - 1)
    rgb = np.dstack([grey] * 3)
    pred = rgb ^ (noisy_pair(1, dtype=dtype)[0] // 16)
    save("target/a.png", grey)
    Path("pred").mkdir()
    imagecodecs.imwrite("pred/a.png", rgb)
    assert scores(*LUMA) == {"psnr": "Infinity", "ssim": 1.0}
    imagecodecs.imwrite("pred/a.png", pred)
    expected = scikit_image(rgb2ycbcr(pred)[..., 0], rgb2ycbcr(rgb)[..., 0], 255)
    assert scores(*LUMA) == pytest.approx(expected, rel=1e-5)


def test_grey_pairs_with_colour_only_where_its_meaning_is_plain():
    pred, target = noisy_pair(0)
    save_pair("a.png", [pred, target[..., 0]])
    assert "give every -m luma" in refusal("score", *LUMA, "-m", "mae")
    save_pair("a.png", [pred[..., 0], target])
    assert "pred/a.png has grey pixels, but" in refusal("score", *LUMA)
    save_pair("a.png", [pred, rgb2ycbcr(target)[..., 0].round().astype(np.uint8)])
    assert "target/a.png: the grey target seems to be the Y channel" in refusal("score", *LUMA)


def test_a_stated_range_is_in_the_files_units():
    pair = [pixels // 16 for pixels in noisy_pair(0, (24, 32), np.uint16)]
    save_pair("twelve-bits.png", pair)
    found = scores("pred", "target", "-m", "psnr(data_range=4095)", "-m", "psnr", "-m", "mae")
    assert found == close(
        {
            "psnr(data_range=4095)": scikit_image(*pair, data_range=4095)["psnr"],
            "psnr": scikit_image(*pair)["psnr"],
            "mae": np.abs(np.subtract(*pair, dtype=float)).mean(),
        }
    )


def test_a_range_below_the_values_is_refused():
    save_pair("a.png", noisy_pair(0))
    assert "target/a.png has values up to 254" in refusal(*SCORE, "-m", "ssim(data_range=1)")


def test_floats_need_a_stated_range():
    pair = [np.float32(pixels / 255) for pixels in noisy_pair(0, (24, 32))]
    save_pair("a.tif", pair)
    assert "pred/a.tif: PSNR: data_range is required" in refusal(*SCORE)
    found = scores("pred", "target", "-m", "psnr(data_range=1)")
    assert found["psnr"] == close(scikit_image(*pair, data_range=1)["psnr"])


def test_the_range_may_be_a_pair():
    pair = noisy_pair(0, (24, 32))
    save_pair("a.tif", [np.float32(x / 127.5 - 1) for x in pair])
    found = scores(
        "pred", "target", "-m", "psnr(data_range=(-1, 1))", "-m", "ssim(data_range=[-1, 1])"
    )
    assert found == pytest.approx(scikit_image(*pair), rel=1e-5)
    assert "pass data_range=(-1, 1)" in refusal(
        "score", "pred", "target", "-m", "ssim(data_range=2)"
    )


def test_floats_far_outside_the_stated_range_are_refused():
    save_pair("a.tif", [np.float32(x) for x in noisy_pair(0, (24, 32))])
    assert "far outside data_range=1" in refusal(
        "score", "pred", "target", "-m", "psnr(data_range=1)"
    )


def test_a_score_that_is_undefined_names_its_file():
    pred, target = (np.float32(x) for x in noisy_pair(0, (24, 32)))
    save_pair("a.tif", [1e30 * pred, target])
    result = run("score", "pred", "target", "-m", "ssim(data_range=255)")
    assert result.exit_code == 1 and "pred/a.tif: its ssim is undefined" in result.stderr


def test_errors_of_different_depths_are_not_averaged():
    save_pair("a.png", noisy_pair(0, (24, 32)))
    save_pair("b.png", noisy_pair(0, (24, 32), np.uint16))
    assert "b.png has uint16 values and target/a.png uint8" in refusal(*SCORE, "-m", "mse")


def test_equal_images_have_an_infinite_psnr():
    save_pair("a.png", [noisy_pair(0)[0]] * 2)
    assert scores("pred", "target", *BOTH) == {"psnr": "Infinity", "ssim": 1.0}


def turned(pixels):
    exif = Image.Exif()
    exif[274] = 3
    save("pred/a.png", pixels, exif=exif)


def animated(pixels):
    save("pred/a.png", pixels, save_all=True, append_images=[Image.fromarray(255 - pixels)])


def written(content):
    return lambda _: Path("pred/a.png").write_bytes(content(Path("pred/a.png").read_bytes()))


FAULTS = {
    "31 x 24 pixels, but target/a.png has 32 x 24": lambda x: save("pred/a.png", x[:, 1:]),
    "grey pixels, but target/a.png has colour": lambda x: save("pred/a.png", x[..., 0]),
    "uint16 values, but": lambda x: imagecodecs.imwrite("pred/a.png", x.astype(np.uint16)),
    "orientation 3, but": turned,
    "several frames": animated,
    "transparent pixels": lambda x: save("pred/a.png", np.dstack([x, x[..., 0]])),
    "CMYK": lambda x: Image.fromarray(x).convert("CMYK").save("pred/a.png", "JPEG"),
    "truncated": written(lambda content: content[:1000]),
    "damaged, or its format is none of PNG": written(lambda content: b""),
    "rescale its values up to 65535": written(lambda _: b"P6 32 24 65535\n" + bytes(4608)),
    "NaN or infinite": lambda x: save("pred/a.png", np.full((24, 32), np.nan, "f"), format="TIFF"),
    "at least 11 x 11": lambda x: save_pair("a.png", [x[:8], x[8:16]]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_image_is_named(cause):
    for name in ("0.png", "a.png", "z.png"):
        save_pair(name, noisy_pair(0))
    FAULTS[cause](noisy_pair(0)[0])
    line = refusal(*SCORE)
    assert "pred/a.png" in line and cause in line


def test_each_protocol_of_set5_is_one_line(data):
    for path in (data / "set5/x4").glob("*_hr.png"):
        with Image.open(path) as high, Image.open(str(path).replace("_hr", "_lr")) as low:
            enlarged = resize(np.asarray(low), scale=4, channel_axis=-1, edge="replicate")
            save_pair(path.name, [enlarged, np.asarray(high)])
    set5 = ("pred", "target", *BOTH, "--benchmark", "set5", "--scale", 4)
    assert scores(*set5) == close({"psnr": 28.430235, "ssim": 0.811136})  # by BasicSR 1.4.2
    scores(*set5, "--protocol", "matlab", "--csv", "each.csv")
    with (data / "set5/bicubic.csv").open() as file:
        matlab = [row for row in csv.DictReader(file) if row["scale"] == "4"]
    for own, true in zip(rows_of("each.csv"), matlab, strict=True):
        assert float(own["psnr"]) == pytest.approx(float(true["psnr"]), abs=0.001)
        assert float(own["ssim"]) == pytest.approx(float(true["ssim"]), abs=0.00002)
