"""Reading one checkpoint, on as many processes as wrote it or on another number."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xutils._comm import Communicator
from xutils._util import children
from xutils.backend import Array, backend_for
from xutils.serialization.checkpoint.agreement import together
from xutils.serialization.checkpoint.live import live_holders, refuse_ambiguous
from xutils.serialization.checkpoint.saving import checksum_of, file_of
from xutils.serialization.format import CheckpointError, DamagedError, MissingError, Reader, reading
from xutils.serialization.location import Local, Location
from xutils.serialization.tree import (
    CONTAINERS,
    Accessors,
    Sharded,
    decode,
    decode_tree,
    holder_of,
    is_array,
    materialize,
    node_of,
    restore,
    sharded_requests,
    storage_of,
    unread_tree,
)


def resume(comm: Communicator, path: Location, parts: dict[str, Any]) -> dict[str, Any]:
    """The restored parts. No process changes anything until all have read what they need."""
    with ExitStack() as files:
        with together(comm):
            checkpoint = _Checkpoint(files, path, comm)
            parts = checkpoint.without_new_generators(parts)
            saved, holders = checkpoint.own_tree(parts), live_holders(parts)
            if holders:
                refuse_ambiguous(holders, parts, checkpoint.whole_tree(), path)
            requests = sharded_requests(saved, parts, path) if checkpoint.checksums else {}
            if requests:
                checkpoint.verify_share_of_shards()
        with together(comm):
            checkpoint.load_shards(requests)
        restored = restore(saved, parts, path, stage=partial(together, comm), holders=holders)
    checkpoint.warn_of_other_count()
    return dict(restored)


class _Checkpoint:
    def __init__(self, files: ExitStack, path: Location, comm: Communicator) -> None:
        self._files, self._comm = files, comm
        self._main = files.enter_context(reading(path))
        record: Any = {"count": 1, "folder": "", "own": [], "files": {}}
        if "processes" in self._main.fields:
            record = decode(self._main, "processes")
        with self._main.parsing():
            self._count, self._own = int(record["count"]), list(record["own"])
            self._subfolder = path.parent / Path(record["folder"]).name
            self.checksums = dict(record["files"])
        self._not_matched: list[str] = []
        self._others: dict[int, Reader] = {}

    def without_new_generators(self, parts: dict[str, Any]) -> dict[str, Any]:
        """A process that is new keeps its random streams, which would else repeat process 0's."""
        if self._comm.size != self._count:
            own = [name for name in parts if name in self._own]
            self._not_matched = [name for name in own if not _merges(parts[name])]
        if self._comm.rank < self._count:
            return parts
        return {
            name: part
            for name, part in parts.items()
            if name not in self._own or not _is_generator(part)
        }

    def whole_tree(self) -> Any:
        """All of process 0's parts, of which no array is read."""
        return unread_tree(self._main)

    def own_tree(self, parts: dict[str, Any]) -> Any:
        rank, size = self._comm.rank, self._comm.size
        tree = self._tree_of(rank if rank < self._count else 0, parts)
        if size == self._count:
            return tree
        names = {name for name, part in parts.items() if _holds_merging_part(part)}
        ranks = range(rank, self._count, size) if names else ()
        inherited = [self._tree_of(other, names) for other in ranks]
        return self._with_shares_merged(tree, parts, inherited)

    def verify_share_of_shards(self) -> None:
        for name in sorted(self.checksums)[self._comm.rank :: self._comm.size]:
            path = self._shards_folder / name
            if not path.is_file() or checksum_of(path) != self.checksums[name]:
                raise DamagedError(f"cannot load {path}: it is missing or was altered")

    def load_shards(self, requests: Mapping[Sharded, Array]) -> None:
        for backend in sorted({stored.backend for stored in requests}):
            own = {stored: like for stored, like in requests.items() if stored.backend == backend}
            wanted = {stored.name: (stored.spec, like) for stored, like in own.items()}
            folder = self._shards_folder / backend
            shards = backend_for(backend).shards
            try:
                arrays = shards.load(folder, wanted)
            except (OSError, RuntimeError, ValueError) as error:
                raise CheckpointError(f"cannot load {folder}: {error}") from error
            for stored in own:
                stored.loaded.append(arrays[stored.name])

    def warn_of_other_count(self) -> None:
        if self._not_matched and self._comm.rank == 0:
            warnings.warn(
                f"the parts {self._not_matched} differed among the {self._count} processes that "
                f"saved them, and there are {self._comm.size} now: each has those of its rank, "
                "and a new one has those of process 0, but keeps its random generators",
                stacklevel=5,
            )

    @property
    def _shards_folder(self) -> Path:
        if not isinstance(self._subfolder, Local):
            raise CheckpointError(
                f"cannot load {self._main.path}: sharded arrays cannot be read from a URL; copy "
                "the step to a disk, or mount the bucket"
            )
        return self._subfolder.path

    def _tree_of(self, rank: int, parts: Any) -> dict[str, Any]:
        if rank == 0:
            return dict(decode_tree(self._main, parts))
        if rank not in self._others:
            try:
                self._others[rank] = self._files.enter_context(
                    reading(file_of(self._subfolder, rank))
                )
            except MissingError as error:
                raise DamagedError(str(error)) from error
        own = decode_tree(self._others[rank], parts, base=self._main)
        return {**decode_tree(self._main, [name for name in parts if name not in own]), **own}

    def _with_shares_merged(self, saved: Any, template: Any, inherited: list[Any]) -> Any:
        """Each saved process's samples go to exactly one of the present ones."""
        if _merges(template):
            try:
                return template.__merged_state__([materialize(state, None) for state in inherited])
            except (TypeError, ValueError) as error:
                owner = type(template).__name__
                raise CheckpointError(
                    f"{self._main.path} does not fit an {owner}: {error}"
                ) from error
        if not _holds_merging_part(template) or not isinstance(saved, (dict, list, tuple)):
            return saved
        branches, wanted = _branches(saved), _branches(template)
        for key in branches.keys() & wanted.keys():
            peers = [peer[key] for peer in map(_branches, inherited) if key in peer]
            branches[key] = self._with_shares_merged(branches[key], wanted[key], peers)
        return branches if isinstance(saved, dict) else type(saved)(branches.values())


def _branches(tree: Any) -> dict[Any, Any]:
    tree = node.content if (node := node_of(tree)) else tree
    return dict(children(tree) or ()) if type(tree) in CONTAINERS else {}


def _merges(part: Any) -> bool:
    """Whether the processes' states of `part` are shares of one whole, as a metric's are."""
    return hasattr(type(part), "__merged_state__")


def _holds_merging_part(tree: Any) -> bool:
    if _merges(tree):
        return True
    return holder_of(tree) is None and any(map(_holds_merging_part, _branches(tree).values()))


def _is_generator(part: Any) -> bool:
    return (
        isinstance(part, np.random.Generator)
        or isinstance(holder_of(part), Accessors)
        or (is_array(part) and "key" in storage_of(part).spec(part).traits)
    )
