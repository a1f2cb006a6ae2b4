"""torch's parameters, optimizers and clocks."""

import copy
import dataclasses
import time
from collections.abc import Callable, Mapping, Set
from typing import Any

import torch
from torch import nn

from xutils._tree import is_array, tree_map
from xutils.backend.arrays import Array
from xutils.backend.training import SGD, Adam, AdamW, Parameter, Training, UpdateRule, named_arrays
from xutils_torch.arrays import ARRAYS

_OPTIMIZERS = {SGD: torch.optim.SGD, Adam: torch.optim.Adam, AdamW: torch.optim.AdamW}
_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_LINEAR_MAPS = (nn.modules.conv._ConvNd, nn.Linear)


class TorchTraining(Training):
    def parameters(self, model: Any) -> list[Parameter]:
        if isinstance(model, nn.Module):
            model = dict(model.named_parameters(remove_duplicate=False))
        return [
            Parameter(name, tensor, not isinstance(tensor, nn.Parameter) or tensor.requires_grad)
            for name, tensor in named_arrays(model)
        ]

    def gradients(self, holder: Any) -> list[Array]:
        if isinstance(holder, nn.Module):
            gradients = [p.grad for p in holder.parameters() if p.grad is not None]
        else:
            gradients = super().gradients(holder)
        return [g.coalesce().values() if g.is_sparse else g for g in gradients]

    def norms_and_biases(self, model: Any) -> list[Array]:
        found: list[Array] = []
        for layer in model.modules():
            if isinstance(layer, _NORMS):
                found.append(layer.weight)
            if isinstance(layer, _NORMS + _LINEAR_MAPS):
                found.append(getattr(layer, "bias", None))
        return [parameter for parameter in found if parameter is not None]

    def decay_groups(self, model: Any, weight_decay: float, spared: Set[str]) -> Any:
        trainable = {id(p.array): p for p in self.parameters(model) if p.trainable}.values()
        return [
            {"params": [p.array for p in trainable if p.name in spared], "weight_decay": 0.0},
            {
                "params": [p.array for p in trainable if p.name not in spared],
                "weight_decay": weight_decay,
            },
        ]

    def optimizer(
        self, model: Any, rule: UpdateRule, hints: Mapping[str, Any], state: Any = None
    ) -> Any:
        if callable(rule.lr):
            raise ValueError("on torch, lr is a number: schedule it with torch.optim.lr_scheduler")
        if isinstance(model, nn.Module):
            model = model.parameters()
        elif isinstance(model, Mapping):
            model = {id(p.array): p.array for p in self.parameters(model)}.values()
        arguments = {field.name: getattr(rule, field.name) for field in dataclasses.fields(rule)}
        if isinstance(rule, AdamW):
            del arguments["decoupled_weight_decay"]
        optimizer = _OPTIMIZERS[type(rule)](model, **arguments, **hints)
        if state is not None:
            # torch would go on to update the caller's own tensors in place.
            optimizer.load_state_dict(tree_map(self._copied, state))
        return optimizer

    def _copied(self, leaf: Any) -> Any:
        return self.arrays.asarray(leaf).clone() if is_array(leaf) else leaf

    def time_call(self, call: Callable[[], Any], like: Array) -> float:
        if like is None or not like.is_cuda:
            started = time.perf_counter()
            call()
            if like is None or not like.is_cpu:
                self.arrays.wait()
            return time.perf_counter() - started
        stream = torch.cuda.current_stream(like.device)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(stream)
        call()
        end.record(stream)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def accelerated(self, model: Any, inputs: Any, half: bool) -> tuple[Any, Any, Any]:
        if not isinstance(model, nn.Module):
            return super().accelerated(model, inputs, half)
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"

        def move(leaf: Any) -> Any:
            if not is_array(leaf):
                return leaf
            tensor = self.arrays.asarray(leaf).detach().to(device, copy=True)
            return tensor.half() if half and tensor.is_floating_point() else tensor

        model = copy.deepcopy(model).to(device)
        return model.half() if half else model, None, tree_map(move, inputs)

    def draw_below(self, generator: Any, bound: int) -> Any:
        if not isinstance(generator, torch.Generator):
            return super().draw_below(generator, bound)
        return int(torch.randint(bound, (), generator=generator, device=generator.device))


TRAINING = TorchTraining(ARRAYS)
