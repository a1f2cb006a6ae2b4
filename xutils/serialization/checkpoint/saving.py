"""Writing one checkpoint, from one process or several.

Process 0 writes the main file last. Before that, each other process writes the parts in which it
differs from process 0, and the frameworks write the sharded arrays. Those files go into a subfolder
that the main file names.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from xxhash import xxh3_64

from xutils._comm import Communicator
from xutils.backend import Backend
from xutils.serialization.checkpoint.coordination import FolderBarrier, fail_together
from xutils.serialization.checkpoint.folder import SUBFOLDER_PREFIX
from xutils.serialization.format import CHUNK_BYTES, CheckpointError
from xutils.serialization.location import Local, Location
from xutils.serialization.tree import Draft

_DONE = "done"


def rank_file(subfolder: Location, rank: int) -> Location:
    return subfolder / f"{rank:05d}.safetensors"


def checksum_of(path: Path) -> str:
    checksum = xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest()


@contextmanager
def wrap_shard_errors(verb: str, folder: object) -> Iterator[None]:
    """Re-raise the errors of a framework's sharded I/O as a `CheckpointError`."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise CheckpointError(f"cannot {verb} {folder}: {error}") from error


class PendingSave:
    """A save in progress.

    The constructor does the work that needs the live state or collectives. `write` does the rest,
    and can run in a background thread.
    """

    def __init__(self, comm: Communicator, draft: Draft, in_background: bool) -> None:
        self._comm, self._draft, self._in_background = comm, draft, in_background
        self.subfolder: Location | None = None
        if comm.size > 1 or draft.sharded:
            # A fresh name keeps an earlier save of this step intact until the main file changes.
            name = comm.broadcast(SUBFOLDER_PREFIX + os.urandom(6).hex())
            self.subfolder = draft.path.parent / name
            self._distribute(self.subfolder)
        if in_background:
            with fail_together(comm):
                draft.snapshot()

    def write(self, clean_up: Callable[[], None]) -> None:
        """Write the files. Process 0 calls `clean_up` once the checkpoint is complete."""
        comm = self._comm
        if self.subfolder is None or comm.size == 1:
            self._draft.write()
            clean_up()
        elif self._in_background:
            self._write_without_collectives(self.subfolder, clean_up)
        else:
            with fail_together(comm):
                if comm.rank:
                    self._draft.write()
            with fail_together(comm):
                if comm.rank == 0:
                    self._draft.write()
                    clean_up()

    def _write_without_collectives(self, subfolder: Location, clean_up: Callable[[], None]) -> None:
        barrier = FolderBarrier(subfolder, self._comm.rank)
        with barrier.reporting_failure():
            if self._comm.rank:
                self._draft.write()
                barrier.wait_for(lambda names: _DONE in names, "process 0")
            else:
                others = {rank_file(subfolder, rank).name for rank in range(1, self._comm.size)}
                barrier.wait_for(others.issubset, "the other processes")
                self._draft.write()
                clean_up()
                (subfolder / _DONE).write_marker()

    def _distribute(self, subfolder: Location) -> None:
        comm, draft = self._comm, self._draft
        with fail_together(comm):
            if draft.sharded and not isinstance(subfolder, Local):
                raise CheckpointError(
                    f"cannot save {draft.path}: arrays that are sharded across processes need a "
                    "folder that all of them have mounted, and cannot go to a URL"
                )
            summary = draft.summary() if comm.size > 1 else None
            if comm.rank == 0:
                with wrap_shard_errors("save", subfolder):
                    subfolder.make_folder()
        main_summary = comm.broadcast(summary)
        with fail_together(comm):
            if not subfolder.is_folder():
                raise CheckpointError(
                    f"cannot see {subfolder}, which process 0 made: all processes must share the "
                    "folder. To save from this process alone, pass local=True"
                )
            own_parts = draft.keep_differences(summary, main_summary) if comm.rank else []
        each = comm.gather(own_parts or None)
        checksums = self._write_shards(subfolder.path) if isinstance(subfolder, Local) else {}
        if comm.rank:
            draft.path = rank_file(subfolder, comm.rank)
        else:
            own = list(dict.fromkeys(name for names in each for name in names or ()))
            record = {"count": comm.size, "folder": subfolder.name, "own": own, "files": checksums}
            draft.add("processes", record)

    def _write_shards(self, subfolder: Path) -> dict[str, str]:
        """Write the sharded arrays, and return the files' checksums, which the frameworks omit."""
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
        with fail_together(comm), wrap_shard_errors("save", subfolder):
            for name, arrays in sharded.items():
                Backend(name).shards.check(arrays)
        for name, arrays in sorted(sharded.items()):
            with fail_together(comm), wrap_shard_errors("save", subfolder):
                Backend(name).shards.save(subfolder / name, arrays)
        paths = [path for path in subfolder.rglob("*") if path.is_file()] if comm.rank == 0 else []
        names = comm.broadcast([path.relative_to(subfolder).as_posix() for path in paths])
        with fail_together(comm):
            own = {name: checksum_of(subfolder / name) for name in names[comm.rank :: comm.size]}
        each: list[Mapping[str, str]] = comm.gather(own)
        return {name: checksum for checksums in each for name, checksum in checksums.items()}
