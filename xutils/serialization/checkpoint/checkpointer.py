"""A folder of numbered checkpoints."""

import dataclasses
import math
import numbers
import operator
import re
import reprlib
import shutil
import warnings
from collections import deque
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from xutils._comm import Communicator
from xutils._util import PathLike, remove_unfinished
from xutils.serialization.checkpoint.agreement import together
from xutils.serialization.checkpoint.background import Background
from xutils.serialization.checkpoint.resuming import resume
from xutils.serialization.checkpoint.saving import Saving, remove_subfolders
from xutils.serialization.format import CheckpointError, DamagedError, MissingError, reading
from xutils.serialization.tree import Draft, decode, is_array, refill

# A step has a folder, with room for other processes' files. It counts once this file is there.
_MAIN_FILE = "state.safetensors"
_STEP_FOLDER = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})")


class Checkpointer:
    """Saves the parts of a run under step numbers, and restores them.

    Under several processes, all call `save` and `restore`, on one shared folder.

    Args:
        folder: Where the checkpoints are.
        keep: How many of the last ones to keep; by default all.
        best: A metric whose best checkpoint is kept too.
        mode: Whether its "min" or its "max" is best.
        background: Whether `save` returns once it has a snapshot, and writes in a thread.
        local: Whether this process works as if it were the only one.

    >>> import numpy as np, tempfile
    >>> run = {"weights": np.zeros(2), "history": []}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     checkpoints = Checkpointer(folder, keep=1, best="loss", mode="min")
    ...     for step, loss in enumerate([0.5, 0.2, 0.4, 0.3]):
    ...         run["history"].append(loss)
    ...         checkpoints.save(step, run, metrics={"loss": loss})
    ...     checkpoints.steps(), checkpoints.restore(run, step="best"), run["history"]
    ([1, 3], 1, [0.5, 0.2])
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        keep: int | None = None,
        best: str | None = None,
        mode: Literal["min", "max"] | None = None,
        background: bool = False,
        local: bool = False,
    ) -> None:
        if keep is not None and not (isinstance(keep, numbers.Integral) and keep >= 1):
            raise ValueError(f"keep must be at least 1, or None to keep all, got {keep!r}")
        if mode not in ((None,) if best is None else ("min", "max")):
            raise ValueError(
                "best names a metric and mode is 'min' or 'max': give both or neither, "
                f"got best={best!r} and mode={mode!r}"
            )
        self._folder = Path(folder).absolute()
        self._keep, self._best, self._mode = keep, best, mode
        self._background = Background() if background else None
        self._local = local
        self._damaged: set[int] = set()
        self._last_saved: int | None = None

    def save(
        self, step: int, parts: Mapping[str, Any], *, metrics: Mapping[str, Any] | None = None
    ) -> None:
        """Save a checkpoint, and then drop old ones.

        Args:
            step: Its number, from 0.
            parts: A dict of anything that `save` takes.
            metrics: Numbers by name, such as a `Report`. Only with them can it be the best.
        """
        comm = Communicator("Checkpointer.save", alone=self._local)
        with together(comm):
            self.wait()
            step, scores = _step_number(step), _scalars(metrics or {})
            _check_parts(parts, Mapping)
            if metrics and self._best is not None and self._best not in scores:
                raise ValueError(f"metrics has no number {self._best!r}, only {sorted(scores)}")
            draft = Draft(self._file(step), takes_shards=not self._local)
            draft.add("tree", dict(parts))
            draft.add("metrics", scores)
        comm.meet({"step": str(step), "background": str(self._background is not None)})
        saving = Saving(comm, draft, in_background=self._background is not None)
        write = partial(saving.write, tidy=lambda: self._tidy(step, saving.subfolder))
        if self._background is None:
            write()
        else:
            self._background.start(write)
        if comm.rank == 0:
            self._warn_of_later_steps(step)

    def restore(
        self, parts: MutableMapping[str, Any], step: int | Literal["latest", "best"] = "latest"
    ) -> int:
        """Load a checkpoint. If anything does not fit, nothing changes.

        Args:
            parts: Some or all of the saved parts. Objects, lists and dicts are loaded in place.
                Arrays, numbers and immutable trees, such as an optax state, are replaced in it.
            step: A number, "latest" or "best".

        Returns:
            The step that was loaded.
        """
        comm = Communicator("Checkpointer.restore", alone=self._local)
        with together(comm):
            _check_parts(parts, MutableMapping)
            steps = self.steps()
            if not steps:
                raise MissingError(f"there is no checkpoint in {self._folder}")
            if step != "latest":
                chosen = self._best_to_restore(steps) if step == "best" else _step_number(step)
                if chosen not in steps:
                    raise MissingError(f"there is no step {chosen} in {self._folder}, only {steps}")
                steps = [chosen]
        comm.meet({"step": str(step), "what the folder has": str(steps)})
        if step == "latest":
            return self._restore_latest(comm, parts, steps)
        self._restore(comm, parts, steps[0])
        return steps[0]

    def steps(self) -> list[int]:
        """List the checkpoints.

        Returns:
            Their steps, in ascending order.
        """
        self.wait()
        return self._complete_steps()

    def wait(self) -> None:
        """Wait for a background write, and raise `CheckpointError` if it failed."""
        if self._background is not None:
            self._background.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()

    # The folder

    def _file(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}" / _MAIN_FILE

    def _started_steps(self) -> list[int]:
        names = [path.name for path in self._folder.iterdir()] if self._folder.is_dir() else []
        return sorted(int(match[1]) for name in names if (match := _STEP_FOLDER.fullmatch(name)))

    def _complete_steps(self) -> list[int]:
        return [step for step in self._started_steps() if self._file(step).is_file()]

    # Writing

    def _tidy(self, step: int, subfolder: Path | None) -> None:
        self._damaged.discard(step)
        try:
            remove_subfolders(self._file(step).parent, keep=subfolder)
            self._prune(step)
        except OSError as error:
            message = f"step {step} is saved, but an old checkpoint could not be deleted: {error}"
            warnings.warn(message, stacklevel=5)

    def _prune(self, newest: int) -> None:
        """Delete what is no longer needed, up to the step that has just become durable."""
        for step in self._expired(newest):
            folder = self._file(step).parent
            if not folder.is_symlink():
                self._file(step).unlink()  # first, so that half a checkpoint never counts
                shutil.rmtree(folder)
        for step in self._started_steps():
            if step <= newest:
                remove_unfinished(self._file(step).parent)
                if not self._file(step).exists():
                    remove_subfolders(self._file(step).parent)
                with suppress(OSError):  # it holds a checkpoint, or something of the user's
                    self._file(step).parent.rmdir()

    def _expired(self, newest: int) -> list[int]:
        if self._keep is None:
            return []
        steps = [step for step in self._complete_steps() if step <= newest]
        scores, errors = self._scores(steps)
        kept = {*[step for step in steps if step not in self._damaged][-self._keep :]}
        # One that cannot be read just now may be the best.
        kept |= {step for step, error in errors.items() if not isinstance(error, DamagedError)}
        best = self._best_of({s: score for s, score in scores.items() if s not in self._damaged})
        return [step for step in steps if step not in kept and step != best]

    def _warn_of_later_steps(self, step: int) -> None:
        moved_on = self._last_saved is not None and step >= self._last_saved
        self._last_saved = step
        later = [] if moved_on else [s for s in self._complete_steps() if s > step]
        if later := [s for s in later if s not in self._damaged]:
            warnings.warn(
                f"saved step {step}, but {self._folder} has the later steps {later}, which stay "
                "and count as the latest: delete them if they are from an abandoned run",
                stacklevel=3,
            )

    # Reading

    def _restore_latest(
        self, comm: Communicator, parts: MutableMapping[str, Any], steps: list[int]
    ) -> int:
        causes: list[str] = []
        for step in reversed(steps):
            try:
                self._restore(comm, parts, step)
            except DamagedError as error:
                causes.append(str(error))
                continue
            if causes:
                warnings.warn(f"restored the older step {step}: {'; '.join(causes)}", stacklevel=3)
            return step
        raise DamagedError("\n  ".join([f"no checkpoint in {self._folder} is intact", *causes]))

    def _restore(self, comm: Communicator, parts: MutableMapping[str, Any], step: int) -> None:
        try:
            restored = resume(comm, self._file(step), dict(parts))
        except DamagedError:
            self._damaged.add(step)
            raise
        refilled: set[int] = set()
        for name, new in restored.items():
            old = parts[name]
            # Two parts that start as one dict, as weights and their average may, must part ways.
            if id(old) not in refilled and _load_in_place(old, new):
                refilled.add(id(old))
            else:
                parts[name] = new

    def _best_to_restore(self, steps: list[int]) -> int:
        if self._best is None:
            raise ValueError("to restore the best, give the Checkpointer best= and mode=")
        scores, errors = self._scores(steps)
        for step, error in errors.items():
            warnings.warn(f"step {step} may have been the best: {error}", stacklevel=3)
        best = self._best_of(scores)
        if best is None:
            raise MissingError(f"no checkpoint in {self._folder} has a value for {self._best!r}")
        return best

    def _scores(self, steps: list[int]) -> tuple[dict[int, float], dict[int, CheckpointError]]:
        """The value of the metric `best` where there is one, and why a step could not be read."""
        scores, errors = {}, {}
        for step in steps if self._best is not None else []:
            try:
                with reading(self._file(step)) as reader, reader.parsing():
                    scores[step] = float(decode(reader, "metrics").get(self._best, math.nan))
            except CheckpointError as error:
                errors[step] = error
        return {step: score for step, score in scores.items() if not math.isnan(score)}, errors

    def _best_of(self, scores: dict[int, float]) -> int | None:
        """On a tie, the earliest."""
        sign = 1 if self._mode == "min" else -1
        return min(scores, key=lambda step: (sign * scores[step], step), default=None)


def _step_number(step: Any) -> int:
    with suppress(TypeError):
        if (number := operator.index(step)) >= 0:
            return number
    raise ValueError(f"step must be an integer from 0 up, got {step!r}")


def _check_parts(parts: Any, kind: type) -> None:
    if not isinstance(parts, kind) or not parts:
        raise ValueError(
            f'parts must be a dict with names, as in {{"model": model}}, got {reprlib.repr(parts)}'
        )


def _scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The single numbers among `metrics`. Per-class results cannot rank checkpoints."""
    return {
        name: float(value.item() if is_array(value) else value)
        for name, value in metrics.items()
        if isinstance(value, numbers.Real) or (is_array(value) and math.prod(value.shape) == 1)
    }


def _load_in_place(old: Any, new: Any) -> bool:
    """Give a mutable container the content of `new`, and say whether `old` is one."""
    if new is old or type(new) is not type(old):
        return False
    if isinstance(old, (dict, list, deque, set)):
        refill(old, new)
    elif dataclasses.is_dataclass(old) and not old.__dataclass_params__.frozen:  # type: ignore[union-attr]
        refill(old, {field.name: getattr(new, field.name) for field in dataclasses.fields(old)})
    else:
        return False
    return True
