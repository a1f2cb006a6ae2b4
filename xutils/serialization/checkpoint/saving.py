"""Writing one checkpoint, from one process or several.

Process 0 writes the main file, last. Before that, each other process writes what it holds
differently, and the frameworks write the sharded arrays, into a subfolder that the main
file names.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from xutils._comm import Communicator
from xutils.backend import Backend
from xutils.serialization.checkpoint.agreement import FolderBarrier, together
from xutils.serialization.checkpoint.folder import SUBFOLDER_PREFIX
from xutils.serialization.format import CHUNK_BYTES, CheckpointError
from xutils.serialization.location import Local, Location
from xutils.serialization.tree import Draft

_DONE = "done"


def file_of(subfolder: Location, rank: int) -> Location:
    return subfolder / f"{rank:05d}.safetensors"


def checksum_of(path: Path) -> str:
    checksum = xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest()


class Saving:
    """Making it does all that needs the live state and the other processes; `write` is the rest."""

    def __init__(self, comm: Communicator, draft: Draft, in_background: bool) -> None:
        self._comm, self._draft, self._in_background = comm, draft, in_background
        self.subfolder: Location | None = None
        if comm.size > 1 or draft.sharded:
            # A new name, so that saving a step again spoils nothing until the main file changes.
            name = comm.broadcast(SUBFOLDER_PREFIX + os.urandom(6).hex())
            self.subfolder = draft.path.parent / name
            self._share_out(self.subfolder)
        if in_background:
            with together(comm):
                draft.snapshot()

    def write(self, tidy: Callable[[], None]) -> None:
        """Process 0 calls `tidy` once the checkpoint counts."""
        comm = self._comm
        if self.subfolder is None or comm.size == 1:
            self._draft.write()
            tidy()
        elif self._in_background:
            self._write_without_collectives(self.subfolder, tidy)
        else:
            with together(comm):
                if comm.rank:
                    self._draft.write()
            with together(comm):
                if comm.rank == 0:
                    self._draft.write()
                    tidy()

    def _write_without_collectives(self, subfolder: Location, tidy: Callable[[], None]) -> None:
        barrier = FolderBarrier(subfolder, self._comm.rank)
        with barrier.reporting_failure():
            if self._comm.rank:
                self._draft.write()
                barrier.wait_for(lambda names: _DONE in names, "process 0")
            else:
                others = {file_of(subfolder, rank).name for rank in range(1, self._comm.size)}
                barrier.wait_for(others.issubset, "the other processes")
                self._draft.write()
                tidy()
                (subfolder / _DONE).mark()

    def _share_out(self, subfolder: Location) -> None:
        comm, draft = self._comm, self._draft
        with together(comm):
            if draft.sharded and not isinstance(subfolder, Local):
                raise CheckpointError(
                    f"cannot save {draft.path}: arrays that are sharded across processes need a "
                    "folder that all of them have mounted, and cannot go to a URL"
                )
            summary = draft.summary() if comm.size > 1 else None
            if comm.rank == 0:
                _guarded(subfolder, subfolder.make_folder)
        main_summary = comm.broadcast(summary)
        with together(comm):
            if not subfolder.is_folder():
                raise CheckpointError(
                    f"cannot see {subfolder}, which process 0 made: all processes must share the "
                    "folder. For one of this process alone, pass local=True"
                )
            own_parts = draft.drop_what_matches(summary, main_summary) if comm.rank else []
        each = comm.gather(own_parts or None)
        checksums = self._write_shards(subfolder.path) if isinstance(subfolder, Local) else {}
        if comm.rank:
            draft.path = file_of(subfolder, comm.rank)
        else:
            own = list(dict.fromkeys(name for names in each for name in names or ()))
            record = {"count": comm.size, "folder": subfolder.name, "own": own, "files": checksums}
            draft.add("processes", record)

    def _write_shards(self, subfolder: Path) -> dict[str, str]:
        """Give the checksums of the files, since the frameworks keep none of their contents."""
        comm, sharded = self._comm, self._draft.sharded
        terms = {
            name: f"{array.dtype} {tuple(array.shape)}"
            for backend, arrays in sharded.items()
            for name, array in arrays.items()
            if len(Backend(backend).collectives.ranks_of(array)) == comm.size
        }
        comm.meet(terms | {f"sharded {backend} state": "present" for backend in sharded})
        if not sharded:
            return {}
        with together(comm):
            for name, arrays in sharded.items():
                _guarded(subfolder, Backend(name).shards.check, arrays)
        for name, arrays in sorted(sharded.items()):
            with together(comm):
                _guarded(subfolder, Backend(name).shards.save, subfolder / name, arrays)
        paths = [path for path in subfolder.rglob("*") if path.is_file()] if comm.rank == 0 else []
        names = comm.broadcast([path.relative_to(subfolder).as_posix() for path in paths])
        with together(comm):
            own = {name: checksum_of(subfolder / name) for name in names[comm.rank :: comm.size]}
        each: list[Mapping[str, str]] = comm.gather(own)
        return {name: checksum for checksums in each for name, checksum in checksums.items()}


def _guarded(subfolder: object, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        function(*arguments)
    except (OSError, RuntimeError, ValueError) as error:
        raise CheckpointError(f"cannot save {subfolder}: {error}") from error
