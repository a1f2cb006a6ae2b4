"""Fréchet and kernel distances, and the Inception score."""

import tracemalloc

import numpy as np
import pytest
from scipy import linalg, special
from sklearn.metrics.pairwise import polynomial_kernel

from tests.metrics.adapters import bootstrapped
from tests.metrics.helpers import assert_same, fed, flat, on, reported, take
from tests.metrics.vision_table import cmmd, frechet, inception_score, squared_mmd
from xutils import metrics as M
from xutils.metrics.image import _mmd, _neighbors


def features(generated, real, size, offset=0.0):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(size, size)) / size**0.5
    pred, target = rng.normal(size=(generated, size)) @ mixing + 0.1, rng.normal(size=(real, size))
    return {"pred": np.float32(pred + offset), "target": np.float32(target + offset)}


def frechet_of_samples(pred, target):
    """With no covariance, and so exact for few samples."""
    sides = [np.float64(own) for own in (pred, target)]
    first, second = [(own - own.mean(0)) / np.sqrt(len(own) - 1) for own in sides]
    shapes = np.sum(first**2) + np.sum(second**2) - 2 * linalg.svdvals(first @ second.T).sum()
    return np.sum((sides[0].mean(0) - sides[1].mean(0)) ** 2) + shapes


def peak_of_compute(evaluator):
    tracemalloc.start()
    evaluator.compute()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def in_turn(lib, inputs, size):
    return [
        {side: lib(rows[start : start + size])}
        for side, rows in inputs.items()
        for start in range(0, len(rows), size)
    ]


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("counts", [(400, 300), (20, 300), (20, 40)], ids=str)
def test_frechet_far_from_zero_and_of_few_samples(backend, counts, offset):
    inputs = features(*counts, 64, offset)
    found = reported(M.FrechetDistance(64), *in_turn(backend, inputs, 20))[""]
    assert_same(found, frechet_of_samples(**inputs), rtol=1e-6)


def test_a_generator_that_has_collapsed_to_few_directions(backend):
    inputs = features(300, 300, 64)
    inputs["pred"] = inputs["pred"][:, :3] @ inputs["target"][:3]
    found = reported(M.FrechetDistance(64), *in_turn(backend, inputs, 100))[""]
    assert_same(found, frechet_of_samples(**inputs), rtol=1e-6)


def test_a_set_is_at_no_distance_from_itself(backend):
    real = backend(features(1, 30, 64, 100)["target"])
    assert 0 <= reported(M.FrechetDistance(64), {"pred": real, "target": real})[""] < 1e-9


@pytest.mark.jax
def test_frechet_is_right_inside_jit_and_by_group():
    import jax

    inputs, metric, group = (
        features(40, 40, 32, 1e4),
        M.Grouped(M.FrechetDistance(32), 2),
        np.arange(40) % 2,
    )
    expected = [frechet_of_samples(**take(inputs, group == own)) for own in (0, 1)]
    found = jax.jit(lambda **x: metric.compute(metric.update(metric.init("jax"), **x)))
    assert_same(found(**inputs, group=group), np.array(expected))


@pytest.mark.torch
@pytest.mark.parametrize(
    "metric",
    [
        M.FrechetDistance(3),
        M.FrechetDistance(3, {"mu": np.ones(3), "sigma": np.eye(3)}).on(target=None),
        M.KernelDistance(3, kernel="cmmd"),
        M.PRDC(3, 2),
    ],
    ids=["frechet", "reference", "cmmd", "prdc"],
)
def test_torch_compiles_compute_as_one_graph(monkeypatch, metric):
    import torch

    for module in (_mmd, _neighbors):
        monkeypatch.setattr(module, "_BLOCK", 16)
    state = metric.update(metric.init("torch"), **on(torch.from_numpy, features(20, 30, 3)))
    compiled = torch.compile(metric.compute, fullgraph=True, backend="eager")
    assert_same(compiled(state), metric.compute(state))


