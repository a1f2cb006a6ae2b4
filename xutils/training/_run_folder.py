"""A folder for a training run's log and history of metrics."""

import inspect
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from xutils import distributed
from xutils._util import (
    PathLike,
    append_line,
    empty_folder,
    flatten_names,
    is_array,
    local_path,
    reason_to_keep,
    require,
    tree_map,
    warn_caller,
)
from xutils.backend import to_numpy
from xutils.training._counter import check_integer
from xutils.training._csv_copy import CsvCopy
from xutils.training._history import ResumeDetector, drop_entries_after, read_history, scalars_of


class RunFolder:
    """A run's `log.txt`, its `history.jsonl` and, if asked for, a CSV and TensorBoard's events.

    Every process may make the same calls. Only the main process prints, writes and calls
    `on_record`.

    Args:
        path: The folder. If it exists, its log and history are continued.
        tensorboard: Whether to write TensorBoard's events too.
        csv: Whether to keep a copy of the history in `history.csv`.
        on_record: A function such as `wandb.log`. It gets each entry's numbers and text, as
            `on_record(values, step=step)`. An exception in it becomes a warning.
        clear: Whether to delete everything in the folder first, including checkpoints. This raises
            an error for a link, the working folder, the home folder, and any folder above those
            two.

    Notes:
        `history.jsonl` has one JSON object per line, with `step` and then the flat names. Arrays
        are lists, and non-finite numbers are `NaN` and `Infinity`, as Python's `json` writes them.
        An entry is on the disk when `record` returns. A half-written line is skipped with a
        warning, and the next entry starts a new line. The file stays readable if an editor saves it
        with a byte-order mark, as UTF-16, with CRLF or with blank lines.

        The CSV, TensorBoard and `on_record` get only numbers and text. A 1-d array of numbers
        becomes one name per entry, such as `recall/0` and `recall/1`. `on_record` is called once
        the entry is on the disk, and an entry is not sent again if the call fails.

        `history.csv` is in UTF-8. It has a row for each entry, including those of earlier runs, and
        a cell is empty where an entry lacks that name. Text is quoted, and gets a leading
        apostrophe if a spreadsheet would run it as a formula. The CSV is a copy that is never read,
        so save your edits under another name. It is rewritten on opening, at `rewind`, for a new
        column, and when another program has changed either file. While it cannot be written there
        is a warning, and it catches up afterwards.

        TensorBoard's tags are the names, unchanged. Events are written in the background, so a
        killed job may lose the last second of them.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as path, RunFolder(path) as run:
    ...     run.record({"loss": 0.5}, step=100, prefix="valid")
    ...     run.history()
    [{'step': 100, 'valid/loss': 0.5}]
    """

    def __init__(
        self,
        path: PathLike,
        *,
        tensorboard: bool = False,
        csv: bool = False,
        on_record: Callable[..., object] | None = None,
        clear: bool = False,
    ) -> None:
        self.path = local_path(path).absolute()
        self._history = self.path / "history.jsonl"
        self._tensorboard, self._on_record = tensorboard, on_record
        self._writer: Any = None
        self._resumes: ResumeDetector | None = None
        self._purge: tuple[int, set[str]] | None = None  # last purge's step, names repeated since
        if tensorboard:
            require("tensorboardX", extra="tensorboard")
        if not isinstance(csv, bool):
            raise TypeError(f"csv must be True or False (the file is history.csv), got {csv!r}")
        if on_record is not None:
            _check_on_record(on_record)
        if clear and (reason := reason_to_keep(self.path)):
            raise ValueError(f"will not clear {self.path}: {reason}. Give the run its own folder")
        if distributed.is_main():
            self.path.mkdir(parents=True, exist_ok=True)
            if clear:
                empty_folder(self.path)
        self._csv = CsvCopy(self._history) if csv and distributed.is_main() else None
        # Avoid getLogger: its loggers are global, so two runs would mix their lines.
        self.logger = logging.Logger(self.path.name, logging.INFO)
        """A logger whose lines go to `log`, for `LogProgress`."""
        self.logger.addHandler(_CallbackHandler(self.log))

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
        """Add an entry to the history, and then to the CSV, TensorBoard and `on_record`.

        If the history already has one of these names at this step, as after a resume, the old value
        moves to `history.replaced.jsonl`. If that happens at two steps in a row, the old values of
        all later steps move too, and TensorBoard drops its events from that step on. Other names
        stay in the history, so a script can add test results to a finished run. Values that one run
        records at the same step in a row are all kept.

        Args:
            values: A `Report`, or any dict of numbers, arrays and text. Nested names are joined
                with a slash, and two values with the same joined name raise an error.
            step: The training step of the values.
            prefix: Text to put before each name, joined with a slash.
        """
        step = check_integer(step, "step")
        if not distributed.is_main():
            return
        entry = dict(_flattened(values, prefix.rstrip("/")))
        if entry.pop("step", step) != step:
            raise ValueError("the history keeps the name 'step' for itself: rename that value")
        needs_cells = self._tensorboard or self._csv or self._on_record is not None
        cells = scalars_of(entry) if needs_cells else {}
        self._resumes = self._resumes or ResumeDetector(self._history)
        if (repeated := self._resumes.replace_repeats(entry, step)) and self._tensorboard:
            self._purge_once(repeated, step)
        with self._csv.appending({"step": step, **cells}) if self._csv else nullcontext():
            append_line(self._history, json.dumps({"step": step, **entry}), durable=True)
        if self._tensorboard:
            for tag, value in cells.items():
                self._plot(tag, value, step)
        if self._on_record is not None:
            try:
                self._on_record(cells, step=step)
            except Exception as error:  # an outage of a logging service must not end the run
                warn_caller(f"on_record failed at step {step}, which the history has: {error!r}")

    def history(self) -> list[dict[str, Any]]:
        """Read the history.

        Returns:
            Every entry so far, including the entries of earlier runs in this folder.
        """
        return read_history(self._history)

    def rewind(self, step: int) -> None:
        """Delete all entries after a step, even those that a resumed run will not record again.

        Args:
            step: The last step to keep.
        """
        step = check_integer(step, "step")
        if distributed.is_main():
            drop_entries_after(self._history, step)
        self._resumes = None
        if self._csv:
            self._csv.rewrite()
        if self._tensorboard:
            self._purge_events(step + 1)

    @property
    def writer(self) -> Any:
        """The tensorboardX `SummaryWriter`, for images, audio and the like."""
        if not self._tensorboard:
            raise ValueError("this run has no TensorBoard writer: pass tensorboard=True")
        if self._writer is None:
            self._writer = _open_writer(self.path)
        return self._writer

    def close(self) -> None:
        """Finish writing TensorBoard's events. The other files are always up to date."""
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _purge_once(self, repeated: set[str], step: int) -> None:
        """Purge TensorBoard's events once per resume, since one purge covers every tag."""
        if self._purge is None or step < self._purge[0] or repeated & self._purge[1]:
            self._purge_events(step)
        assert self._purge is not None
        self._purge[1].update(repeated)

    def _purge_events(self, first_step: int) -> None:
        # TensorBoard treats the first purge marker as the run's start, and purges at the second.
        for _ in range(2):
            self.close()
            self._writer = _open_writer(self.path, purge_step=first_step)
        self._purge = first_step, set()

    def _plot(self, tag: str, value: float | str, step: int) -> None:
        if isinstance(value, str):
            self.writer.add_text(tag, value, step)
        else:
            # add_scalar would turn "a b" into "a_b", and so join two curves.
            summary = require("tensorboardX.summary", extra="tensorboard").scalar("", value)
            summary.value[0].tag = tag
            self._events().add_summary(summary, step)

    def _events(self) -> Any:
        if self.writer.file_writer is None:  # the user closed it
            self._writer = _open_writer(self.path)
        return self.writer.file_writer


