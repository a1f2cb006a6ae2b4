"""The networks under torch's settings, transforms and compiler."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import xutils as xu
from tests.libraries import TORCH_COMPILERS, Library, params
from tests.metrics.image.networks import weights_file
from xutils import metrics as M
from xutils_torch import convolution, networks

ALEX, VGG = weights_file("alex"), weights_file("vgg")
PRED, TARGET = torch.tensor(np.random.default_rng(0).random((2, 2, 3, 35, 42), np.float32))
lpips = partial(M.lpips, net="alex", weights=ALEX, data_range=1)
dists = partial(M.dists, weights=VGG, data_range=1)


@pytest.fixture
def first_call(monkeypatch):
    """As in a process that has put no weights on a device yet."""
    monkeypatch.setattr(networks, "_KEPT", type(networks._KEPT)())
    torch.compiler.reset()


def with_gradient(function, pred=PRED):
    scores = function(pred := pred.clone().requires_grad_(), TARGET)
    return scores.detach(), torch.autograd.grad(scores.sum(), pred)[0]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * float(theirs.abs().max()))


@pytest.mark.parametrize("function", [lpips, dists])
def test_autocast_and_lower_precision_change_neither_pass(function):
    expected = with_gradient(function)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(with_gradient(function), expected)
    if hasattr(torch.backends.mkldnn, "conv"):
        torch.backends.mkldnn.conv.fp32_precision = "bf16"
        try:
            assert_close(with_gradient(function), expected)
        finally:
            torch.backends.mkldnn.conv.fp32_precision = "none"


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_every_convolution_of_both_passes_turns_tf32_off(backend, monkeypatch, first_call):
    allowed, convolve = [], torch._convolution

    def spy(*arguments, allow_tf32):
        allowed.append(allow_tf32)
        return convolve(*arguments, allow_tf32=allow_tf32)

    function = (
        torch.compile(lambda *x: lpips(*x), backend=backend, fullgraph=True) if backend else lpips
    )
    with_gradient(function)
    monkeypatch.setattr(torch, "_convolution", spy)
    with_gradient(function)
    assert allowed == [False] * 5 * 3  # two images forward, and one back


@pytest.mark.parametrize(("size", "stride", "channels"), [(3, 1, 2), (5, 4, 2), (3, 2, 1)])
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_the_convolution_has_derivatives_in_every_mode(size, stride, channels):
    generator = torch.Generator().manual_seed(0)
    images, filters = (
        torch.rand(shape, dtype=torch.float64, generator=generator)
        for shape in [(2, 2, 8, 9), (2, channels, size, size)]
    )

    def squared(images):
        return convolution.differentiable(images, filters, filters[:, 0, 0, 0], stride, 1, []) ** 2

    assert torch.autograd.gradcheck(squared, images.requires_grad_(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(squared, images)


def test_weights_that_a_mode_or_a_transform_first_asked_for_serve_a_later_gradient(first_call):
    with torch.inference_mode():
        lpips(PRED, TARGET)
    by_image = torch.vmap(torch.func.grad(dists))(PRED, TARGET)
    assert with_gradient(lpips)[1].abs().max() > 0
    assert_close([by_image], with_gradient(dists)[1:])


@pytest.mark.parametrize("name", params(*TORCH_COMPILERS))
def test_a_loss_compiles_whole_at_its_first_call_with_the_weights_as_inputs(name, first_call):
    inputs, other = [], weights_file("alex", 1)

    def counting(graph, examples):
        inputs.append(len(examples))
        return torch._inductor.compile(graph, examples) if name == "torch-inductor" else graph

    def loss(pred, target):
        fixed = lpips(target, target)
        return fixed + M.lpips(pred, target, "alex", weights=other, data_range=1.0)

    found = with_gradient(torch.compile(loss, backend=counting, fullgraph=True))
    assert_close(found, with_gradient(loss))
    assert inputs == [2 + 2 * 11]


@pytest.mark.parametrize("name", params(*TORCH_COMPILERS))
def test_a_compiled_evaluator_takes_large_images_one_at_a_time(name, monkeypatch, first_call):
    pred, target = torch.tensor(np.random.default_rng(0).random((2, 3, 3, 400, 400), np.float32))
    sizes = torch.tensor([[400, 400], [40, 150], [99, 33]])
    expected = lpips(pred, target, sizes=sizes)
    with Library(name).active():
        metric = M.PerSample(M.LPIPS("alex", weights=ALEX, data_range=1.0))
        evaluator = xu.Evaluator({"m": metric}, jit=True)
        evaluator.update(pred, target, sizes=sizes)
        rows, convolve = [], convolution.convolve
        monkeypatch.setattr(
            convolution, "convolve", lambda x, *rest: rows.append(len(x)) or convolve(x, *rest)
        )
        evaluator.update(pred, target, sizes=sizes)
    assert rows == [1] * 3 * 10
    np.testing.assert_allclose(evaluator.compute()["m"], expected.repeat(2), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # which Dynamo reads at a graph break
def test_a_compiled_loss_takes_a_path_object(first_call):
    def loss(pred, target, path=Path(ALEX)):
        return M.lpips(pred, target, "alex", weights=path, data_range=1)

    assert_close(with_gradient(torch.compile(loss, backend="eager")), with_gradient(lpips))


class Annotated(torch.Tensor):
    """As MONAI's images are."""


def test_a_subclass_has_the_same_gradient_and_no_tf32(monkeypatch):
    expected = with_gradient(dists)
    monkeypatch.delattr(torch, "convolution")  # which obeys the global setting
    found = with_gradient(dists, PRED.as_subclass(Annotated))
    assert_close([x.as_subclass(torch.Tensor) for x in found], expected)


def test_options_that_the_compiler_holds_as_symbols_reach_the_blocks(first_call):
    def score(images, white, crop):
        return lpips(*images, data_range=white, crop=crop)

    images = torch.tensor(np.random.default_rng(0).random((2, 2, 3, 400, 400), np.float32))
    compiled = torch.compile(score, backend="eager", fullgraph=True, dynamic=True)
    for options in [(1.0, 2), (1.25, 3)]:
        assert_close([compiled(images, *options)], [score(images, *options)])


# torch 2.7 warns of each constant that it puts back into an exported module.
@pytest.mark.filterwarnings("ignore:.*get_attr", "ignore:Node .* target")
def test_an_exported_loss_has_its_gradient():
    class Loss(torch.nn.Module):
        def forward(self, pred, target):
            return lpips(pred, target)

    exported = torch.export.export(Loss(), (PRED, TARGET), strict=False).module()
    assert_close(with_gradient(exported), with_gradient(lpips))
