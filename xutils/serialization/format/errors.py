"""What saving and loading raise."""

from collections.abc import Iterator
from contextlib import contextmanager


class CheckpointError(Exception):
    """Something could not be saved or loaded. The message says what, and why."""


class DamagedError(CheckpointError):
    """The file is not what was written, so an older one is the best there is."""


class MissingError(CheckpointError, FileNotFoundError):
    """There is no such file or checkpoint."""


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