@pytest.mark.jax
@pytest.mark.parametrize(
    "metric",
    [M.PRDC(8, 5, capacity=20_000), M.KernelDistance(8, capacity=20_000, kernel="cmmd")],
    ids=["prdc", "cmmd"],
)
def test_a_compiled_compute_holds_few_blocks_of_pairs(metric):
    import jax

    compiled = jax.jit(metric.compute).lower(metric.init("jax")).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100e6


@pytest.mark.jax
@pytest.mark.parametrize(("kernel", "reference"), [("kid", squared_mmd), ("cmmd", cmmd)])
def test_the_kernel_distance_of_several_blocks_inside_jit(monkeypatch, kernel, reference):
    import jax

    monkeypatch.setattr(_mmd, "_BLOCK", 16)
    inputs, metric = features(40, 30, 8), M.KernelDistance(8, capacity=40, kernel=kernel)
    found = jax.jit(lambda **x: metric.compute(metric.update(metric.init("jax"), **x)))(**inputs)
    assert_same(found, reference(*map(np.float64, inputs.values())))


def test_a_bad_feature_spoils_only_its_own_group():
    inputs, group = features(40, 40, 3), np.arange(40) % 2
    inputs["pred"][1, 2] = np.nan
    for metric, reference in ((M.FrechetDistance, frechet), (M.KernelDistance, squared_mmd)):
        found = reported(M.Grouped(metric(3), 2), {**inputs, "group": group})[""]
        assert_same(found, np.array([reference(**take(inputs, group == 0)), np.nan]))


