"""Intel GPUs with and without float64, simulated on a CPU."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.libraries import Library, as_on_an_accelerator
from tests.metrics.helpers import assert_same, on
from tests.metrics.table import TABLE
from xutils import metrics as M
from xutils.backend import arrays_for
from xutils.training import global_norm


@pytest.fixture
def xpu():
    properties = SimpleNamespace(has_fp64=False)
    with (
        mock.patch.object(torch.Tensor, "is_xpu", True),
        mock.patch.object(torch.xpu, "get_device_properties", lambda _: properties),
        as_on_an_accelerator(Library("torch")),
    ):
        yield properties


class RefusingFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        assert all(getattr(x, "dtype", None) != torch.float64 for x in tree_leaves(result))
        return result


@pytest.mark.parametrize("has_fp64", [False, True])
def test_the_device_is_asked(xpu, has_fp64):
    xpu.has_fp64, like = has_fp64, torch.zeros(())
    expected = torch.float64 if has_fp64 else torch.float32
    assert arrays_for(like)[0].widest_float(like) == expected
    assert M.MSE().init(like)["mean"].dtype == expected


@pytest.mark.parametrize("row", [r for r in TABLE if r.stands_for_its_kind], ids=lambda r: r.name)
def test_an_update_makes_no_float64(xpu, row):
    inputs = row.inputs()
    narrow = {name: np.float32(x) if x.dtype == float else x for name, x in inputs.items()}
    state, given = row.metric.init(torch.zeros(())), on(Library("torch"), narrow)
    with RefusingFloat64():
        state = row.metric.update(state, **given)
    assert_same(row.metric.compute(state), row.expected(inputs))


def test_a_norm_makes_no_float64(xpu):
    with RefusingFloat64():
        assert global_norm([torch.tensor([3.0]), torch.tensor([4.0])]) == 5


def test_a_loaders_float64_is_checked_before_it_is_narrowed():
    pred, seconds = torch.zeros(100, device="meta"), torch.arange(100, dtype=torch.float64)
    with mock.patch.object(torch.Tensor, "is_mps", property(lambda tensor: tensor.is_meta)):
        state = M.MAE().update(M.MAE().init(pred), pred, seconds)
        assert state["mean"].dtype == torch.float32
        with pytest.raises(ValueError, match=r"float32 cannot hold.*subtract a common offset"):
            M.MAE().update(state, pred, 1.7e9 + seconds)
