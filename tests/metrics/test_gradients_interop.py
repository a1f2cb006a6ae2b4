"""Every function's gradients are finite, and the same in torch and JAX, also at its kinks."""

from functools import partial

import jax
import numpy as np
import pytest
import torch

from tests.metrics.functions import CLIPS, FUNCTIONS
from xutils import metrics as M
from xutils._util import tree_leaves

NOT_DIFFERENTIABLE = {
    "accuracy": "counts",
    "auroc": "depends only on ranks",
    "average_precision": "depends only on ranks",
    "length_mask": "takes integers",
}
# Options that have kinks of their own.
VARIANTS = {
    "estoi": (partial(M.stoi, sample_rate=8000, extended=True), FUNCTIONS["stoi"][1]),
    "giou": (partial(M.box_iou, form="generalized", box_format="xywh"), FUNCTIONS["box_iou"][1]),
    "permutation_invariant of snr": (partial(M.permutation_invariant, score="snr"), CLIPS),
    # A silent estimate scores exactly 0 dB, which is the lower limit.
    "segmental_snr from 0 dB": (partial(M.segmental_snr, frame_length=32, limits=(0, 35)), CLIPS),
}
DIFFERENTIABLE = {k: v for k, v in (FUNCTIONS | VARIANTS).items() if k not in NOT_DIFFERENTIABLE}


def cases(first, *others):
    """The inputs as they are, and with all or a part of them zero, equal or proportional."""
    index = np.indices(first.shape, sparse=True)
    parts = {"all": True, "one sample": index[0] == 0, "half": 2 * index[-1] < first.shape[-1]}
    is_pair = bool(others) and others[0].shape == first.shape
    yield "as given", [first, *others]
    for name, part in parts.items():
        yield f"{name} of pred zero", [np.where(part, 0, first), *others]
        if is_pair:
            target, *extras = others
            silent = np.where(part, 0, target)
            yield f"{name} equal", [np.where(part, target, first), *others]
            yield f"{name} a multiple", [np.where(part, 0.7 * target, first), *others]
            yield f"{name} of target zero", [first, silent, *extras]
            yield f"{name} of both zero", [np.where(part, 0, first), silent, *extras]


def total(function, *inputs):
    return sum(leaf.sum() for leaf in tree_leaves(function(*inputs)))


def torch_gradients(function, floats, inputs):
    tensors = [torch.tensor(x, requires_grad=i in floats) for i, x in enumerate(inputs)]
    wanted = [tensors[i] for i in floats]
    return torch.autograd.grad(total(function, *tensors), wanted, materialize_grads=True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_are_finite_and_agree_on_a_match_and_on_silence(name):
    function, given = DIFFERENTIABLE[name]
    floats = tuple(i for i, array in enumerate(given) if array.dtype.kind == "f")
    jax_gradients = jax.jit(jax.grad(partial(total, function), floats))
    usual = [float(abs(x).max()) for x in jax_gradients(*given)]
    faults = []
    for case, inputs in cases(*given):
        both = torch_gradients(function, floats, inputs), jax_gradients(*inputs)
        for i, size, of_torch, of_jax in zip(floats, usual, *both, strict=True):
            of_torch, of_jax = of_torch.numpy(), np.asarray(of_jax)
            peaks = np.abs(of_torch).max(), np.abs(of_jax).max()
            if not np.isfinite(peaks).all():
                faults.append(f"{case}, input {i}: the peaks are {peaks}")
            elif (gap := np.abs(of_torch - of_jax).max()) > 1e-3 * max(size, min(peaks)):
                faults.append(f"{case}, input {i}: they differ by {gap}, with peaks of {peaks}")
    assert not faults, "\n".join(faults)
