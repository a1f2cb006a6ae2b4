"""The files of `mu` and `sigma` that stand for the real side of a Fréchet distance."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import xutils as xu
from tests.metrics.helpers import assert_same, fed, reported
from tests.metrics.image.test_generative import features, frechet_of_samples, in_turn
from tests.metrics.vision_table import frechet, squared_mmd
from xutils import metrics as M
from xutils.testing import check_metric

INPUTS = features(60, 50, 8)
PRED, TARGET = INPUTS.values()
EXPECTED = frechet_of_samples(PRED, TARGET)


def statistics(rows):
    return {"mu": np.float64(rows).mean(0), "sigma": np.cov(rows, rowvar=False)}


REAL = statistics(TARGET)
MU, SIGMA = REAL.values()


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.fixture(autouse=True)
def beside_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("real.npz", **REAL)
    yield
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("counts", [(400, 300), (20, 300), (300, 20)], ids=str)
def test_a_reference_gives_the_distance_from_its_samples(backend, counts, offset):
    pred, target = features(*counts, 64, offset).values()
    metric = M.FrechetDistance(64, statistics(target))
    found = reported(metric, *in_turn(backend, {"pred": pred}, 20))[""]
    assert_same(found, frechet_of_samples(pred, target), rtol=1e-6)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8"])
def test_files_as_the_tools_write_them(save, dtype):
    others = {"arr_0": np.zeros((2, 4, 4, 3), "u1"), "mu_s": MU[:3], "notes": np.array([Trap()])}
    save("tool.npz", mu=MU.astype(dtype), sigma=np.asfortranarray(SIGMA, dtype), **others)
    found = reported(M.create("frechet_distance(8, 'tool.npz')"), {"pred": PRED})[""]
    assert_same(found, EXPECTED, rtol=1e-6)


def test_the_rounding_of_a_singular_float32_sigma_is_not_taken_for_variance():
    pred, target = features(300, 20, 128).values()
    rounded = {key: np.float32(x) for key, x in statistics(target).items()}
    found = reported(M.FrechetDistance(128, rounded), {"pred": pred})[""]
    assert_same(found, frechet_of_samples(pred, target), rtol=1e-6)


@pytest.mark.parametrize("count", [60, 1000])
def test_a_sigma_may_have_the_rounding_of_float32_but_not_of_half_precision(count):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(256, 256)))[0]
    pred, target = (10 * rng.normal(size=(2, 1000, 256)) / np.arange(1, 257)) @ rotation
    target = np.float32(target[:count])
    mu, sigma = target.mean(0), np.cov(target.T, dtype=np.float32)
    found = reported(M.FrechetDistance(256, {"mu": mu, "sigma": sigma}), {"pred": pred})[""]
    assert_same(found, frechet(pred, np.float64(target)), rtol=1e-4)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        for coarse in (sigma.astype(dtype), np.float64(sigma.astype(dtype))):
            with pytest.raises(ValueError, match=r"half precision.*from the features, in float64"):
                M.FrechetDistance(256, {"mu": mu, "sigma": coarse})


def test_passes_check_metric(backend):
    check_metric(M.FrechetDistance(8, "real.npz"), PRED[:30], backends=[backend(0.0)])


@pytest.mark.jax
def test_a_reference_far_from_zero_inside_jit():
    import jax

    pred, target = features(40, 40, 8, 1e4).values()
    metric = M.FrechetDistance(8, statistics(target))
    found = jax.jit(lambda x: metric.compute(metric.update(metric.init("jax"), x)))(pred)
    assert_same(found, frechet_of_samples(pred, target))


@pytest.mark.parametrize("side", ["pred", "target"])
def test_saved_statistics_are_those_of_numpy(backend, side):
    metric, inputs = M.FrechetDistance(8), features(40, 60, 8, 1e4)
    state = metric.init(backend(0.0))
    for batch in in_turn(backend, inputs, 20):
        state = metric.update(state, **batch)
    metric.save_statistics("new/saved.npz", state, side)
    with np.load("new/saved.npz") as saved:
        assert {key: saved[key].dtype for key in saved} == {"mu": "f8", "sigma": "f8"}
        assert_same(dict(saved), statistics(inputs[side]), rtol=1e-5)
        np.testing.assert_allclose(saved["mu"], statistics(inputs[side])["mu"], rtol=1e-10)


def test_statistics_are_saved_from_an_evaluator(backend):
    metric = M.FrechetDistance(8)
    evaluator = xu.Evaluator({"kd": M.KernelDistance(8), "fd": metric})
    for batch in in_turn(backend, INPUTS, 20):
        evaluator.update(**batch)
    for side, rows in INPUTS.items():
        metric.save_statistics("saved.npz", evaluator.state_dict(), side)
        with np.load("saved.npz") as saved:
            assert_same(dict(saved), statistics(rows), rtol=1e-5)


def test_what_has_no_statistics_is_not_saved():
    metric = M.FrechetDistance(8)
    whole = metric.update(metric.init(), target=TARGET)
    cases = {
        "target has 0 samples": (metric.update(metric.init(), PRED), "a.npz"),
        "NaN or infinite": (metric.update(whole, target=TARGET * np.inf), "a.npz"),
        "weights are negative": (metric.update(whole, target=TARGET, weights=-1.0), "a.npz"),
        r"evaluator.state_dict\(\)": (fed(metric, INPUTS), "a.npz"),
        "must have FrechetDistance": (fed(M.KernelDistance(8), INPUTS).state_dict(), "a.npz"),
        "another metric's": (M.FrechetDistance(3).init(), "a.npz"),
        "must end in .npz": (whole, "a.npy"),
    }
    for message, (state, path) in cases.items():
        with pytest.raises(ValueError, match=message):
            metric.save_statistics(path, state)
    assert [path.name for path in Path().iterdir()] == ["real.npz"]


def test_a_state_follows_the_statistics_and_not_their_path():
    metric = M.FrechetDistance(8, "real.npz")
    first = fed(metric, {"pred": PRED[:20]})
    pickled, state = pickle.dumps(first), metric.update(metric.init(), PRED)
    np.savez_compressed("moved.npz", sigma=np.asfortranarray(SIGMA), mu=MU, more=MU)
    np.savez("real.npz", mu=MU + 1e-9, sigma=SIGMA)
    moved, replaced = (M.FrechetDistance(8, Path(name)) for name in ("moved.npz", "real.npz"))

    resumed = fed(moved)
    resumed.load_state_dict(first.state_dict())
    for evaluator in (resumed, pickle.loads(pickled)):
        evaluator.merge(fed(moved, {"pred": PRED[20:]}))
        assert_same(evaluator.compute()[""], EXPECTED)
    assert_same(moved.compute(state), EXPECTED)
    assert b"_statistics_file" not in pickled

    for other in (replaced, M.FrechetDistance(8)):
        with pytest.raises(ValueError, match="reference=<statistics"):
            fed(other).load_state_dict(first.state_dict())
        with pytest.raises(ValueError, match="reference=<statistics"):
            fed(other).merge(first)
        with pytest.raises(ValueError, match="another metric's"):
            other.merge(other.init(), state)


def test_the_description_that_states_store_stays_the_same():
    metric = M.FrechetDistance(2, {"mu": [-0.0, 1], "sigma": np.eye(2, dtype=int)})
    assert fed(metric).state_dict()["metrics"] == {
        "": "FrechetDistance(num_features=2, reference=<statistics 7d8afd4eb6dd5851>)"
    }


def test_a_target_beside_a_reference_is_refused_unless_it_is_for_other_metrics():
    metric = M.FrechetDistance(8, "real.npz")
    for batch in (INPUTS, {"target": TARGET}):
        with pytest.raises(ValueError, match=r"stands for the real samples.*on\(target=None\)"):
            reported(metric, {"pred": PRED}, batch)
    evaluator = xu.Evaluator({"fd": metric.on(target=None), "kd": M.KernelDistance(8)})
    evaluator.update(target=TARGET[:9])
    evaluator.update(PRED, TARGET[9:20])
    kernel = squared_mmd(np.float64(PRED), np.float64(TARGET[:20]))
    assert_same(dict(evaluator.compute()), {"fd": EXPECTED, "kd": kernel})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"mean": MU, "cov": SIGMA}, r"holds \['mean', 'cov'\]"),
        ({"mu": MU[:4], "sigma": SIGMA[:4, :4]}, "of 4 features, but num_features=8"),
        ({"mu": MU, "sigma": SIGMA.diagonal()}, r"sigma of shape \(8,\)"),
        ({"mu": SIGMA, "sigma": MU}, r"mu of shape \(8, 8\)"),
        ({"mu": MU, "sigma": np.linalg.cholesky(SIGMA)}, "no covariance"),
        ({"mu": MU, "sigma": SIGMA - np.eye(8)}, "no covariance"),
        ({"mu": MU, "sigma": np.eye(8, dtype="f2")}, "a sigma in half precision"),
        ({"mu": MU * np.nan, "sigma": SIGMA}, "NaN or infinity in mu"),
        ({"mu": MU, "sigma": SIGMA + 0j}, "dtype complex128"),
        ({"mu": np.array([Trap()]), "sigma": SIGMA}, "cannot read mu"),
    ],
)
def test_what_are_no_statistics(arrays, message):
    np.savez("bad.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        M.FrechetDistance(8, "bad.npz")


def test_what_is_no_file_of_statistics():
    whole = Path("real.npz").read_bytes()
    flipped = whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]
    for content in (b"", whole[:-40], flipped, b"<html>", pickle.dumps(Trap())):
        Path("bad.npz").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad.npz is not a complete .npz file"):
            M.FrechetDistance(8, "bad.npz")
    with pytest.raises(FileNotFoundError):
        M.FrechetDistance(8, "gone.npz")
    with pytest.raises(ValueError, match="or a dict of mu and sigma, got int"):
        M.FrechetDistance(8, 3)
