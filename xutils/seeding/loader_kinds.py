"""What can be told of a data loader without importing its library."""

from typing import Any

_OF_TORCH = ("torch.utils.data.", "torchdata.stateful_dataloader.")


def keeps_own_place(loader: Any) -> bool:
    """Whether the loader has state that is enough. That of its workers comes from the dataset."""
    has_workers = getattr(loader, "num_workers", 0) > 0
    return hasattr(loader, "state_dict") and (
        not has_workers or hasattr(loader.dataset, "state_dict")
    )


def iterator_has_state(loader: Any, state: Any) -> bool:
    """Whether the `state` of a `StatefulDataLoader` has the place of its dataset's iterator."""
    fetcher = state.get("fetcher_state") if _is_data_loader(loader) else None
    return fetcher is not None and fetcher.get("dataset_iter_state") is not None


def _is_data_loader(loader: Any) -> bool:
    return _has_base(loader, "DataLoader") and hasattr(loader, "batch_sampler")


def _has_base(value: Any, name: str) -> bool:
    return any(cls.__name__ == name for cls in type(value).__mro__)


def may_draw_its_order(loader: Any) -> bool:
    """Whether random numbers that this process draws in mid-epoch may choose the samples."""
    if not _is_data_loader(loader):
        return not keeps_own_place(loader)
    if keeps_own_place(loader) and not loader.num_workers and hasattr(loader.dataset, "state_dict"):
        return False  # a replay would not restore the dataset's state
    is_stream = _has_base(loader.dataset, "IterableDataset")
    samplers = [
        loader.sampler,
        loader.batch_sampler,
        getattr(loader.batch_sampler, "sampler", None),
    ]
    sources = [
        *([loader.dataset] if is_stream and not loader.num_workers else []),
        # torch's own samplers draw all that they need for an epoch's first batch.
        *(s for s in samplers if s is not None and not type(s).__module__.startswith(_OF_TORCH)),
    ]
    return any(not (keeps_own_place(loader) and hasattr(s, "state_dict")) for s in sources)


def generators_of(source: Any) -> list[Any]:
    """The generators that a loader and its samplers use in place of the global one, each once."""
    if source is None:
        return []
    found = [getattr(source, "generator", None)]
    for name in ("sampler", "batch_sampler"):
        found += generators_of(getattr(source, name, None))
    return list({id(each): each for each in found if hasattr(each, "get_state")}.values())
