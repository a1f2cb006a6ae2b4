"""Reading one checkpoint, possibly on a different number of processes than wrote it."""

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
from xutils.serialization.checkpoint.coordination import fail_together
from xutils.serialization.checkpoint.live_state import live_holders, refuse_ambiguous
from xutils.serialization.checkpoint.saving import checksum_of, rank_file, wrap_shard_errors
from xutils.serialization.format import (
    CheckpointError,
    DamagedError,
    MissingError,
    Reader,
    open_reader,
)
from xutils.serialization.location import Local, Location
from xutils.serialization.tree import (
    CONTAINERS,
    AccessorHolder,
    StoredArray,
    decode,
    decode_tree,
    holder_of,
    is_array,
    lazy_tree,
    materialize,
    node_of,
    restore,
    sharded_requests,
    storage_of,
)


def resume(comm: Communicator, path: Location, parts: dict[str, Any]) -> dict[str, Any]:
    """Return the restored parts. No process changes anything until all have finished reading."""
    with ExitStack() as files:
        with fail_together(comm):
            checkpoint = _Checkpoint(files, path, comm)
            parts = checkpoint.without_new_generators(parts)
            saved, holders = checkpoint.own_tree(parts), live_holders(parts)
            if holders:
                refuse_ambiguous(holders, parts, lazy_tree(checkpoint.main), path)
            requests = sharded_requests(saved, parts, path) if checkpoint.checksums else {}
            if requests:
                checkpoint.verify_share_of_shards()
        with fail_together(comm):
            checkpoint.load_shards(requests)
        restored = restore(saved, parts, path, stage=partial(fail_together, comm), holders=holders)
    checkpoint.warn_if_resized()
    return dict(restored)


class _Checkpoint:
    def __init__(self, files: ExitStack, path: Location, comm: Communicator) -> None:
        self._files, self._comm = files, comm
        self.main = files.enter_context(open_reader(path))
        record: Any = {"count": 1, "folder": "", "own": [], "files": {}}
        if "processes" in self.main.fields:
            record = decode(self.main, "processes")
        with self.main.parsing():
            self._count, self._own = int(record["count"]), list(record["own"])
            self._subfolder = path.parent / Path(record["folder"]).name
            self.checksums = dict(record["files"])
        self._per_rank: list[str] = []
        self._others: dict[int, Reader] = {}

    def without_new_generators(self, parts: dict[str, Any]) -> dict[str, Any]:
        """Leave out the RNGs on a rank that did not save, where they would repeat process 0's."""
        if self._comm.size != self._count:
            own = [name for name in parts if name in self._own]
            self._per_rank = [name for name in own if not _is_mergeable(parts[name])]
        own = self._own if self._comm.rank >= self._count else []
        return {name: x for name, x in parts.items() if not (name in own and _is_generator(x))}

    def own_tree(self, parts: dict[str, Any]) -> Any:
        rank, size = self._comm.rank, self._comm.size
        tree = self._tree_of(rank if rank < self._count else 0, parts)
        if size == self._count:
            return tree
        names = {name for name, part in parts.items() if _contains_mergeable(part)}
        ranks = range(rank, self._count, size) if names else ()
        inherited = [self._tree_of(other, names) for other in ranks]
        return self._with_shares_merged(tree, parts, inherited)

    def verify_share_of_shards(self) -> None:
        for name in sorted(self.checksums)[self._comm.rank :: self._comm.size]:
            path = self._shards_folder / name
            if not path.is_file():
                raise DamagedError(f"cannot load {path}: it is missing")
            if checksum_of(path) != self.checksums[name]:
                raise DamagedError(f"cannot load {path}: it was altered after it was saved")

    def load_shards(self, requests: Mapping[StoredArray, Array]) -> None:
        for backend in sorted({stored.backend for stored in requests}):
            own = {stored: like for stored, like in requests.items() if stored.backend == backend}
            wanted = {stored.name: (stored.spec, like) for stored, like in own.items()}
            folder = self._shards_folder / backend
            shards = backend_for(backend).shards
            with wrap_shard_errors("load", folder):
                arrays = shards.load(folder, wanted)
            for stored in own:
                stored.loaded.append(arrays[stored.name])

    def warn_if_resized(self) -> None:
        if self._per_rank and self._comm.rank == 0:
            warnings.warn(
                f"the parts {self._per_rank} differed among the {self._count} processes that "
                f"saved them, and there are {self._comm.size} now: each process gets the parts of "
                "its rank. A new rank gets process 0's, but keeps its own random generators",
                stacklevel=5,
            )

    @property
    def _shards_folder(self) -> Path:
        if not isinstance(self._subfolder, Local):
            raise CheckpointError(
                f"cannot load {self.main.path}: sharded arrays cannot be read from a URL; copy "
                "the step to a disk, or mount the bucket"
            )
        return self._subfolder.path

    def _tree_of(self, rank: int, parts: Any) -> dict[str, Any]:
        if rank == 0:
            return dict(decode_tree(self.main, parts))
        if rank not in self._others:
            file = rank_file(self._subfolder, rank)
            try:
                self._others[rank] = self._files.enter_context(open_reader(file))
            except MissingError as error:
                raise DamagedError(str(error)) from error
        own = decode_tree(self._others[rank], parts, base=self.main)
        return {**decode_tree(self.main, [name for name in parts if name not in own]), **own}

    def _with_shares_merged(self, saved: Any, template: Any, inherited: list[Any]) -> Any:
        """Merge the metrics' states, so that each saved rank's samples go to one current rank."""
        if _is_mergeable(template):
            try:
                return template.__merged_state__([materialize(state, None) for state in inherited])
            except (TypeError, ValueError) as error:
                message = f"{self.main.path} does not fit an {type(template).__name__}: {error}"
                raise CheckpointError(message) from error
        if not _contains_mergeable(template) or not isinstance(saved, (dict, list, tuple)):
            return saved
        branches, wanted = _branches(saved), _branches(template)
        for key in branches.keys() & wanted.keys():
            peers = [peer[key] for peer in map(_branches, inherited) if key in peer]
            branches[key] = self._with_shares_merged(branches[key], wanted[key], peers)
        return branches if isinstance(saved, dict) else type(saved)(branches.values())


def _branches(tree: Any) -> dict[Any, Any]:
    tree = node.content if (node := node_of(tree)) else tree
    return dict(children(tree) or ()) if type(tree) in CONTAINERS else {}


def _is_mergeable(part: Any) -> bool:
    """Whether each process holds a share of the state of `part`, as for a metric."""
    return hasattr(type(part), "__merged_state__")


def _contains_mergeable(tree: Any) -> bool:
    if _is_mergeable(tree):
        return True
    return holder_of(tree) is None and any(map(_contains_mergeable, _branches(tree).values()))


def _is_generator(part: Any) -> bool:
    return (
        isinstance(part, np.random.Generator)
        or isinstance(holder_of(part), AccessorHolder)
        or (is_array(part) and "key" in storage_of(part).spec(part).traits)
    )
