"""Weight norm and spectral norm, between torch's two forms of each."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from xutils.serialization import CheckpointError, load_weights, save

pytestmark = pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")

LAYERS = {
    "root": lambda norm: norm(nn.Linear(4, 4)),
    "nested": lambda norm: nn.Sequential(
        norm(nn.Conv1d(4, 4, 1)), nn.Sequential(norm(nn.ConvTranspose1d(4, 4, 3)))
    ),
    "named": lambda norm: norm(norm(nn.GRUCell(4, 4), "weight_ih"), "weight_hh"),
}


@pytest.mark.parametrize("layers", LAYERS)
@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("step", [1, -1], ids=["to parametrizations", "to hooks"])
def test_outputs_are_equal(layers, norm, step, tmp_path):
    theirs, ours = (getattr(nn.utils, norm), getattr(parametrizations, norm))[::step]
    source, x = LAYERS[layers](theirs).eval(), torch.randn(4, 4)
    for parameter in source.parameters():
        nn.init.normal_(parameter)
    save(tmp_path / "a", source)
    for each in (source, source.state_dict(), tmp_path / "a"):
        model = load_weights(LAYERS[layers](ours).eval(), each).model
        torch.testing.assert_close(model(x), source(x))


def test_one_norm_is_not_taken_for_the_other():
    source = nn.utils.spectral_norm(nn.Linear(4, 4))
    loaded = load_weights(parametrizations.weight_norm(nn.Linear(4, 4)), source, strict=False)
    assert sorted(loaded.unused) == ["weight_orig", "weight_u", "weight_v"]
    with pytest.raises(CheckpointError, match="missing: weight"):
        load_weights(nn.Linear(4, 4), nn.utils.weight_norm(nn.Linear(4, 4)))
