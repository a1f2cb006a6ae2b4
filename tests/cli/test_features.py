"""Files of features, and of their statistics."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import printed, refusal, run, scores
from tests.metrics.helpers import assert_same, flat
from tests.metrics.image.test_frechet_reference import Trap, statistics
from tests.metrics.image.test_generative import features
from tests.metrics.vision_table import cmmd, frechet, neighbor_scores, squared_mmd
from xutils.cli import _feature_files

# Half precision holds these values, so every way to save them gives the same result.
PRED, TARGET = (np.float64(np.float16(rows)) for rows in features(50, 40, 6).values())
FRECHET = ("-m", "frechet_distance")
EXPECTED = {"frechet_distance": pytest.approx(frechet(PRED, TARGET))}


@pytest.fixture(autouse=True)
def beside_two_files(in_an_empty_folder, monkeypatch):
    monkeypatch.setattr(_feature_files, "_VALUES_PER_BLOCK", 6 * 16)
    np.save("pred.npy", PRED)
    np.save("target.npy", TARGET)
    yield
    assert not Path("unpickled").exists()


def test_every_metric_of_two_files():
    specs = ("frechet_distance", "kernel_distance", "kernel_distance(kernel=cmmd)", "prdc(k=2)")
    found = scores("pred.npy", "target.npy", *[x for spec in specs for x in ("-m", spec)])
    distances = [reference(PRED, TARGET) for reference in (frechet, squared_mmd, cmmd)]
    expected = dict(zip(specs, distances, strict=False)) | flat(
        neighbor_scores(PRED, TARGET), "prdc"
    )
    assert_same({key: np.asarray(x) for key, x in found.items()}, expected)


SAVED = {
    "half.npy": lambda path: np.save(path, np.float16(PRED)),
    "big-endian.npy": lambda path: np.save(path, PRED.astype(">f4")),
    "by column.npy": lambda path: np.save(path, np.asfortranarray(PRED)),
    "pooled.npy": lambda path: np.save(path, PRED[..., None, None]),
    "stacked.npy": lambda path: np.save(path, PRED[:, None]),
    "plain.npz": lambda path: np.savez(path, PRED),
    "compressed.npz": lambda path: np.savez_compressed(path, feats=np.asfortranarray(PRED)),
    "labelled.npz": lambda path: np.savez(path, labels=np.arange(50), x=PRED, names=[Trap()] * 50),
}


@pytest.mark.parametrize("name", SAVED)
def test_features_as_people_save_them(name):
    SAVED[name](name)
    assert scores(name, "target.npy", *FRECHET) == EXPECTED


def test_one_of_several_arrays_must_be_named():
    np.savez("both.npz", fake=PRED, real=TARGET)
    named = ("--pred-column", "fake", "--target-column", "real")
    assert scores("both.npz", "both.npz", *named, *FRECHET) == EXPECTED
    command = ("score", "both.npz", "target.npy", *FRECHET)
    assert "'real': (40, 6)}: name the array" in refusal(*command)
    assert "no array 'x' for --pred-column" in refusal(*command, "--pred-column", "x")
    assert "leave out --target-column" in refusal(*command, *named)


def test_statistics_are_written_and_stand_for_either_side():
    np.savez("both.npz", fake=PRED, real=TARGET)
    assert "of 50 samples, with 6 features" in printed("statistics", "pred.npy", "pred.npz")
    printed("statistics", "both.npz", "target.npz", "--column", "real")
    with np.load("target.npz") as saved:
        assert_same(dict(saved), statistics(TARGET), rtol=1e-12)
    for files in ("pred.npy target.npz", "pred.npz target.npy", "pred.npz target.npz"):
        assert scores(*files.split(), *FRECHET) == EXPECTED
        assert "| pred " in run("score", *files.split(), *FRECHET, "--table", "markdown").stdout
    last = printed("score", "pred.npy", "target.npz", *FRECHET).splitlines()[-1]
    assert last == "50 samples of pred.npy against the statistics of target.npz, with 6 features"


def test_statistics_never_replace_a_file():
    np.savez("features.npz", PRED)
    before = Path("features.npz").read_bytes()
    assert "exists" in refusal("statistics", "features.npz", "features.npz")
    assert "must end in .npz" in refusal("statistics", "pred.npy", "out.npy")
    assert Path("features.npz").read_bytes() == before


def test_statistics_are_never_taken_for_features():
    np.savez("real.npz", **statistics(TARGET))
    np.savez("renamed.npz", m=TARGET.mean(0), s=np.cov(TARGET.T))
    np.savez("with features.npz", **statistics(PRED), x=TARGET)
    assert "holds statistics" in refusal("score", "pred.npy", "real.npz", "-m", "kernel_distance")
    assert "holds statistics" in refusal("statistics", "real.npz", "again.npz")
    assert "'mu' and 'sigma'" in refusal("score", "pred.npy", "renamed.npz", *FRECHET)
    assert scores("pred.npy", "with features.npz", "--target-column", "x", *FRECHET) == EXPECTED


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (PRED.T, "has 50 features, but target.npy has 6"),
        (PRED[0], "has shape (6,)"),
        (np.zeros((9, 6, 6, 3), np.uint8), "what your network makes of the images"),
        (PRED[:1], "needs 2 samples or more, but bad.npy has 1"),
        (PRED[:0], "has 0"),
        (np.where(np.arange(50)[:, None] == 20, np.inf, PRED), "bad.npy, row 21: a feature is NaN"),
        (np.zeros((9, 6), "V2"), "bfloat16"),
        (np.array({"features": Trap()}), "holds object"),
    ],
    ids=range(8),
)
def test_what_are_no_features(array, message):
    np.save("bad.npy", array)
    assert message in refusal("score", "bad.npy", "target.npy", *FRECHET)


def test_damaged_files_and_other_formats():
    np.savez("whole.npz", PRED)
    array, archive = Path("pred.npy").read_bytes(), Path("whole.npz").read_bytes()
    cases = {
        "cut.npy": (array[:-8], "cut short"),
        "appended.npy": (array * 2, "call np.save once"),
        "empty.npy": (b"", "not a .npy file"),
        "pickle.npy": (pickle.dumps(Trap()), "not a .npy file"),
        "cut.npz": (archive[:-40], "not a complete .npz"),
        "flipped.npz": (archive[:900] + bytes([archive[900] ^ 1]) + archive[901:], "CRC"),
    }
    for name, (content, message) in cases.items():
        Path(name).write_bytes(content)
        line = refusal("score", name, "target.npy", *FRECHET)
        assert name in line
        assert message in line
    assert "your network's features" in refusal("score", ".", ".", *FRECHET)


def test_what_does_not_apply_to_features_is_refused():
    command = ("score", "pred.npy", "target.npy")
    np.savez("pred.npz", PRED)
    for flags in (["--interval"], ["--csv", "a"], ["--compare", "target.npy"], ["--group", "a"]):
        assert flags[0] in refusal("score", "pred.npz", "pred.npy", "-m", "kernel_distance", *flags)
    assert "needs 41 samples or more" in refusal(*command, "-m", "prdc(k=40)")
    assert "num_features is 6" in refusal(*command, "-m", "frechet_distance(5)")


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        ("target.npy -m prdc(5)", "as in prdc(k=5); its options are num_features, k, capacity"),
        ("target.npy -m FID", "did you mean 'frechet_distance'?"),
        ("target.npy -m kid", "did you mean 'kernel_distance'?"),
        ("target.npy -m cmmd", "did you mean 'kernel_distance(kernel=cmmd)'?"),
        ("target.npy -m kernel_distance --interval", "without --interval, --compare and --csv"),
        ("real.npz -m frechet_distance -m prdc(k=3)", "give the features themselves"),
        ("more.npz -m prdc(k=3)", "among ['x'], name them with --target-column"),
    ],
)
def test_an_error_ends_in_a_cure_that_works(arguments, ending):
    np.savez("real.npz", **statistics(TARGET))
    np.savez("more.npz", **statistics(TARGET), sigma_s=np.eye(3), x=TARGET)
    assert refusal("score", "pred.npy", *arguments.split()).rstrip().endswith(ending)


def test_arrays_of_equal_length_have_an_interval_as_tables_do():
    np.save("pred.npy", PRED[:40])
    found = scores("pred.npy", "target.npy", "-m", "kernel_distance", "--interval")
    low, value, high = (found[f"kernel_distance/{key}"] for key in ("low", "value", "high"))
    assert low < value < high
    assert value == pytest.approx(squared_mmd(PRED[:40], TARGET))


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_a_large_file_is_read_in_blocks(save, monkeypatch):
    monkeypatch.setattr(_feature_files, "_VALUES_PER_BLOCK", 2**17)
    rows = np.random.default_rng(0).random((200_000, 32), np.float32)
    save("large", rows)
    (path,) = Path().glob("large.*")
    printed("statistics", "pred.npy", "imports.npz")
    tracemalloc.start()
    try:
        printed("statistics", path, "out.npz")
        found, peak = scores(path, "out.npz", *FRECHET), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found["frechet_distance"] < 1e-12
    assert peak < rows.nbytes / 2
