"""The exceptions that saving and loading raise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CheckpointError(Exception):
    """Something could not be saved or loaded. The message says what, and why."""


class DamagedError(CheckpointError):
    """The file is corrupt, so a Checkpointer may fall back to an older step."""


class MissingError(CheckpointError, FileNotFoundError):
    """There is no such file or checkpoint."""


def last_numbered(names: Iterable[str], count: int) -> str:
    """Join the `count` names with the highest numbers, for a message. 10 sorts after 9."""
    return ", ".join(sorted(names, key=lambda name: (len(name), name))[-count:])


@contextmanager
def wrap_os_errors(verb: str, what: object) -> Iterator[None]:
    """Re-raise an `OSError` as a `CheckpointError` that reads "cannot <verb> <what>: ..."."""
    try:
        yield
    except CheckpointError:
        raise
    except OSError as error:
        is_missing = verb == "load" and isinstance(error, FileNotFoundError)
        kind = MissingError if is_missing else CheckpointError
        raise kind(f"cannot {verb} {what}: {error.strerror or error}") from error
