import argparse
import weakref

import numpy as np
import pytest

from xutils import compat as utils


class Error(utils.AverageMetric):
    def gather_metrics(self, prediction, target, extras):
        return abs(prediction - target).mean()


def average(cls, name, *batches):
    metric = cls()
    for extra, batch_size in batches:
        metric.update(None, None, {name: extra}, batch_size)
    return metric.compute()


both = pytest.mark.parametrize(
    ("cls", "name"), [(utils.LossMetric, "loss"), (utils.GradNormMetric, "grad_norm")]
)


def test_the_averager_weighs_and_starts_with_a_weight_of_zero(backend):
    mean = utils.Averager()
    mean.add(np.nan, n=0)
    assert mean.item() == 0.0
    mean.add(backend(1.0), 3)
    mean.add(0)
    assert (mean.item(), mean.v, mean.n) == (0.75, 0.75, 4)


@pytest.mark.torch
def test_averages_keep_no_graph():
    import torch

    weight, mean, metric = torch.ones((), requires_grad=True), utils.Averager(), utils.LossMetric()
    mean.add(2 * weight)
    metric.update(None, None, {"loss": 2 * weight})
    alive = weakref.ref(weight)
    del weight
    assert (alive(), mean.item(), metric.compute()) == (None, 2, 2)


def test_a_subclass_gets_the_chosen_keys_and_is_averaged_by_batch_size(backend):
    metric = Error(pred="out", target="label")
    assert metric.compute() == {}
    metric.update({"out": backend([2.0, 2, 2])}, {"label": backend([1.0, 1, 1])}, batch_size=3)
    metric.update(backend([5.0]), backend([5.0]))
    assert metric.compute() == 0.75
    with pytest.raises(KeyError, match=r"pred='out' is not among the keys \['logits'\]"):
        metric.update({"logits": 1}, 1)
    metric.reset()
    assert metric.compute() == {}


def test_the_device_comes_from_the_options():
    opts = argparse.Namespace(**{"dev.device": "cuda:1"})
    assert (Error().device, Error(opts).device) == ("cpu", "cuda:1")


@both
def test_numbers_arrays_and_nothing(backend, cls, name):
    assert average(cls, name, (4, 1), (backend(2.0), 2), (backend([8.0]), 1), (None, 4)) == 2
    metric = cls()
    metric.update(None, None)
    assert metric.compute() == 0


@both
def test_a_dict_may_hold_numbers_and_gain_keys_and_is_left_unchanged(backend, cls, name):
    late = {"ce": 4, "kl": backend([0.5]), None: 9}
    before = dict(late)
    assert average(cls, name, ({"ce": backend(0.0)}, 3), (late, 1)) == {"ce": 1, "kl": 0.5}
    assert late.keys() == before.keys()
    assert all(late[key] is before[key] for key in late)
    assert average(cls, name, (None, 1), ({"ce": 3}, 2)) == {"ce": 2}


@both
def test_other_types_are_errors_that_name_the_key(cls, name):
    for value in ([1], None, np.ones(2)):
        with pytest.raises(ValueError, match=rf"extras\['{name}'\]\['kl'\] must be a number"):
            average(cls, name, ({"kl": value}, 1))
    with pytest.raises(ValueError, match="a dict in some batches, a number in others"):
        average(cls, name, ({"kl": 1}, 1), (1, 1))


def test_only_the_gradient_norm_drops_strings():
    extra = {"total": 2, "note": "clipped"}
    assert average(utils.GradNormMetric, "grad_norm", (extra, 1)) == {"total": 2}
    with pytest.raises(ValueError, match="note"):
        average(utils.LossMetric, "loss", (extra, 1))


def test_the_registry(request):
    registry = utils.METRICS_REGISTRY
    assert (registry["loss"], registry["grad_norm"]) == (utils.LossMetric, utils.GradNormMetric)
    with pytest.raises(KeyError, match="there are loss, grad_norm"):
        registry["error"]
    assert registry.register(name="error")(Error) is Error
    request.addfinalizer(lambda: registry.pop("error"))
    assert "error" in registry
    with pytest.raises(ValueError, match="'loss' is already registered"):
        registry.register(name="loss")(Error)
