"""The authors' packages of LPIPS and DISTS, on given weights. They need torchvision."""

import importlib.metadata
import warnings
from unittest import mock

import DISTS_pytorch
import lpips
import torch
import torchvision
from safetensors import safe_open


def with_weights(path):
    """A context in which torchvision's models have the file's weights, and download nothing."""
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith("features.")]  # noqa: SIM118
        state = {name.removeprefix("features."): file.get_tensor(name) for name in names}

    def loader(build):
        def load(pretrained):
            with torch.device("meta"):
                model = build()
            model.features.load_state_dict(state, assign=True)
            return model

        return load

    models = torchvision.models
    return mock.patch.multiple(models, vgg16=loader(models.vgg16), alexnet=loader(models.alexnet))


def score(name, path, dtype=torch.float32):
    """The authors' "vgg", "alex" or "dists", as a function of two batches in [0, 1]."""
    with with_weights(path), warnings.catch_warnings(action="ignore"):
        if name != "dists":
            model = lpips.LPIPS(net=name, verbose=False).to(dtype).requires_grad_(False)
            return lambda pred, target: model(pred, target, normalize=True).flatten()
        model = DISTS_pytorch.DISTS(load_weights=False).to(dtype).requires_grad_(False)
    file = importlib.metadata.distribution("DISTS-pytorch").locate_file("DISTS_pytorch/weights.pt")
    model.load_state_dict(torch.load(file), strict=False)
    return lambda pred, target: model(pred, target, require_grad=pred.requires_grad).flatten()
