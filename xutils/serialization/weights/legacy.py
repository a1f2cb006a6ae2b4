"""Tensors that an earlier form of the model's own layers named or split otherwise."""

from dataclasses import replace

from xutils.backend import ArraySpec, Unread, Weights
from xutils.serialization.weights.matching import Plan
from xutils.serialization.weights.tensors import Tensor, Tensors, tensor_of


def modernized(tensors: Tensors, weights: Weights) -> Tensors:
    """The tensors as the model has them today. What `convert` made for a weight stays as it is."""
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
        found[name] = tensor.called(name) if is_moved else tensor
    if found.keys() & done.keys():
        return tensors
    # Files are read fastest in their own order.
    places = {tensor.read: place for place, tensor in enumerate(tensors.values())}

    def place(item: tuple[str, Tensor]) -> int:
        return places.get(item[1].read, len(places))

    return dict(sorted((found | done).items(), key=place))


def without_unsaved(plan: Plan, weights: Weights) -> Plan:
    """A weight that the model computes, and leaves out of its files, is not missing."""
    unsaved = set(filter(weights.is_never_saved, plan.absent))
    return replace(
        plan,
        absent=[name for name in plan.absent if name not in unsaved],
        missing=[name for name in plan.missing if name not in unsaved],
    )
