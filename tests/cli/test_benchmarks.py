"""`--benchmark` and `--luma` give each image metric the options that it has, and say so."""

from pathlib import Path

import numpy as np
import pytest
from skimage.color import rgb2ycbcr

from tests.cli.command import noisy_pair, printed, refusal, run, save_pair, scikit_image, scores
from tests.metrics.image.networks import weights_file
from xutils import metrics as M

VGG = weights_file("vgg")
BOTH = ("pred", "target", "-m", "psnr", "-m", "ssim")
SET5 = ("--benchmark", "set5", "--scale", "4")
PAIR = noisy_pair(0, (40, 44, 3))


def luma(image):
    return rgb2ycbcr(image)[..., 0]


def notes(*arguments):
    return printed("score", *arguments).partition("\n1 file\n")[2].splitlines()


@pytest.mark.parametrize(
    ("flags", "prepare", "expected_notes"),
    [
        (
            SET5,
            lambda image: luma(image)[4:-4, 4:-4],
            ["set5 x4, protocol basicsr", "psnr, ssim: unrounded luma, border of 4 cropped"],
        ),
        (
            ("--benchmark", "B100", "--scale", "2.5", "--protocol", "matlab"),
            lambda image: luma(image).round()[3:-3, 3:-3],
            ["B100 x2.5, protocol matlab", "psnr, ssim: rounded luma, border of 3 cropped"],
        ),
        (
            ("--benchmark", "div2k", "--scale", "2"),
            lambda image: image[8:-8, 8:-8],
            ["div2k x2", "psnr, ssim: all channels, border of 8 cropped"],
        ),
        (("--luma",), luma, ["psnr, ssim: unrounded luma, no crop"]),
    ],
)
def test_the_flags_choose_the_pixels_and_the_output_names_them(flags, prepare, expected_notes):
    save_pair("a.png", PAIR)
    assert scores(*BOTH, *flags) == pytest.approx(scikit_image(*map(prepare, PAIR), 255), rel=1e-5)
    assert notes(*BOTH, *flags) == expected_notes


def test_a_metric_gets_only_the_options_that_it_has():
    save_pair("a.png", PAIR)
    arguments = (*BOTH, "-m", "mae", *SET5)
    assert scores(*arguments)["mae"] == pytest.approx(abs(np.subtract(*PAIR, dtype=float)).mean())
    assert notes(*arguments)[-1] == "mae: all channels, no crop"
    assert "protocol basicsr" in run("score", *arguments, "--table", "latex").stderr
    assert notes("pred", "target", "-m", "psnr(crop=2)", "--luma") == [
        "psnr: unrounded luma, border of 2 cropped"
    ]
    assert notes(*BOTH) == []


@pytest.mark.parametrize("is_grey", [False, True])
def test_beside_scores_of_luma_the_networks_get_the_cropped_colours(is_grey):
    pred, target = PAIR[0], np.dstack([PAIR[1][..., 0]] * 3) if is_grey else PAIR[1]
    save_pair("a.png", [pred, target[..., 0] if is_grey else target])
    pred, target = pred[4:-4, 4:-4], target[4:-4, 4:-4]
    expected = scikit_image(luma(pred), luma(target), 255)
    expected["lpips"] = float(M.lpips(pred, target, "vgg", weights=VGG, channel_axis=-1))
    expected["dists"] = float(M.dists(pred, target, weights=VGG, channel_axis=-1))
    arguments = (
        *BOTH,
        "-m",
        f"lpips(vgg, weights={VGG!r})",
        "-m",
        f"dists(weights={VGG!r})",
        *SET5,
    )
    assert scores(*arguments) == pytest.approx(expected, rel=1e-5)
    assert notes(*arguments)[-1] == "lpips, dists: all channels, border of 4 cropped"


def test_a_network_keeps_the_crop_that_it_states():
    save_pair("a.png", PAIR)
    arguments = (*BOTH, "-m", f"lpips(vgg, crop=0, weights={VGG!r})", *SET5)
    whole = float(M.lpips(*PAIR, "vgg", weights=VGG, channel_axis=-1))
    assert scores(*arguments) == pytest.approx(scores(*BOTH, *SET5) | {"lpips": whole}, rel=1e-5)
    assert notes(*arguments)[-1] == "lpips: all channels, no crop"


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("lpips", "lpips needs net, as in lpips(net=vgg) or lpips(net=alex)"),
        ("lpips(vgg, weights=w/dir)", 'in quotes, as in "w/dir"'),
    ],
)
def test_an_error_shows_how_to_write_a_network(metric, message):
    save_pair("a.png", PAIR)
    assert message in refusal("score", "pred", "target", "-m", metric)


def test_an_option_may_be_repeated_only_with_the_same_value():
    save_pair("a.png", PAIR)
    again = ("pred", "target", "-m", "psnr(luma=true, crop=4)", "-m", "ssim", "--luma", *SET5)
    assert scores(*again, *SET5) == scores(*BOTH, *SET5)
    for flags in (("--scale", 2), ("--benchmark", "div2k"), ("--protocol=matlab", "--protocol=x")):
        result = run("score", *again, *flags)
        assert result.exit_code == 2 and "given twice, with different values" in result.stderr


@pytest.mark.parametrize(
    ("metric", "flags", "message"),
    [
        ("psnr(crop=0)", SET5, "has crop=0, but --benchmark sets crop=4"),
        ("ssim(luma=rounded)", SET5, "has luma='rounded', but --benchmark sets luma=True"),
        ("psnr(luma=false)", ("--luma",), "has luma=False, but --luma sets luma=True"),
        ("psnr", (*SET5, "--protocol", "matlab", "--luma"), "scores rounded luma here"),
        ("psnr", ("--benchmark", "div2k", "--scale", "2", "--luma"), "scores all channels here"),
        ("psnr", ("--benchmark", "set5"), "as in --scale 4"),
        ("psnr", ("--scale", "4"), "no --benchmark, so leave out --scale"),
        ("psnr", ("--luma", "--protocol", "matlab"), "no --benchmark, so leave out --protocol"),
        ("psnr", ("--benchmark", "set6", "--scale", "4"), "choose from set5"),
        ("psnr", ("--benchmark", "set5", "--scale", "inf"), "scale must be a positive number"),
        ("psnr", (*SET5, "--protocol", "mine"), "one of 'basicsr', 'matlab'"),
        ("mae", SET5, "no metric takes luma or crop, so leave out --benchmark"),
        ("snr", SET5, "the metrics score audio, so leave out --benchmark"),
    ],
)
def test_flags_that_conflict_or_have_no_effect_are_refused(metric, flags, message):
    save_pair("a.png", PAIR)
    assert message in refusal("score", "pred", "target", "-m", metric, *flags)


def test_tables_take_no_image_flags():
    Path("a.txt").write_text("1\n2\n")
    assert "leave out --luma" in refusal("score", "a.txt", "a.txt", "-m", "mae", "--luma")


def test_a_table_of_folders_shows_which_way_each_metric_points():
    save_pair("a.png", PAIR)
    header = run("score", *BOTH, "-m", "mae", "--table", "markdown").stdout.splitlines()[0]
    assert [cell.strip() for cell in header.split("|")[-5:-2]] == ["psnr ↑", "ssim ↑", "mae ↓"]
