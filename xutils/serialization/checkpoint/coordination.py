"""Coordinating the processes that save or restore one checkpoint, so that they fail together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from xutils._comm import Communicator, peer_timeout
from xutils.serialization.format import CheckpointError, DamagedError, MissingError
from xutils.serialization.location import Location

_ERROR_TYPES = (MissingError, CheckpointError, DamagedError)  # in order of precedence
_FAILED = "failed-"


@contextmanager
def fail_together(comm: Communicator) -> Iterator[None]:
    """End the block with a barrier. If it raises on any process, raise on all of them.

    Either every process raises `DamagedError` or none does, so they agree on whether to fall back
    to an older checkpoint.
    """
    own: Exception | None = None
    try:
        yield
    except Exception as error:
        if comm.size == 1:
            raise
        own = error
    kind = _ERROR_TYPES.index(type(own) if type(own) in _ERROR_TYPES else CheckpointError)
    reports = comm.gather(own and [kind, comm.rank, str(own)])
    if failures := [report for report in reports if report]:
        worst, rank, message = min(failures)
        if own is not None and kind == worst:
            raise own
        raise _ERROR_TYPES[worst](f"on process {rank}: {message}")


class FolderBarrier:
    """A barrier made of marker files, for background threads, which cannot use collectives."""

    def __init__(self, folder: Location, rank: int) -> None:
        self._folder, self._rank = folder, rank

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            with suppress(OSError):  # without the marker, the other processes time out
                (self._folder / f"{_FAILED}{self._rank}").write_marker()
            raise

    def wait_for(self, is_done: Callable[[set[str]], bool], what: str) -> None:
        """Poll until `is_done` accepts the names in the folder."""
        deadline, pause = time.monotonic() + peer_timeout(), 0.01
        while not is_done(names := self._folder.names()):
            if failed := [name.removeprefix(_FAILED) for name in names if name.startswith(_FAILED)]:
                raise CheckpointError(f"process {min(failed)} could not write to {self._folder}")
            if time.monotonic() > deadline:
                raise CheckpointError(
                    f"waited {peer_timeout():g} seconds for {what} in {self._folder}: a process "
                    "has died or stalled, so check the other processes' logs"
                )
            time.sleep(pause := min(2 * pause, 1.0))
