"""The processes that save or restore one checkpoint, and fail together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from xutils._comm import Communicator, peer_timeout
from xutils.serialization.format import CheckpointError, DamagedError, MissingError
from xutils.serialization.location import Location

_KINDS = (MissingError, CheckpointError, DamagedError)  # of several, the earliest is raised
_FAILED = "failed-"


@contextmanager
def together(comm: Communicator) -> Iterator[None]:
    """No process leaves the block before all have done it. If one fails, all raise.

    They raise a `DamagedError` only all together, so all go on to an older checkpoint or none.
    """
    own: Exception | None = None
    try:
        yield
    except Exception as error:
        if comm.size == 1:
            raise
        own = error
    kind = _KINDS.index(type(own)) if type(own) in _KINDS else _KINDS.index(CheckpointError)
    reports = comm.gather(own and [kind, comm.rank, str(own)])
    if failures := [report for report in reports if report]:
        worst, rank, message = min(failures)
        if own is not None and kind == worst:
            raise own
        raise _KINDS[worst](f"on process {rank}: {message}")


class FolderBarrier:
    """A shared folder, through which background threads agree: they cannot use collectives."""

    def __init__(self, folder: Location, rank: int) -> None:
        self._folder, self._rank = folder, rank

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            with suppress(OSError):  # then the others run out of patience
                (self._folder / f"{_FAILED}{self._rank}").mark()
            raise

    def wait_for(self, is_done: Callable[[set[str]], bool], what: str) -> None:
        """Until `is_done`, given the names in the folder."""
        deadline, pause = time.monotonic() + peer_timeout(), 0.01
        while not is_done(names := self._folder.names()):
            if failed := [name.removeprefix(_FAILED) for name in names if name.startswith(_FAILED)]:
                raise CheckpointError(f"process {min(failed)} could not write to {self._folder}")
            if time.monotonic() > deadline:
                raise CheckpointError(
                    f"waited {peer_timeout():g} seconds for {what} in {self._folder}: a process "
                    "has died, or the processes do not share that folder"
                )
            time.sleep(pause := min(2 * pause, 1.0))
