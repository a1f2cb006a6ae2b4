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

# The state dicts of these classes are copies, so they can be recognized only by their keys.
_STATE_DICT_KEYS: dict[type, set[str]] = {
    torch.optim.Optimizer: {"state", "param_groups"},
    torch.optim.lr_scheduler.LRScheduler: {"last_epoch", "_last_lr"},
    torch.amp.GradScaler: {"scale", "_growth_tracker"},
}
_FROM_A_MODULE = (
    "it is taken from a live module, which would not be restored: pass the module itself, or "
    "clone the tensors if they should be independent of the module"
)


class RejectingHolder(Holder):
    """A holder that rejects every state, with `reason` as the error."""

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
            for cls, marks in _STATE_DICT_KEYS.items() if isinstance(value, dict) else ():
                if marks <= value.keys() and set(map(id, instances_of(cls))) - owners:
                    reason = (
                        f"it is a state_dict(), whose {cls.__name__} would not be restored: pass "
                        f"the {cls.__name__} itself, or an empty dict to read the saved state into"
                    )
                    holders[keys] = RejectingHolder(value, reason)
        if not any(map(is_dense, values.values())):
            return holders
        return holders | _module_holders(values, loaded, instances_of)


def _module_holders(
    values: Mapping[KeyPath, Any],
    loaded: Sequence[Holder],
    instances_of: Callable[[type], list[Any]],
) -> dict[KeyPath, Holder]:
    """Find holders for a live module's own tensors and whole state dicts. Refuse other views.

    Another view is ambiguous: it may stand for the module, or be the initial value of separate
    weights.
    """
    # A sharded parameter is not a Parameter instance, so it is found only through its module.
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
            if not all(_address(item) in live for item in value.values()):  # such as extra state
                return {keys: RejectingHolder(value, _FROM_A_MODULE)}
            names = [name for name, item in value.items() if _address(item) in shared]
            holders |= {(*keys, name): ParameterHolder(value[name]) for name in names}
            free -= shared  # a second state dict, such as an average, is a copy
        elif (address := _address(value)) in free:
            if id(value) not in own:
                return {keys: RejectingHolder(value, _FROM_A_MODULE)}
            holders[keys] = ParameterHolder(value)
            free.remove(address)
    return holders


def _addresses(values: Iterable[Any]) -> set[object]:
    return set(map(_address, values)) - {None}


def _address(value: Any) -> object:
    """The device and address of a tensor's memory, or None if `value` has no tensor memory."""
    tensor = value._local_tensor if is_dtensor(value) else value  # noqa: SLF001
    with suppress(RuntimeError):  # a subclass that only wraps other tensors
        if is_dense(tensor) and (pointer := tensor.data_ptr()):
            return tensor.device, pointer
    return None


LIVE = TorchLive()
