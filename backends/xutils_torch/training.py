"""torch's optimizers and clocks."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Set
from typing import Any

import torch
from torch import nn

from xutils._util import is_array, tree_map
from xutils.backend import SGD, Adam, AdamW, Array, Training, UpdateRule
from xutils_torch.kernels import KERNELS
from xutils_torch.models import MODELS

_OPTIMIZERS = {SGD: torch.optim.SGD, Adam: torch.optim.Adam, AdamW: torch.optim.AdamW}


class TorchTraining(Training):
    def decay_groups(self, model: Any, weight_decay: float, spared: Set[str]) -> Any:
        trainable = {id(p.array): p for p in MODELS.parameters(model) if p.trainable}.values()
        undecayed = [p.array for p in trainable if p.name in spared]
        decayed = [p.array for p in trainable if p.name not in spared]
        return [
            {"params": undecayed, "weight_decay": 0.0},
            {"params": decayed, "weight_decay": weight_decay},
        ]

    def optimizer(
        self, model: Any, rule: UpdateRule, hints: Mapping[str, Any], state: Any = None
    ) -> Any:
        if callable(rule.lr):
            raise ValueError("on torch, lr is a number: schedule it with torch.optim.lr_scheduler")
        if isinstance(model, nn.Module):
            model = model.parameters()
        elif isinstance(model, Mapping):
            model = {id(p.array): p.array for p in MODELS.parameters(model)}.values()
        arguments = {field.name: getattr(rule, field.name) for field in dataclasses.fields(rule)}
        if isinstance(rule, AdamW):
            del arguments["decoupled_weight_decay"]
        optimizer = _OPTIMIZERS[type(rule)](model, **arguments, **hints)
        if state is not None:
            # Copy the state, or torch would update the caller's tensors in place.
            optimizer.load_state_dict(tree_map(self._copied, state))
        return optimizer

    def _copied(self, leaf: Any) -> Any:
        return self.ops.asarray(leaf).clone() if is_array(leaf) else leaf

    def time_call(self, call: Callable[[], Any], like: Array) -> float:
        if like is None or not like.is_cuda:
            started = time.perf_counter()
            call()
            if like is None or not like.is_cpu:
                self.ops.wait()
            return time.perf_counter() - started
        stream = torch.cuda.current_stream(like.device)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(stream)
        call()
        end.record(stream)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def random_int(self, generator: Any, bound: int) -> Any:
        if not isinstance(generator, torch.Generator):
            return super().random_int(generator, bound)
        return int(torch.randint(bound, (), generator=generator, device=generator.device))


TRAINING = TorchTraining(KERNELS)
