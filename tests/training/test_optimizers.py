import numpy as np
import pytest

from tests.training.descent import GRADIENTS, START, grouped, on_linen, on_nnx, on_torch
from xutils.serialization import load, save

SPECS = [
    ("sgd", {}),
    ("sgd", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
    ("sgd", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.1, "dampening": 0.3}),
    ("sgd", {"lr": 0.1, "weight_decay": 0.1, "dampening": 0.3, "maximize": True}),
    ("adam", {}),
    ("adam", {"lr": 0.01, "weight_decay": 0.1}),
    ("adam", {"lr": 0.05, "betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("adam", {"lr": 0.05, "betas": (0.9, 0.9), "weight_decay": 0.1, "amsgrad": True}),
    ("adam", {"lr": 0.01, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("adamw", {}),
    ("adamw", {"lr": 0.01, "weight_decay": 0.1}),
    ("adamw", {"lr": 0.01, "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
]


@pytest.mark.torch
@pytest.mark.jax
@pytest.mark.parametrize("options", [{}, {"select": grouped}], ids=["model", "groups"])
@pytest.mark.parametrize(("name", "args"), SPECS, ids=str)
def test_one_spec_is_one_update_rule(name, args, options):
    spec = {"name": name, "args": args}
    expected, _ = on_torch(spec, START, GRADIENTS, **options)
    for descend in (on_nnx, on_linen):
        end, _ = descend(spec, START, GRADIENTS, **options)
        for key in START:
            np.testing.assert_allclose(end[key], expected[key], rtol=0, atol=1e-5)
            assert np.abs(end[key] - START[key]).max() > 1e-4


@pytest.mark.parametrize(
    "descend",
    [
        pytest.param(on_torch, marks=pytest.mark.torch),
        pytest.param(on_nnx, marks=pytest.mark.jax),
        pytest.param(on_linen, marks=pytest.mark.jax),
    ],
)
def test_a_saved_state_continues_the_descent_and_can_be_used_again(descend, tmp_path):
    spec = {"name": "adamw", "args": {"lr": 0.1}}
    expected, _ = descend(spec, START, GRADIENTS[:6], grouped)
    halfway, state = descend(spec, START, GRADIENTS[:3], grouped)
    save(tmp_path / "state", state)
    for saved in (state, state, load(tmp_path / "state")):
        np.testing.assert_equal(descend(spec, halfway, GRADIENTS[3:6], grouped, saved)[0], expected)
