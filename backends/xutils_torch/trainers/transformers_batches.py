"""Extracting each sample exactly once from what Hugging Face's Trainer gives `compute_metrics`."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.data_loader import BatchSamplerShard, DataLoaderDispatcher

from xutils._util import is_array, tree_leaves, tree_map

PADDING = -100


def running_pass(trainer: Any) -> object:
    """A value that identifies the current evaluation pass, or None without `batch_eval_metrics`."""
    if not trainer.args.batch_eval_metrics:
        return None
    loader, state = trainer.callback_handler.eval_dataloader, trainer.accelerator.gradient_state
    if loader is None or loader is not state.active_dataloader:
        raise ValueError(
            "batch_eval_metrics finds the last batch only in a loader that accelerate prepared: "
            "have get_eval_dataloader return trainer.accelerator.prepare(loader), and give each "
            "Trainer a TransformersMetrics of its own"
        )
    # Persistent workers reuse one loader. accelerate lists it once more for each interrupted pass.
    return weakref.ref(loader), loader.iteration, state.dataloader_references.count(loader)


def batches_in(trainer: Any, prediction: Any, is_last: bool) -> Iterator[dict[str, Any]]:
    """Yield dicts of tensors with the keys "pred", "target" and optionally "inputs"."""
    args, accelerator = trainer.args, trainer.accelerator
    parts = {"pred": prediction.predictions, "target": prediction.label_ids}
    if prediction.inputs is not None:
        streams = args.batch_eval_metrics
        parts["inputs"] = _main_input(trainer, prediction.inputs) if streams else prediction.inputs
    batches = [parts]
    if not (args.batch_eval_metrics or args.eval_do_concat_batches):
        batches = [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]
    for number, batch in enumerate(batches, 1):
        batch = tree_map(lambda x: torch.as_tensor(x) if is_array(x) else x, batch)
        if accelerator.num_processes > 1:
            batch = _without_repeats(trainer, batch, is_last and number == len(batches))
        yield batch


def _main_input(trainer: Any, inputs: Any) -> Any:
    """Gather the main input, which the Trainer leaves ungathered under `batch_eval_metrics`."""
    own = inputs[getattr(trainer.model, "main_input_name", "input_ids")]
    accelerator = trainer.accelerator
    return accelerator.gather(accelerator.pad_across_processes(own, dim=1, pad_index=PADDING))


def _without_repeats(trainer: Any, batch: dict[str, Any], is_last: bool) -> Any:
    """Drop the repeats that pad the last batch, which `Seq2SeqTrainer` leaves in."""
    loader = trainer.callback_handler.eval_dataloader
    full = _global_batch_size(trainer, loader)
    in_last = loader.remainder if is_last and loader.remainder > 0 else full
    filled = in_last + -in_last % trainer.accelerator.num_processes  # a dispatcher's padding

    def real_rows(tensor: torch.Tensor) -> torch.Tensor:
        before, last = divmod(len(tensor) - 1, full)
        if last + 1 not in (in_last, filled, full):
            raise ValueError(_NOT_BY_SAMPLE)
        return tensor[: before * full + in_last]

    batch = tree_map(real_rows, batch)
    lengths = {len(tensor) for tensor in tree_leaves(batch)}
    if len(lengths) > 1 or (not is_last and lengths != {full}):
        raise ValueError(_NOT_BY_SAMPLE)
    return batch


_NOT_BY_SAMPLE = (
    "under several processes the first axis of the predictions and labels must be the samples, or "
    "the repeats cannot be left out: flatten them in step=, not in the model, the collator "
    "or preprocess_logits_for_metrics"
)


def _global_batch_size(trainer: Any, loader: Any) -> int:
    """The rows of a full batch over all processes. Raise if accelerate cannot count the repeats."""
    processes, sampler = trainer.accelerator.num_processes, getattr(loader, "batch_sampler", None)
    if trainer.args.eval_use_gather_object:
        raise ValueError("eval_use_gather_object=True mixes up samples and outputs: turn it off")
    if getattr(loader, "num_workers", 0) and not loader.in_order:
        raise ValueError("the repeated samples must come last: set dataloader_in_order=True")
    if size := getattr(sampler, "batch_size", None):
        if isinstance(loader, DataLoaderDispatcher) and loader.submesh_tp is None:
            return int(size if loader.split_batches else size * processes)
        if _covers_dataset(sampler, loader.dataset, processes):
            return int(loader.total_batch_size)
    raise ValueError(
        "cannot tell which samples this loader gives to several processes: use a fixed batch size, "
        "a sampler of the whole dataset and data parallelism alone, and for an IterableDataset, "
        "dispatch_batches=True"
    )


def _covers_dataset(sampler: Any, dataset: Any, processes: int) -> bool:
    """Whether the sampler covers the dataset, from whose length accelerate counts the repeats."""
    if not isinstance(sampler, BatchSamplerShard) or sampler.num_processes != processes:
        return False
    return len(getattr(sampler.batch_sampler, "sampler", dataset)) == len(dataset)
