"""Normalizing padding: -100 in labels, and the pad token in tokens that may be decoded.

`Seq2SeqTrainer` pads labels with the pad token, and every Trainer pads predictions and inputs with
-100 when it joins batches or processes.
"""

from typing import Any

import torch

from xutils_torch.trainers.transformers_batches import PADDING
from xutils_torch.trainers.transformers_labels import are_sequences


def generates(trainer: Any) -> bool:
    return bool(getattr(trainer.args, "predict_with_generate", False))


def with_usual_padding(trainer: Any, batch: dict[str, Any]) -> dict[str, Any]:
    pad, batch = _pad_token(trainer), dict(batch)
    if pad is None:
        return batch
    for name in ("pred", "inputs"):
        if are_sequences(batch.get(name)):
            batch[name] = torch.where(batch[name] == PADDING, pad, batch[name])
    if generates(trainer) and are_sequences(batch["target"]):
        batch["target"] = _without_pad_tokens(batch["target"], pad, pad in _end_tokens(trainer))
    return batch


def aligned(trainer: Any, batch: dict[str, Any], shift: bool | None) -> dict[str, Any]:
    """Align generated tokens with their labels, and pad or cut them to the labels' length."""
    tokens, labels = batch["pred"], batch["target"]
    if not (are_sequences(tokens) and are_sequences(labels)):
        return batch
    if shift:
        raise ValueError("generated tokens already line up with their labels: drop shift=True")
    if getattr(trainer.model.config, "is_encoder_decoder", False):
        tokens = tokens[:, 1:]  # the decoder's start token, which no label has
    missing, pad = labels.shape[1] - tokens.shape[1], _pad_token(trainer)
    tokens = torch.nn.functional.pad(tokens, (0, missing), value=PADDING if pad is None else pad)
    return {**batch, "pred": tokens}


def _without_pad_tokens(labels: torch.Tensor, pad: int, also_ends_text: bool) -> torch.Tensor:
    """Replace trailing pad tokens by -100. Keep the first if it is also the end token."""
    is_real = (labels != pad) & (labels != PADDING)
    is_within = is_real.flip(1).cumsum(1).flip(1) > 0
    if also_ends_text:
        is_within = torch.nn.functional.pad(is_within[:, :-1], (1, 0), value=True)
    return torch.where(is_within, labels, PADDING)


def _pad_token(trainer: Any) -> int | None:
    """The token that `Seq2SeqTrainer` pads with."""
    tokenizer = trainer.processing_class
    token: int | None
    if hasattr(tokenizer, "pad_token_id"):
        token = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    else:
        token = getattr(getattr(trainer.model, "config", None), "pad_token_id", None)
    return token


def _end_tokens(trainer: Any) -> list[int | None]:
    ends = getattr(trainer.model.generation_config, "eos_token_id", None)
    ends = ends if isinstance(ends, (list, tuple)) else [ends]
    return [*ends, getattr(trainer.processing_class, "eos_token_id", None)]
