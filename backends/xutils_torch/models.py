"""torch modules."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from xutils.backend.models import Blueprint, Models, SplitModel


@dataclass(frozen=True)
class ModuleBlueprint(Blueprint):
    """torch.compile takes a module as an argument, and reads its weights at each call."""

    module_id: int
    """Keeps each module's compilations apart, for torch allows a function only a few."""

    def build(self, weights: Any, counters: Any) -> Any:
        return weights


class TorchModels(Models):
    def split(self, model: Any, variables: Any) -> SplitModel | None:
        if not isinstance(model, torch.nn.Module):
            return super().split(model, variables)
        if variables is not None:
            raise ValueError("a torch module holds its own weights: leave out variables=")
        like = next(itertools.chain(model.parameters(), model.buffers()), None)
        return SplitModel(ModuleBlueprint(id(model)), model, like)

    @contextmanager
    def evaluating(self, model: Any) -> Iterator[None]:
        model = getattr(model, "__self__", model)  # a method, such as model.encode
        modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
        modes = [module.training for module in modules]
        try:
            if modules:
                model.eval()
            with torch.no_grad():
                yield
        finally:
            # Through train(), which a module may override; parents come before their children.
            for module, mode in zip(modules, modes, strict=True):
                if module.training != mode:
                    module.train(mode)


MODELS = TorchModels()
