"""A state carries no gradient: asking for one is an error, and reporting a metric is not."""

import pytest
import torch

from tests.metrics.helpers import assert_same
from xutils import metrics as M

TARGET, ONE = torch.arange(4.0), torch.tensor(1.0)


def mse(weight):
    metric = M.MSE()
    state = metric.update(metric.init("torch"), weight * (TARGET + 0.1), TARGET)
    return metric.compute(metric.merge(state, state))


def test_the_gradient_of_a_result_is_refused():
    with pytest.raises(ValueError, match=r"^MSE: .* no gradient.* cross_entropy"):
        torch.func.grad(lambda weight: weight + mse(weight))(ONE)
    with pytest.raises(RuntimeError, match="does not require grad"):
        mse(ONE.clone().requires_grad_()).backward()


def test_a_metric_is_reported_from_inside_a_loss():
    of_one = torch.func.grad(lambda weight: (2 * weight, mse(weight)), has_aux=True)
    assert_same(dict(enumerate(of_one(ONE))), {0: 2.0, 1: 0.01})


def test_states_are_updated_beside_the_gradient_of_each_sample():
    metric = M.MSE()

    def loss(pred):
        return pred.sum(), metric.update(metric.init("torch"), pred, TARGET)

    gradients, states = torch.vmap(torch.func.grad(loss, has_aux=True))(TARGET[None] + 2)
    assert gradients.tolist() == [[1, 1, 1, 1]]
    assert metric.compute({name: field[0] for name, field in states.items()}) == 4


def test_a_detached_result_is_a_constant():
    assert_same(torch.func.grad(lambda weight: weight * mse(weight).detach())(ONE), 0.01)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # in torch's own jvp
def test_forward_mode_gives_nan():
    assert torch.func.jvp(mse, (ONE,), (ONE,))[1].isnan()
