"""Inspecting a data loader without importing its library."""

from typing import Any

_BUILT_IN = ("torch.utils.data.", "torchdata.stateful_dataloader.")


def has_full_state(loader: Any) -> bool:
    """Whether the loader's `state_dict` is enough to resume. Workers need the dataset's too."""
    has_workers = getattr(loader, "num_workers", 0) > 0
    return hasattr(loader, "state_dict") and (
        not has_workers or hasattr(loader.dataset, "state_dict")
    )


def has_iterator_state(loader: Any, state: Any) -> bool:
    """Whether a `StatefulDataLoader`'s `state` includes the position of its dataset's iterator."""
    fetcher = state.get("fetcher_state") if _is_data_loader(loader) else None
    return fetcher is not None and fetcher.get("dataset_iter_state") is not None


def _is_data_loader(loader: Any) -> bool:
    return _has_base(loader, "DataLoader") and hasattr(loader, "batch_sampler")


def _has_base(value: Any, name: str) -> bool:
    return any(cls.__name__ == name for cls in type(value).__mro__)


def has_random_order(loader: Any) -> bool:
    """Whether the sample order may depend on random numbers drawn in mid-epoch, in this process."""
    if not _is_data_loader(loader):
        return not has_full_state(loader)
    if has_full_state(loader) and not loader.num_workers and hasattr(loader.dataset, "state_dict"):
        return False  # a replay would not restore the dataset's state
    is_stream = _has_base(loader.dataset, "IterableDataset")
    batch_sampler = loader.batch_sampler
    samplers = [loader.sampler, batch_sampler, getattr(batch_sampler, "sampler", None)]
    sources = [
        *([loader.dataset] if is_stream and not loader.num_workers else []),
        # torch's own samplers make all their draws before an epoch's first batch.
        *(s for s in samplers if s is not None and not type(s).__module__.startswith(_BUILT_IN)),
    ]
    return any(not (has_full_state(loader) and hasattr(s, "state_dict")) for s in sources)
