"""The research helpers for logs, folders and timers. The log folder is a global setting."""

import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from xutils import distributed, training
from xutils._util import PathLike, append_line, empty_folder, local_path, reason_to_keep, require

_log_folder: Path | None = None


def pull_metric(history: Iterable[Mapping[str, Any]], name: str) -> list[Any]:
    """Read one curve from a history.

    Args:
        history: Dicts of values.
        name: The key to read.

    Returns:
        Its values, from the entries that have it.
    """
    return [entry[name] for entry in history if name in entry]


def colorize(text: str, color: str | int) -> str:
    """Colour text for a terminal.

    Args:
        text: The text.
        color: An ANSI code.

    Returns:
        The text between that code and the reset code.
    """
    return f"\033[{color}m{text}\033[0m"


def bold(text: str) -> str:
    """Make text bold on a terminal.

    Args:
        text: The text.

    Returns:
        The text between ANSI codes.
    """
    return colorize(text, "1")


class Timer:
    """A stopwatch that runs from its creation. `s` is short for `restart`, `t` for `elapsed`.

    Unlike in the original helper, the clock is monotonic.
    """

    __init__ = training.Timer.__init__
    s = restart = training.Timer.restart
    t = elapsed = training.Timer.elapsed


def time_text(t: float) -> str:
    """Format a duration.

    Args:
        t: The seconds.

    Returns:
        Text such as "12.3s", "2.0m" or "1.5h".
    """
    return training.format_duration(t)


def set_log_path(path: PathLike | None) -> None:
    """Choose where `log` writes.

    Args:
        path: A folder, or None for nowhere.
    """
    global _log_folder
    _log_folder = None if path is None else local_path(path)


def log(obj: object, filename: str = "log.txt") -> None:
    """Print in every process, and append to a file in the main process.

    Args:
        obj: What to print.
        filename: The file in the log folder.
    """
    print(obj)
    if _log_folder is not None and distributed.is_main():
        append_line(_log_folder / filename, str(obj))


def ensure_path(path: PathLike, remove: bool = True) -> None:
    """Create a folder.

    The working folder, the home folder, their ancestors and a link's target are never emptied,
    and a message says why. Without a terminal, a folder that needs the user's consent is kept.

    Args:
        path: The folder.
        remove: Whether to empty an existing folder, if it is named `_*` or the user agrees.
    """
    folder = local_path(path)
    if remove and folder.is_dir() and distributed.is_main():
        if reason := reason_to_keep(folder):
            print(f"Keeping {folder}: {reason}.")
        elif folder.name.startswith("_") or _user_agrees(f"{folder} exists. Empty it? (y/[n]) "):
            empty_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)


def set_save_path(save_path: PathLike, remove: bool = True) -> tuple[Callable[..., None], Any]:
    """Call `ensure_path` and `set_log_path`, and open a TensorBoard writer.

    This needs the `tensorboard` extra.

    Args:
        save_path: The run's folder.
        remove: As in `ensure_path`.

    Returns:
        `log`, and a TensorBoard writer.
    """
    require("tensorboardX", extra="tensorboard")  # before anything is removed
    ensure_path(save_path, remove)
    set_log_path(save_path)
    return log, training.RunFolder(save_path, tensorboard=True).writer


def _user_agrees(question: str) -> bool:
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    try:
        return input(question).strip().lower() == "y"
    except EOFError:
        return False
