"""Choosing the layers to compare, and checking their settings and weights without a run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xutils.backend import Role, Weights, path_of
from xutils.serialization.comparison.causes import weight_cause
from xutils.serialization.comparison.measuring import (
    STAY,
    TO_FIRST,
    TO_LAST,
    Move,
    epsilon_of,
    moves_for,
    relative_error,
)
from xutils.serialization.weights import (
    Convert,
    LayerPair,
    Plan,
    Rename,
    Transfer,
    ancestors,
    converted,
    modernized,
    paired_layers,
    plan_for,
    renamed,
    tensor_of,
    tensors_of_model,
)


@dataclass
class ComparedLayer:
    """A layer of the model, with its counterpart."""

    pair: LayerPair
    moves: list[Move]
    weight_causes: list[str] = field(default_factory=list)
    is_rearranged: bool = False
    """Whether its weights are a permutation of the reference's, which may be intended."""
    is_converted: bool = False

    @property
    def may_follow_flatten(self) -> bool:
        """Whether its weight may have been reordered for an input that is flattened otherwise."""
        return self.is_rearranged and self.pair.role == Role.LINEAR


@dataclass(frozen=True)
class Remark:
    """A difference outside the compared layers, which may explain a finding in module `scope`."""

    scope: str
    text: str


class Pairs:
    """The paired layers of a model and its reference, with the differences in their weights."""

    def __init__(self, ours: Weights, theirs: Weights, rename: Rename, convert: Convert) -> None:
        tensors = renamed(tensors_of_model(theirs), rename, ours.arrays, is_model=True)
        tensors = modernized(converted(tensors, convert), ours)
        plan = plan_for(ours, tensors, cross_library=ours.library != theirs.library)
        paired = paired_layers(plan.pairs, ours.layers, theirs.layers)
        is_last = ours.library == "flax", theirs.library == "flax"
        self.move = {(True, False): TO_LAST, (False, True): TO_FIRST}.get(is_last, STAY)
        """Moves the channel axis from the reference's convention to the model's."""
        self._ours = ours
        self._owners = {path_of(name) for name in ours.arrays}
        self._containers = {outer for path in self._owners for outer in ancestors(path)}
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
        self.unused = self._report_unused(plan.unused)

    def _is_compared(self, pair: LayerPair) -> bool:
        """Whether the layer has a known role, or has weights and no sublayers with weights."""
        is_leaf = pair.path in self._owners and pair.path not in self._containers
        return bool(pair.role or is_leaf)

    def _outermost(self, pairs: list[LayerPair]) -> dict[str, ComparedLayer]:
        """Keep the outermost layers. torch's attention never calls its projections."""
        paths = {pair.path for pair in pairs}
        return {
            pair.path: ComparedLayer(pair, moves_for(pair.role, self.move))
            for pair in pairs
            if paths.isdisjoint(ancestors(pair.path))
        }

    def _layer_above(self, name: str) -> ComparedLayer | None:
        return next((self.layers[path] for path in ancestors(name) if path in self.layers), None)

    def _check_weights(self, plan: Plan) -> None:
        for transfer in plan.transfers:
            self._check_weight(transfer)
        for name, why in (plan.mismatches | plan.transposed).items():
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
        if not ours.ndim and not epsilon_of(ours.dtype):  # a counter, such as num_batches_tracked
            return
        self.dtypes |= {ours.dtype, theirs.dtype}
        tolerance = max(epsilon_of(ours.dtype), epsilon_of(theirs.dtype))
        if relative_error(ours, theirs) > tolerance:
            cause, is_rearranged = weight_cause(name, ours, theirs, tolerance)
            self._note(name, cause)
            if is_rearranged and (layer := self._layer_above(name)):
                layer.is_rearranged = True

    def _note(self, name: str, cause: str) -> None:
        if layer := self._layer_above(name):
            layer.weight_causes.append(cause)
        else:
            owner = path_of(name)
            scope = owner if owner in self._containers else path_of(owner)
            self.remarks.append(Remark(scope, cause))

    def _report_unused(self, unused: list[str]) -> list[str]:
        """Report each unused tensor of a compared layer at that layer, and return the others."""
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
