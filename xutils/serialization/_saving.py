"""Writing one checkpoint, from one process or several.

Process 0 writes the main file, last. Before that, each other process writes what it holds
differently, and the frameworks write the sharded arrays, into an annex: a folder named in the
main file.
"""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from xutils.backend import Backend
from xutils.distributed._world import World
from xutils.serialization._container import CHUNK_BYTES
from xutils.serialization._encoding import Draft
from xutils.serialization._errors import CheckpointError
from xutils.serialization._team import Noticeboard, together

ANNEX = "processes-"
_DONE = "done"


def file_of(annex: Path, rank: int) -> Path:
    return annex / f"{rank:05d}.safetensors"


def checksum_of(path: Path) -> str:
    checksum = xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest()


def remove_annexes(folder: Path, keep: Path | None = None) -> None:
    for annex in folder.glob(f"{ANNEX}{'[0-9a-f]' * 12}"):
        if annex != keep:
            shutil.rmtree(annex)


class Saving:
    """Making it does all that needs the live state and the other processes; `write` is the rest."""

    def __init__(self, world: World, draft: Draft, in_background: bool) -> None:
        self._world, self._draft, self._in_background = world, draft, in_background
        self.annex: Path | None = None
        if world.size > 1 or draft.sharded:
            # A new name, so that saving a step again spoils nothing until the main file changes.
            name = world.broadcast(ANNEX + os.urandom(6).hex())
            self.annex = Path(draft.path).parent / name
            self._share_out(self.annex)
        if in_background:
            with together(world):
                draft.snapshot()

    def write(self, tidy: Callable[[], None]) -> None:
        """Process 0 calls `tidy` once the checkpoint counts."""
        world = self._world
        if self.annex is None or world.size == 1:
            self._draft.write()
            tidy()
        elif self._in_background:
            self._write_without_collectives(self.annex, tidy)
        else:
            with together(world):
                if world.rank:
                    self._draft.write()
            with together(world):
                if world.rank == 0:
                    self._draft.write()
                    tidy()

    def _write_without_collectives(self, annex: Path, tidy: Callable[[], None]) -> None:
        board = Noticeboard(annex, self._world.rank)
        with board.reporting_failure():
            if self._world.rank:
                self._draft.write()
                board.wait_for(lambda names: _DONE in names, "process 0")
            else:
                others = {file_of(annex, rank).name for rank in range(1, self._world.size)}
                board.wait_for(others.issubset, "the other processes")
                self._draft.write()
                tidy()
                (annex / _DONE).touch()

    def _share_out(self, annex: Path) -> None:
        world, draft = self._world, self._draft
        with together(world):
            summary = draft.summary() if world.size > 1 else None
            if world.rank == 0:
                _guarded(annex, lambda: annex.mkdir(parents=True))
        main_summary = world.broadcast(summary)
        with together(world):
            if not annex.is_dir():
                raise CheckpointError(
                    f"cannot see {annex}, which process 0 made: all processes must share the "
                    "folder. For one of this process alone, pass local=True"
                )
            own_parts = draft.drop_what_matches(summary, main_summary) if world.rank else []
        each = world.gather(own_parts or None)
        checksums = self._write_shards(annex)
        if world.rank:
            draft.path = file_of(annex, world.rank)
        else:
            own = list(dict.fromkeys(name for names in each for name in names or ()))
            record = {"count": world.size, "folder": annex.name, "own": own, "files": checksums}
            draft.add("processes", record)

    def _write_shards(self, annex: Path) -> dict[str, str]:
        """Give the checksums of the files, since the frameworks keep none of their contents."""
        world, sharded = self._world, self._draft.sharded
        terms = {
            name: f"{array.dtype} {tuple(array.shape)}"
            for backend, arrays in sharded.items()
            for name, array in arrays.items()
            if len(Backend(backend).collectives.holders(array)) == world.size
        }
        world.meet(terms | {f"sharded {backend} state": "present" for backend in sharded})
        if not sharded:
            return {}
        with together(world):
            for name, arrays in sharded.items():
                _guarded(annex, Backend(name).shards.check, arrays)
        for name, arrays in sorted(sharded.items()):
            with together(world):
                _guarded(annex, Backend(name).shards.save, annex / name, arrays)
        paths = [path for path in annex.rglob("*") if path.is_file()] if world.rank == 0 else []
        names = world.broadcast([path.relative_to(annex).as_posix() for path in paths])
        with together(world):
            own = {name: checksum_of(annex / name) for name in names[world.rank :: world.size]}
        each: list[Mapping[str, str]] = world.gather(own)
        return {name: checksum for checksums in each for name, checksum in checksums.items()}


def _guarded(annex: Path, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        function(*arguments)
    except (OSError, RuntimeError, ValueError) as error:
        raise CheckpointError(f"cannot save {annex}: {error}") from error
