"""State dicts and tensors that were taken from a live module, optimizer or scheduler."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from xutils._util import KeyPath, tree_leaves
from xutils.backend import Holder
from xutils_torch.collectives import is_dtensor
from xutils_torch.storage import ParameterHolder, is_dense

# The state dicts of these classes are copies, which only their keys give away.
_KEYS_OF_COPIES: dict[type, set[str]] = {
    torch.optim.Optimizer: {"state", "param_groups"},
    torch.optim.lr_scheduler.LRScheduler: {"last_epoch", "_last_lr"},
    torch.amp.GradScaler: {"scale", "_growth_tracker"},
}
_FROM_A_MODULE = (
    "it is taken from a live module, which would not be restored: pass the module itself, or "
    "clones for tensors that are to stand alone"
)


class Refusal(Holder):
    def __init__(self, owner: Any, reason: str) -> None:
        super().__init__(owner)
        self._reason = reason

    def state(self) -> Any:
        return None

    def objections(self, state: Any) -> list[str]:
        return [self._reason]


class TorchLive:
    def holders(
        self,
        values: Mapping[KeyPath, Any],
        loaded: Sequence[Holder],
        instances_of: Callable[[type], list[Any]],
    ) -> dict[KeyPath, Holder]:
        owners = {id(getattr(holder, "owner", None)) for holder in loaded}
        holders: dict[KeyPath, Holder] = {}
        for keys, value in values.items():
            for cls, marks in _KEYS_OF_COPIES.items() if isinstance(value, dict) else ():
                if marks <= value.keys() and set(map(id, instances_of(cls))) - owners:
                    reason = (
                        f"it is a state_dict(), whose {cls.__name__} would not be restored: pass "
                        f"the {cls.__name__} itself, or an empty dict to read the saved state into"
                    )
                    holders[keys] = Refusal(value, reason)
        if not any(map(is_dense, values.values())):
            return holders
        return holders | _of_modules(values, loaded, instances_of)


def _of_modules(
    values: Mapping[KeyPath, Any],
    loaded: Sequence[Holder],
    instances_of: Callable[[type], list[Any]],
) -> dict[KeyPath, Holder]:
    """A module's own tensors and its whole state dict are filled. Other views are refused.

    Such a view may stand for the module, or be the start of weights that are to part from it.
    """
    # A sharded parameter is no subclass of Parameter, so only its module leads to it.
    attributes = [vars(module) for module in instances_of(nn.Module)]
    held = [each.get(kind, {}) for each in attributes for kind in ("_parameters", "_buffers")]
    tensors = [tensor for named in held for _, tensor in named.items()]
    own = {id(tensor): tensor for tensor in (*instances_of(nn.Parameter), *tensors)}
    live = _addresses(own.values())
    if not live & _addresses(values.values()):
        return {}
    free = live - _addresses(tree_leaves([holder.state() for holder in loaded]))
    holders: dict[KeyPath, Holder] = {}
    for keys, value in values.items():
        if isinstance(value, dict) and hasattr(value, "_metadata"):  # as `state_dict` makes it
            if not (shared := free & _addresses(value.values())):
                continue
            if not all(_address(item) in live for item in value.values()):  # as with extra state
                return {keys: Refusal(value, _FROM_A_MODULE)}
            names = [name for name, item in value.items() if _address(item) in shared]
            holders |= {(*keys, name): ParameterHolder(value[name]) for name in names}
            free -= shared  # a second state dict of one module, as an average, is a copy
        elif (address := _address(value)) in free:
            if id(value) not in own:
                return {keys: Refusal(value, _FROM_A_MODULE)}
            holders[keys] = ParameterHolder(value)
            free.remove(address)
    return holders


def _addresses(values: Iterable[Any]) -> set[object]:
    return set(map(_address, values)) - {None}


def _address(value: Any) -> object:
    """Where a tensor's memory starts. None for anything else, and for a tensor without memory."""
    tensor = value._local_tensor if is_dtensor(value) else value  # noqa: SLF001
    with suppress(RuntimeError):  # a subclass that only wraps other tensors
        if is_dense(tensor) and (pointer := tensor.data_ptr()):
            return tensor.device, pointer
    return None


LIVE = TorchLive()
