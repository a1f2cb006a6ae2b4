"""The folder that holds what a run reports."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from xutils import distributed
from xutils._util import (
    PathLike,
    append_line,
    by_flat_name,
    empty_folder,
    is_array,
    local_path,
    reason_to_keep,
    require,
    tree_map,
)
from xutils.backend import to_numpy
from xutils.training._counter import whole_number
from xutils.training._history import drop_entries_after, read_history


class RunFolder:
    """A run's `log.txt`, its `history.jsonl` and, if asked for, its TensorBoard events.

    Every process may make the same calls: the main one alone prints and writes.

    Args:
        path: The folder. An existing one is continued.
        tensorboard: Whether to write TensorBoard's events too.
        clear: Whether to empty the folder first.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as path, RunFolder(path) as run:
    ...     run.record({"loss": 0.5}, step=100, prefix="valid")
    ...     run.history()
    [{'step': 100, 'valid/loss': 0.5}]
    """

    def __init__(self, path: PathLike, *, tensorboard: bool = False, clear: bool = False) -> None:
        self.path = local_path(path).absolute()
        self._history = self.path / "history.jsonl"
        self._tensorboard = tensorboard
        self._writer: Any = None
        if tensorboard:
            require("tensorboardX", extra="tensorboard")
        if clear and (reason := reason_to_keep(self.path)):
            raise ValueError(f"will not clear {self.path}: {reason}. Give the run its own folder")
        if distributed.is_main():
            self.path.mkdir(parents=True, exist_ok=True)
            if clear:
                empty_folder(self.path)
        # Not from getLogger, whose loggers are global and would mix two runs' lines.
        self.logger = logging.Logger(self.path.name, logging.INFO)
        """A logger whose lines go to `log`, for `LogProgress`."""
        self.logger.addHandler(_Forwarder(self.log))

    def log(self, message: object) -> None:
        """Print, and add to the text log.

        Args:
            message: What to print.
        """
        if distributed.is_main():
            text = str(message)
            append_line(self.path / "log.txt", text)
            try:
                print(text, flush=True)
            except UnicodeEncodeError:  # a console with a narrow code page must not end the run
                print(text.encode("ascii", "backslashreplace").decode(), flush=True)

    def record(self, values: Mapping[str, Any], step: int, *, prefix: str = "") -> None:
        """Add an entry to the history and TensorBoard.

        Args:
            values: A `Report`, or any dict of numbers, arrays and text. Nested names are joined
                with a slash.
            step: The step that they belong to.
            prefix: What goes before each name, and a slash.
        """
        step = whole_number(step, "step")
        if not distributed.is_main():
            return
        entry = dict(_flattened(values, prefix.rstrip("/")))
        if entry.pop("step", step) != step:
            raise ValueError("the history keeps the name 'step' for itself: rename that value")
        tags = by_flat_name({n: _series(v) for n, v in entry.items()}) if self._tensorboard else {}
        append_line(self._history, json.dumps({"step": step, **entry}), durable=True)
        for tag, value in tags.items():
            self._plot(tag, value, step)

    def history(self) -> list[dict[str, Any]]:
        """Read the history.

        Returns:
            Every entry so far, those of earlier runs in this folder included.
        """
        return read_history(self._history)

    def rewind(self, step: int) -> None:
        """Forget the entries that a resumed run will record again.

        Args:
            step: The last step to keep.
        """
        step = whole_number(step, "step")
        if distributed.is_main():
            drop_entries_after(self._history, step)
        if self._tensorboard:
            # TensorBoard takes a run's first such marker for its start, and purges at the next.
            for _ in range(2):
                self.close()
                self._writer = _open_writer(self.path, purge_step=step + 1)

    @property
    def writer(self) -> Any:
        """The tensorboardX `SummaryWriter`, for images, audio and the like."""
        if not self._tensorboard:
            raise ValueError("this run has no TensorBoard writer: pass tensorboard=True")
        if self._writer is None:
            self._writer = _open_writer(self.path)
        return self._writer

    def close(self) -> None:
        """Finish writing TensorBoard's events. The log and the history are never behind."""
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _plot(self, tag: str, value: Any, step: int) -> None:
        if isinstance(value, str):
            self.writer.add_text(tag, value, step)
        elif isinstance(value, (int, float)):
            # add_scalar would turn "a b" into "a_b", and so join two curves.
            summary = require("tensorboardX.summary", extra="tensorboard").scalar("", value)
            summary.value[0].tag = tag
            self._events().add_summary(summary, step)

    def _events(self) -> Any:
        if self.writer.file_writer is None:  # the user closed it
            self._writer = _open_writer(self.path)
        return self.writer.file_writer


class _Forwarder(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(self.format(record))


def _series(value: Any) -> Any:
    """A curve for each class; a confusion matrix would make thousands."""
    is_row = isinstance(value, list) and all(isinstance(item, (int, float)) for item in value)
    return dict(enumerate(value)) if is_row else value


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(values, Mapping):
        raise TypeError(f"expected a dict of names and values, got {type(values).__name__}")
    for name, value in by_flat_name({prefix: values} if prefix else values).items():
        yield name, _plain(name, value)


def _plain(name: str, value: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if is_array(leaf):
            return np.asarray(to_numpy(leaf)).tolist()
        if not isinstance(leaf, (int, float, str)):
            raise TypeError(f"{name!r} must be a number, array or text, got {type(leaf).__name__}")
        return leaf

    return tree_map(convert, value)


def _open_writer(folder: Path, purge_step: int | None = None) -> Any:
    """A TensorBoard writer on the subfolder `tensorboard`; a mute one off the main process."""
    return require("tensorboardX", extra="tensorboard").SummaryWriter(
        str(folder / "tensorboard"),
        purge_step=purge_step,
        write_to_disk=distributed.is_main(),
        # Its flush() leaves queued events behind, and by default they wait for two minutes.
        flush_secs=1,
        # Two writers opened within a second would share a file, and the first one's events go.
        filename_suffix=f".{time.time_ns()}",
    )
