"""Reading tensors that an earlier version of a model's layers named or split differently."""

from dataclasses import replace

from xutils.backend import ArraySpec, Unread, Weights
from xutils.serialization.weights.matching import Plan
from xutils.serialization.weights.tensors import Tensors, tensor_of


def modernized(tensors: Tensors, weights: Weights) -> Tensors:
    """Convert the tensors to the model's current names. Results of `convert` are left alone."""
    done = {n: t for n, t in tensors.items() if t.is_converted and n in weights.arrays}
    unread = {
        name: Unread(ArraySpec(tensor.dtype, tensor.shape), tensor.read)
        for name, tensor in tensors.items()
        if name not in done
    }
    originals = {each: tensors[name] for name, each in unread.items()}
    found: Tensors = {}
    for name, each in weights.modernized(unread).items():
        tensor = originals.get(each) or tensor_of(name, each)
        is_moved = name in weights.arrays and tensors.get(name) is not tensor
        found[name] = tensor.with_name(name) if is_moved else tensor
    if found.keys() & done.keys():
        return tensors
    # Keep the file's order, in which it is read fastest.
    places = {tensor.read: place for place, tensor in enumerate(tensors.values())}
    ordered = sorted((found | done).items(), key=lambda item: places.get(item[1].read, len(places)))
    return dict(ordered)


def without_unsaved(plan: Plan, weights: Weights) -> Plan:
    """Do not count as missing the weights that the model computes and never saves."""
    unsaved = set(filter(weights.is_never_saved, plan.absent))
    return replace(
        plan,
        absent=[name for name in plan.absent if name not in unsaved],
        missing=[name for name in plan.missing if name not in unsaved],
    )