class _CallbackHandler(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(self.format(record))


def _check_on_record(function: Any) -> None:
    """Validate the callback's signature early, since a failure in `record` is only a warning."""
    try:
        with suppress(ValueError):  # some builtins have no signature
            # Before wandb.init, wandb.log wraps an unbound method, so do not unwrap it.
            inspect.signature(function, follow_wrapped=False).bind({}, step=0)
    except TypeError as error:
        raise TypeError(
            f"on_record must be one function that takes (values, step=step), as wandb.log does: "
            f"{error}"
        ) from None


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(values, Mapping):
        raise TypeError(f"expected a dict of names and values, got {type(values).__name__}")
    for name, value in flatten_names({prefix: values} if prefix else values).items():
        yield name, _to_json_value(name, value)


def _to_json_value(name: str, value: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if is_array(leaf):
            return np.asarray(to_numpy(leaf)).tolist()
        if not isinstance(leaf, (int, float, str)):
            raise TypeError(f"{name!r} must be a number, array or text, got {type(leaf).__name__}")
        return leaf

    return tree_map(convert, value)


def _open_writer(folder: Path, purge_step: int | None = None) -> Any:
    """Open a TensorBoard writer in the subfolder `tensorboard`. Only the main process writes."""
    return require("tensorboardX", extra="tensorboard").SummaryWriter(
        str(folder / "tensorboard"),
        purge_step=purge_step,
        write_to_disk=distributed.is_main(),
        # flush() does not write queued events, and by default they wait for two minutes.
        flush_secs=1,
        # Without a suffix, a writer would overwrite the file of another from the same second.
        filename_suffix=f".{time.time_ns()}",
    )
