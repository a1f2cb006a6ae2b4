"""What saving and loading raise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CheckpointError(Exception):
    """Something could not be saved or loaded. The message says what, and why."""


class DamagedError(CheckpointError):
    """The file is not what was written, so an older one is the best there is."""


class MissingError(CheckpointError, FileNotFoundError):
    """There is no such file or checkpoint."""


def last_numbered(names: Iterable[str], count: int) -> str:
    """For a message: those with the highest numbers, where 10 comes after 9."""
    return ", ".join(sorted(names, key=lambda name: (len(name), name))[-count:])


@contextmanager
def failing_to(verb: str, what: object) -> Iterator[None]:
    """A context in which the system's errors become ours."""
    try:
        yield
    except CheckpointError:
        raise
    except OSError as error:
        is_missing = verb == "load" and isinstance(error, FileNotFoundError)
        kind = MissingError if is_missing else CheckpointError
        raise kind(f"cannot {verb} {what}: {error.strerror or error}") from error
