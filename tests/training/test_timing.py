import types

import numpy as np
import pytest

from xutils.backend import backend_for, training
from xutils.training import SectionTimer, Timer, measure_inference_time


def test_the_timer_restarts(clock):
    timer = Timer()
    clock.now += 3
    assert timer.elapsed() == 3
    timer.restart()
    clock.now += 1
    assert timer.elapsed() == 1


def test_sections_are_smoothed_per_sample_without_the_first_or_a_failed_one(clock):
    timer = SectionTimer(smoothing=0.75)
    for seconds in (1000, 8, 16):
        with timer.section("step", samples=2):
            clock.now += seconds
    with pytest.raises(KeyError), timer.section("step"):
        raise KeyError
    assert timer.seconds == {"step": 0.75 * 4 + 0.25 * 8}


def test_a_section_counts_its_own_device_work_and_none_from_before(clock, framework, monkeypatch):
    pending = [50]

    def wait():
        clock.now += pending.pop()

    monkeypatch.setattr(backend_for(framework.name).ops, "wait", wait)
    timer = SectionTimer()
    with timer.section("step"):
        pending.append(2)
    assert timer.seconds == {"step": 2}


def test_compiling_and_warming_up_stay_out_of_the_figures(clock, monkeypatch):
    monkeypatch.setattr(training, "time", clock)
    durations = [60, 30, 30, *range(1, 21), 100]

    def model(inputs):
        clock.now += durations.pop(0)

    times = measure_inference_time(model, np.ones(2), warmup=3, repetitions=21)
    timed = [*range(1, 21), 100]
    assert times == pytest.approx((np.mean(timed), np.std(timed), 11, 20, 60))
    assert not durations


def test_nothing_to_measure_is_an_error():
    with pytest.raises(ValueError, match="repetitions"):
        measure_inference_time(np.sort, np.ones(2), repetitions=0)


@pytest.mark.torch
def test_a_torch_model_runs_in_eval_mode_without_gradients_and_is_put_back():
    import torch

    model, seen = torch.nn.BatchNorm1d(3), set()
    model.register_forward_hook(lambda m, _, output: seen.add((m.training, output.requires_grad)))
    times = measure_inference_time(model, np.ones((4, 3), np.float32), repetitions=3)
    assert seen == {(False, False)}
    assert model.training
    assert times.mean > 0


@pytest.mark.torch
def test_a_cuda_call_lies_between_two_events(monkeypatch):
    """Checks the order of the calls and the unit, with the events replaced."""
    import torch

    calls = []
    event = types.SimpleNamespace(
        record=calls.append, synchronize=lambda: calls.append("wait"), elapsed_time=lambda _: 250
    )
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: f"stream of {device}")
    like = types.SimpleNamespace(is_cuda=True, device="cuda:1")
    assert backend_for("torch").training.time_call(lambda: calls.append("call"), like) == 0.25
    assert calls == ["stream of cuda:1", "call", "stream of cuda:1", "wait"]


@pytest.mark.jax
@pytest.mark.parametrize("kind", ["nnx", "linen", "function"])
def test_a_flax_model_compiles_once_in_eval_mode(kind):
    import jax
    from flax import linen, nnx

    modes = []

    class NNX(nnx.Dropout):
        def __call__(self, x):
            modes.append(not self.deterministic)
            return x

    class Linen(linen.Module):
        def __call__(self, x, train=True):
            modes.append(train)
            return x

    def function(weights, x):
        modes.append(False)
        return weights * x

    model, variables = {
        "nnx": (NNX(0.5, rngs=nnx.Rngs(0)), None),
        "linen": (Linen(), {}),
        "function": (function, jax.numpy.ones(3)),
    }[kind]
    measure_inference_time(model, np.ones(3), variables=variables, repetitions=5)
    assert modes == [False]


@pytest.mark.jax
def test_jax_has_finished_when_a_time_is_taken():
    import jax

    work = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, y: jax.numpy.tanh(y @ y), x))
    inputs, outputs = np.ones((200, 200), np.float32), []

    def model(inputs):  # nothing but its result shows that this uses JAX
        assert all(output.is_ready() for output in outputs)
        outputs.append(work(inputs))
        return outputs[-1]

    measure_inference_time(model, inputs, warmup=2, repetitions=3)
    assert len(outputs) == 5
    with SectionTimer().section("step"):
        output = work(inputs)
    assert output.is_ready()
