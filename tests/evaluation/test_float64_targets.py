"""A float32 model gets float32 inputs, and the metrics get every digit of the targets."""

import numpy as np
import pytest

import xutils as xu
from tests.conftest import library_fixture
from tests.libraries import TORCH_COMPILERS, params
from xutils import metrics as M
from xutils.backend import arrays_for

wide = library_fixture(*TORCH_COMPILERS, "jax-x64")
TIMES, ONES = 1.7e9 + np.arange(100), np.ones(100)
MAE = {"mae": M.MAE()}


def scaling(library, factor):
    """A module that multiplies by `factor`, and takes only float32."""
    weight = library(np.float32(factor))

    def forward(self, inputs):
        assert inputs.dtype == weight.dtype
        return self.weight[...] * inputs

    if library.backend == "torch":
        import torch

        model = type("Scaling", (torch.nn.Module,), {"forward": forward})()
        model.weight = torch.nn.Parameter(weight)
    else:
        from flax import nnx

        model = type("Scaling", (nnx.Module,), {"__call__": forward})()
        model.weight = nnx.Param(weight)
    return model


def handing_on(model, batch):
    return {"pred": model(batch[0]), "target": batch[1]}


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("step", [None, handing_on])
def test_targets_keep_their_digits(wide, step, jit):
    report = xu.evaluate(scaling(wide, 1.7e9), [(ONES, TIMES)], MAE, step=step, jit=jit)
    assert report == {"mae": 49.5}
    near_one = 1 + 1e-10 * np.arange(100)
    report = xu.evaluate(scaling(wide, 1), [(ONES, near_one)], MAE, step=step, jit=jit)
    assert report["mae"] == pytest.approx(49.5e-10, rel=1e-6, abs=0)


@pytest.mark.parametrize("size", [1, 50])
def test_what_a_step_makes_of_large_targets_keeps_their_digits(wide, size):
    def step(model, batch):
        pred, target = model(batch["x"]), batch["y"][:, 0]
        return {"pred": pred, "target": target, "loss": abs(pred - target).mean()}

    table = np.stack([TIMES, ONES], axis=1)
    batches = [{"x": ONES[:size], "y": part} for part in np.split(table, 100 // size)]
    report = xu.evaluate(scaling(wide, 1.7e9), batches, MAE | {"loss": M.Loss()}, step=step)
    assert report == {"mae": 49.5, "loss": 49.5}


@pytest.mark.parametrize("wide", params("torch"), indirect=True)
def test_a_torch_model_gets_float32_of_large_inputs_too(wide):
    report = xu.evaluate(scaling(wide, 1), [(TIMES, TIMES)], MAE, step=handing_on)
    assert report["mae"] == pytest.approx(np.abs(np.float32(TIMES) - TIMES).mean())


@pytest.mark.parametrize("wide", params("torch"), indirect=True)
def test_a_step_gets_ordinary_targets_in_float32_and_may_change_them(wide):
    def step(model, batch):
        assert batch[1].dtype == batch[0].dtype == arrays_for(batch[0])[0].xp.float32
        batch[1][0] += 100
        return handing_on(model, batch)

    assert xu.evaluate(scaling(wide, 1), [(ONES, ONES.copy())], MAE, step=step) == {"mae": 1}


@pytest.mark.parametrize("framework", params("jax"), indirect=True)
@pytest.mark.parametrize("step", [None, handing_on])
@pytest.mark.parametrize("times", [TIMES, 1_700_000_000_000 + np.arange(100), 3 + TIMES * 1e-10])
def test_without_float64_targets_that_need_it_are_refused(framework, step, times):
    model = scaling(framework, times[0])
    with pytest.raises(ValueError, match=r"agree in 7 digits.*subtract a common offset"):
        xu.evaluate(model, [(ONES, times)], MAE, step=step)
    on_host = {"": M.mean_of_each(lambda pred, target: float(target - times[0]))}
    report = xu.evaluate(model, [(ONES, times)], on_host, step=step)
    assert report[""] == pytest.approx(np.mean(times - times[0]), rel=1e-9, abs=0)


@pytest.mark.parametrize("framework", params("jax"), indirect=True)
def test_without_float64_a_step_can_subtract_the_offset(framework):
    def step(model, batch):
        return {"pred": model(batch[0]), "target": batch[1] - 1.7e9}

    assert xu.evaluate(scaling(framework, 0), [(ONES, TIMES)], MAE, step=step) == {"mae": 49.5}


@pytest.mark.parametrize("step", [None, handing_on])
def test_ordinary_float64_batches_take_one_compiled_step(framework, compilations, step):
    batches = [(ONES, 300 * np.random.default_rng(seed).normal(size=100)) for seed in range(3)]
    report = xu.evaluate(scaling(framework, 0), batches, MAE, step=step, jit=True)
    assert report["mae"] == pytest.approx(np.abs([target for _, target in batches]).mean())
    assert compilations() == 1
