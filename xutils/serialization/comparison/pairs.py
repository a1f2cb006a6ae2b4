"""The layers that are compared, and what their settings and weights show without a run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xutils.backend import Layer, Weights, path_of
from xutils.serialization.comparison.causes import weight_cause
from xutils.serialization.comparison.errors import (
    STAY,
    TO_FIRST,
    TO_LAST,
    Move,
    epsilon_of,
    error_of,
    moves_for,
)
from xutils.serialization.weights import (
    Convert,
    LayerPair,
    Plan,
    Rename,
    Transfer,
    above,
    converted,
    modernized,
    paired_layers,
    plan_for,
    renamed,
    tensor_of,
    tensors_of_model,
)


@dataclass
class Compared:
    """A layer of the model, with its counterpart."""

    pair: LayerPair
    moves: list[Move]
    weight_causes: list[str] = field(default_factory=list)
    is_rearranged: bool = False
    """Whether its weights are the reference's in another order, which may be meant."""
    is_converted: bool = False


@dataclass(frozen=True)
class Remark:
    """A difference outside the compared layers, which may explain one in the code of `scope`."""

    scope: str
    text: str


class Pairs:
    def __init__(self, ours: Weights, theirs: Weights, rename: Rename, convert: Convert) -> None:
        tensors = renamed(tensors_of_model(theirs), rename, ours.arrays, is_model=True)
        tensors = modernized(converted(tensors, convert), ours)
        plan = plan_for(ours, tensors, across=ours.library != theirs.library)
        paired = paired_layers(plan.pairs, ours.layers, theirs.layers)
        is_last = ours.library == "flax", theirs.library == "flax"
        self.move = {(True, False): TO_LAST, (False, True): TO_FIRST}.get(is_last, STAY)
        """It takes channels from their place in the reference's library to the model's."""
        self._ours = ours
        self._owners = {path_of(name) for name in ours.arrays}
        self._containers = {outer for path in self._owners for outer in above(path)}
        self.layers = self._outermost([pair for pair in paired if self._is_compared(pair)])
        if not self.layers:
            some = ", ".join([*ours.arrays][:3]), ", ".join([*theirs.arrays][:3])
            raise ValueError(
                "no layer of the model pairs with one of the reference: map the reference's names "
                "to the model's with rename=. The model has {}, and the reference {}".format(*some)
            )
        self.dtypes: set[np.dtype[Any]] = set()
        self.remarks = [
            Remark(path_of(pair.path), f"{pair.path}: {text}")
            for pair in paired
            if pair.path not in self.layers and self._layer_above(pair.path) is None
            for text in setting_causes(pair).values()
        ]
        self._check_weights(plan)
        self.unpaired = [name for name in plan.absent if self._layer_above(name) is None]
        self.unused = self._without_those_of_layers(plan.unused)

    def _is_compared(self, pair: LayerPair) -> bool:
        """A layer with a role, or one whose weights are all its own."""
        is_leaf = pair.path in self._owners and pair.path not in self._containers
        return bool(pair.layer.role or pair.source_layer.role or is_leaf)

    def _outermost(self, pairs: list[LayerPair]) -> dict[str, Compared]:
        """torch's attention is one call, so the projections in it are not compared."""
        paths = {pair.path for pair in pairs}
        return {
            pair.path: Compared(pair, moves_for(_role_of(pair).role, self.move))
            for pair in pairs
            if paths.isdisjoint(above(pair.path))
        }

    def _layer_above(self, name: str) -> Compared | None:
        return next((self.layers[path] for path in above(name) if path in self.layers), None)

    def _check_weights(self, plan: Plan) -> None:
        for transfer in plan.transfers:
            self._check_weight(transfer)
        for name, why in (plan.misfits | plan.turned).items():
            self._note(name, f"{name} does not fit: {why.replace('the source', 'the reference')}")
        for name in plan.absent:
            if self._layer_above(name):
                self._note(name, f"unloaded tensor: the reference has nothing for {name}")
        for pair in plan.pairs:
            if pair.is_converted and (layer := self._layer_above(pair.name)):
                layer.is_rearranged = layer.is_converted = True

    def _check_weight(self, transfer: Transfer) -> None:
        name, layout = transfer.name, transfer.layout
        ours = layout.to_torch(tensor_of(name, self._ours.arrays[name]).read())
        theirs = layout.to_torch(transfer.values())
        if not ours.ndim and not epsilon_of(ours.dtype):  # a count, such as that of batches
            return
        self.dtypes |= {ours.dtype, theirs.dtype}
        tolerance = max(epsilon_of(ours.dtype), epsilon_of(theirs.dtype))
        if error_of(ours, theirs) > tolerance:
            cause, is_rearranged = weight_cause(name, ours, theirs, tolerance)
            self._note(name, cause)
            if is_rearranged and (layer := self._layer_above(name)):
                layer.is_rearranged = True

    def _note(self, name: str, cause: str) -> None:
        if layer := self._layer_above(name):
            layer.weight_causes.append(cause)
        else:
            owner = path_of(name)
            self.remarks.append(
                Remark(owner if owner in self._containers else path_of(owner), cause)
            )

    def _without_those_of_layers(self, unused: list[str]) -> list[str]:
        """A tensor of a compared layer that the model lacks is a cause there."""
        by_source = {layer.pair.source_path: layer for layer in self.layers.values()}
        for name in unused:
            if layer := by_source.get(path_of(name)):
                layer.weight_causes.append(f"the model has no place for the reference's {name}")
        return [name for name in unused if path_of(name) not in by_source]


def setting_causes(pair: LayerPair) -> dict[str, str]:
    return {
        setting: f"{setting}: {ours} in the model, {theirs} in the reference"
        for setting, (ours, theirs) in pair.differences.items()
    }


def _role_of(pair: LayerPair) -> Layer:
    return pair.layer if pair.layer.role else pair.source_layer
