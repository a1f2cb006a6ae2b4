"""Building the arguments of `Evaluator.update` from labels in Hugging Face's format."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from xutils._util import tree_leaves
from xutils_torch.trainers.transformers_batches import PADDING


def arguments_of(
    batch: dict[str, Any], shift: bool | None, step: Callable[..., Mapping[str, Any]] | None
) -> dict[str, Any]:
    pred, target = batch["pred"], _shifted(batch["target"]) if shift else batch["target"]
    inputs = {"inputs": batch["inputs"]} if "inputs" in batch else {}
    given = {"pred": pred, "target": target} if step is None else step(pred, target, **inputs)
    if not isinstance(given, Mapping):
        raise ValueError(
            f'step must return a dict, as in {{"pred": ..., "target": ...}}, got a '
            f"{type(given).__name__}"
        )
    if shift is None and any(map(are_sequences, tree_leaves(given.get("target")))):
        raise ValueError(
            "the labels are sequences, which may need shifting: pass shift=True if each position "
            "predicts the next label, as in a causal language model, or else shift=False"
        )
    return dict(given) if "mask" in given else {**given, "mask": _unpadded(given.get("target"))}


def _shifted(labels: Any) -> torch.Tensor:
    """Shift the labels rather than the logits, which would have to be copied."""
    if not are_sequences(labels):
        raise ValueError("shift=True is for labels that are integers of shape (batch, length)")
    return torch.nn.functional.pad(labels[:, 1:], (0, 1), value=PADDING)


def _unpadded(labels: Any) -> torch.Tensor | None:
    if not any(_may_be_padded(part) and (part == PADDING).any() for part in tree_leaves(labels)):
        return None
    if isinstance(labels, torch.Tensor) and not labels.is_floating_point():
        return labels != PADDING
    raise ValueError(
        f"the labels hold {PADDING}, which may be padding or a value, since they are not one "
        'integer tensor: return a "mask" from step=, or "mask": None if all labels count'
    )


def _may_be_padded(labels: Any) -> bool:
    is_signed = isinstance(labels, torch.Tensor) and labels.is_signed()
    return is_signed and (labels.ndim > 1 or not labels.is_floating_point())


def are_sequences(labels: Any) -> bool:
    return _may_be_padded(labels) and labels.ndim == 2 and not labels.is_floating_point()
