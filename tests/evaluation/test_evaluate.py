"""`evaluate`, on what torch and JAX have in common."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sk

import xutils as xu
from tests.libraries import environment
from xutils import metrics as M
from xutils.backend import arrays_for

RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(22, 5)), RNG.integers(0, 3, 22), np.float32(RNG.normal(size=(5, 3)))
BATCHES = [(X[i : i + 8], Y[i : i + 8]) for i in range(0, 22, 8)]
ACCURACY = sk.accuracy_score(Y, (X @ W).argmax(-1))


def linear(variables, inputs):
    return inputs @ variables["w"]


def test_a_short_last_batch_compiles_once_more_and_new_weights_not_at_all(framework, compilations):
    metrics = {
        "acc": M.Accuracy(),
        "ap": M.AveragePrecision(3, from_logits=False),
        "each": M.PerSample(M.Accuracy()),
    }
    for weights in (W, -W):
        report = xu.evaluate(
            linear, iter(BATCHES), metrics, variables={"w": framework(weights)}, jit=True
        )
        hits = (X @ weights).argmax(-1) == Y
        assert report["acc"] == pytest.approx(hits.mean())
        assert report["ap"] == pytest.approx(sk.average_precision_score(np.eye(3)[Y], X @ weights))
        assert report["each"].tolist() == hits.tolist()
    assert compilations() == 2


def test_a_plain_callable_keeps_seeing_its_closure_and_gets_no_padding(framework, compilations):
    weights, lengths = [framework(W)], []

    def model(inputs):
        lengths.append(len(inputs))
        return framework(np.float32(inputs)) @ weights[0]

    assert xu.evaluate(model, BATCHES, {"acc": M.Accuracy()}, jit=True)["acc"] == pytest.approx(
        ACCURACY
    )
    weights[0] = -weights[0]
    assert xu.evaluate(model, BATCHES, {"acc": M.Accuracy()}, jit=True)["acc"] == pytest.approx(
        np.mean((X @ W).argmin(-1) == Y)
    )
    assert lengths == [8, 8, 6] * 2
    assert compilations() == 2


def test_a_third_entry_is_the_mask(backend):
    batches = [(x, y, y != 0) for x, y in BATCHES]
    report = xu.evaluate(linear, batches, {"acc": M.Accuracy()}, variables={"w": backend(W)})
    assert report["acc"] == pytest.approx(((X @ W).argmax(-1) == Y)[Y != 0].mean())


def test_batches_reach_the_models_backend(backend):
    def model(variables, inputs):
        assert arrays_for(inputs)[0] is arrays_for(variables)[0]
        return inputs @ variables

    assert xu.evaluate(model, BATCHES, {"acc": M.Accuracy()}, variables=backend(W))[
        "acc"
    ] == pytest.approx(ACCURACY)


def test_batches_of_ever_new_shapes(framework):
    batches = [(X[: 3 + n], Y[: 3 + n]) for n in range(6)]
    report = xu.evaluate(
        linear, batches, {"acc": M.Accuracy()}, variables={"w": framework(W)}, jit=True
    )
    assert report["acc"] == pytest.approx(
        np.concatenate([(x @ W).argmax(-1) == y for x, y in batches]).mean()
    )


@pytest.mark.parametrize("sync", [None, True])
def test_a_used_up_iterator_is_an_error(sync):
    batches, metrics = iter(BATCHES), {"acc": M.Accuracy()}
    assert xu.evaluate(np.abs, batches, metrics, sync=sync).samples == 22
    with pytest.raises(ValueError, match="gives its batches only once"):
        xu.evaluate(np.abs, batches, metrics, sync=sync)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.abs, [{"x": X}]), {}, "got a dict: .*step="),
        ((np.abs, BATCHES[0]), {}, r"pass \[\(inputs, target\)\]"),
        ((BATCHES, np.abs), {}, "the order is"),
        ((dict, BATCHES), {}, "pass an instance"),
        (
            (np.abs, [{"mask": Y > 0}]),
            {"step": lambda model, batch: {"pred": X}},
            "may hide padding",
        ),
        ((np.abs, BATCHES), {"step": lambda model, batch: batch}, "step must return a dict"),
        ((np.abs, BATCHES), {"step": lambda model, batch: {"logits": X}}, "no metric reads logits"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        xu.evaluate(*arguments, {"acc": M.Accuracy()}, **options)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_the_progress_bar_shows_on_a_terminal_and_not_in_a_log():
    import pty
    import termios

    code = "import xutils as xu; xu.evaluate(abs, [(1.0, 2.0)], {'mae': xu.metrics.MAE()})"
    command = [sys.executable, "-c", code]
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(command, stderr=terminal, env=environment(), check=True)
    os.close(terminal)
    assert b"evaluate" in os.read(reader, 1000)
    os.close(reader)
    assert subprocess.run(command, capture_output=True, env=environment(), check=True).stderr == b""


def test_labels_may_be_a_list(framework, caplog):
    batches = [(X, Y.tolist())]
    variables = {"w": framework(W)}
    report = xu.evaluate(linear, batches, {"acc": M.Accuracy()}, variables=variables, jit=True)
    assert report["acc"] == pytest.approx(ACCURACY)
    assert "uncompiled" not in caplog.text