def test_a_wide_state_takes_a_batch_in_little_memory():
    batch = features(256, 256, 2048)
    evaluator = fed(M.FrechetDistance(2048), batch)
    tracemalloc.start()
    evaluator.update(**batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 2048**2 * 8 < peak < 150e6


def test_the_moments_of_many_samples_take_little_memory():
    assert peak_of_compute(fed(M.KernelDistance(64), features(20_000, 4096, 64))) < 80e6


def test_cmmd_takes_little_memory():
    evaluator = fed(M.KernelDistance(16, kernel="cmmd"), features(4000, 4000, 16))
    assert peak_of_compute(evaluator) < 4000**2


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("size", [4, 768])
def test_cmmd_is_biased_and_of_unit_vectors(backend, monkeypatch, size, dtype):
    monkeypatch.setattr(_mmd, "_BLOCK_IN_CACHE", 16)
    inputs = {side: dtype(30 * x) for side, x in features(40, 60, size, offset=1).items()}
    found = reported(M.KernelDistance(size, kernel="cmmd"), *in_turn(backend, inputs, 20))[""]
    assert_same(found, cmmd(*map(np.float64, inputs.values())), rtol=1e-9)


def test_cmmd_of_known_cases():
    def of(pred, target):
        return reported(M.KernelDistance(2, kernel="cmmd"), {"pred": pred, "target": target})[""]

    assert of([[5.0, 0.0]], [[0.0, 0.1]]) == pytest.approx(2000 * (1 - np.exp(-2 / 200)))
    real = features(1, 30, 2)["target"]
    assert 0 <= of(real[::-1], real) < 1e-12
    assert np.isnan(of([[0.0, 0.0], [1.0, 0.0]], real))  # a vector of zeros has no direction


@pytest.mark.parametrize("metric", [M.FrechetDistance(3), M.KernelDistance(3)], ids=type)
def test_each_side_needs_two_samples(metric):
    assert np.isnan(reported(metric, features(5, 1, 3))[""])


@pytest.mark.parametrize(
    "metric", [M.FrechetDistance(3), M.KernelDistance(3, capacity=9), M.PRDC(3, 1)], ids=type
)
def test_an_empty_side_is_named(metric):
    for side, inputs in (("pred", features(0, 5, 3)), ("target", {"pred": np.eye(3)})):
        with pytest.warns(UserWarning, match=f"since {side} has no samples"):
            assert np.isnan(list(reported(metric, inputs).values())).all()
    # One side alone is usual for a batch and for a group.
    assert np.isnan(list(fed(metric).step(np.eye(3)).values())).all()
    grouped = reported(M.Grouped(metric, 2), {"pred": np.eye(3), "group": [0, 0, 0]})
    assert np.isnan(list(grouped.values())).all()


@pytest.mark.parametrize("size", [6, 8], ids=["by moments", "by pairs"])
def test_the_kernel_distance_of_sides_that_come_alone(backend, monkeypatch, size):
    monkeypatch.setattr(_mmd, "_BLOCK_IN_CACHE", 16)
    inputs = features(40, 60, size, offset=30)
    batches = in_turn(backend, {side: x[..., None, None] for side, x in inputs.items()}, 20)
    expected = squared_mmd(*map(np.float64, inputs.values()))
    assert_same(reported(M.KernelDistance(size), *batches)[""], expected)


@pytest.mark.parametrize("size", [4, 8], ids=["by moments", "by pairs"])
def test_a_resample_never_pairs_a_sample_with_its_copy(size):
    inputs, unit = features(20, 20, size), np.arange(20)

    def of_drawn(pred, target, index):
        within = [polynomial_kernel(own)[index[:, None] != index].mean() for own in (pred, target)]
        return sum(within) - 2 * polynomial_kernel(pred, target).mean()

    found = reported(
        M.Bootstrap(M.KernelDistance(size), 8, method="percentile"), {**inputs, "unit": unit}
    )
    assert_same(found, flat(bootstrapped(of_drawn, 8)(unit, **inputs, index=unit)))


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:.*will save all extracted features")
def test_all_three_are_those_of_torchmetrics():
    torch = pytest.importorskip("torch")
    fid, kid, inception = (
        pytest.importorskip(f"torchmetrics.image.{n}") for n in ("fid", "kid", "inception")
    )
    inputs, network = on(torch.from_numpy, features(50, 50, 8)), torch.nn.Identity()
    network.num_features = 8
    theirs = fid.FrechetInceptionDistance(network), kid.KernelInceptionDistance(network, 2, 50)
    for own in theirs:
        own.update(inputs["pred"].double(), real=False)
        own.update(inputs["target"].double(), real=True)
    score = inception.InceptionScore(network, splits=2)
    score.splits = 1
    score.update(inputs["pred"])
    with pytest.warns(UserWarning, match="degrees of freedom"):  # of its one split
        expected = score.compute()[0]
    assert_same(reported(M.FrechetDistance(8), inputs)[""], theirs[0].compute())
    assert_same(reported(M.KernelDistance(8), inputs)[""], theirs[1].compute()[0])
    assert_same(reported(M.InceptionScore(8), {"pred": inputs["pred"]})[""], expected)


def test_the_inception_score_of_sure_logits_and_of_probabilities():
    metric, logits = M.InceptionScore(3), features(9, 1, 3)["pred"]
    assert reported(metric, {"pred": np.where(np.eye(3), 1e4, -np.inf)})[""] == pytest.approx(3)
    chances = special.softmax(logits, -1)
    assert_same(reported(metric, {"pred": np.log(chances)})[""], inception_score(logits))
    stated = M.InceptionScore(3, from_logits=False)
    assert_same(reported(stated, {"pred": chances})[""], inception_score(logits))
    with pytest.raises(ValueError, match="read as logits: pass from_logits=False"):
        reported(metric, {"pred": chances})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reported(M.FrechetDistance(4), {"pred": np.ones((2, 3, 8, 8))}), "your network"),
        (lambda: reported(M.KernelDistance(4), {"target": np.ones(4)}), r"\(samples, 4\)"),
        (lambda: reported(M.KernelDistance(4), {"mask": np.ones(4)}), "needs features"),
        (lambda: M.KernelDistance(4, kernel="gaussian"), "one of 'kid', 'cmmd'"),
        (lambda: M.FrechetDistance(10**5), "at most 16,384"),
        (lambda: M.Bootstrap(M.FrechetDistance(4)), "a whole matrix"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
