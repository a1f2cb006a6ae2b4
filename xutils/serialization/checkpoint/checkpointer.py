"""A folder of numbered checkpoints."""

import math
import numbers
import operator
import reprlib
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Self

from xutils._comm import Communicator
from xutils._util import PathLike, warn_caller
from xutils.serialization.checkpoint.agreement import together
from xutils.serialization.checkpoint.background import Background
from xutils.serialization.checkpoint.claim import Claim
from xutils.serialization.checkpoint.folder import StepFolder
from xutils.serialization.checkpoint.resuming import resume
from xutils.serialization.checkpoint.retention import (
    Ranking,
    Retention,
    read_metrics,
    remembered,
    retention_for,
    unread,
)
from xutils.serialization.checkpoint.saving import Saving
from xutils.serialization.format import CheckpointError, DamagedError, MissingError
from xutils.serialization.location import Location, StorageOptions, locate
from xutils.serialization.tree import Draft, is_array, load_in_place

_LOOKS = 5  # at a folder that another job changes, for the processes to see the same


class Checkpointer:
    """Saves the parts of a run under step numbers, and restores them.

    Under several processes, all call `save` and `restore`, on one shared folder.

    Args:
        folder: Where the checkpoints are: a path or a URL.
        keep: How many of the last ones to keep; by default all.
        best: A metric whose best checkpoint is kept too. By default, the one that the folder was
            last saved with. If it had another, the best by that one stays as well.
        mode: Whether its "min" or its "max" is best.
        background: Whether `save` returns once it has a snapshot, and writes in a thread.
        local: Whether this process works as if it were the only one.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.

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
        storage_options: StorageOptions = None,
    ) -> None:
        if keep is not None and not (isinstance(keep, numbers.Integral) and keep >= 1):
            raise ValueError(f"keep must be at least 1, or None to keep all, got {keep!r}")
        if mode not in ((None,) if best is None else ("min", "max")):
            raise ValueError(
                "best names a metric and mode is 'min' or 'max': give both or neither, "
                f"got best={best!r} and mode={mode!r}"
            )
        self._folder = StepFolder(locate(folder, storage_options).absolute())
        self._claim = Claim(self._folder.location)
        self._keep, self._best, self._mode = keep, best, mode
        self._background = Background() if background else None
        self._local = local
        self._damaged: set[int] = set()
        self._last_saved: int | None = None
        self._held_step: int | None = None  # the step that this run saved or restored last
        self._retention = Retention()  # that of the save under way

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_held_step": None, **state})
        if not isinstance(self._folder, StepFolder):  # older pickles have a path there
            self._folder = StepFolder(locate(state["_folder"]))
            self._claim = Claim(self._folder.location)

    def save(
        self, step: int, parts: Mapping[str, Any], *, metrics: Mapping[str, Any] | None = None
    ) -> None:
        """Save a checkpoint, and then drop old ones.

        Args:
            step: Its number, from 0.
            parts: A dict of anything that `save` takes.
            metrics: Numbers by name, such as a `Report`. Only with them can it be the best.
                A step keeps its own if it is saved again without them, with the same content or by
                the run that last saved or restored it.
        """
        comm = Communicator("Checkpointer.save", alone=self._local)
        with together(comm):
            self.wait()
            step, scores = _step_number(step), _scalars(metrics or {})
            _check_parts(parts, Mapping)
            if metrics and self._best is not None and self._best not in scores:
                raise ValueError(f"metrics has no number {self._best!r}, only {sorted(scores)}")
            draft = Draft(self._folder.file(step), takes_shards=not self._local)
            draft.add("tree", dict(parts))
            # Where a thread does all the writing, what the folder refuses is its failure too.
            in_thread = self._background is not None and comm.size == 1 and not draft.sharded
            begin = partial(self._begin, draft, step, scores)
            if comm.rank == 0:
                if not in_thread:
                    begin()
                later = self._later_steps(step)
        comm.meet({"step": str(step), "background": str(self._background is not None)})
        saving = Saving(comm, draft, in_background=self._background is not None)
        write = partial(self._write, saving, step, is_main=comm.rank == 0)
        if self._background is None:
            write()
        else:
            self._background.start([begin, write] if in_thread else [write])
        if comm.rank == 0 and later:
            warn_caller(
                f"saved step {step}, but {self._folder} has the later steps {later}, which stay "
                "and count as the latest: delete them if they are from an abandoned run"
            )

    def restore(
        self, parts: MutableMapping[str, Any], step: int | Literal["latest", "best"] = "latest"
    ) -> int:
        """Load a checkpoint. If anything does not fit, nothing changes.

        Args:
            parts: Some or all of the saved parts. Objects, lists and dicts are loaded in place.
                Arrays, numbers and immutable trees, such as an optax state, are replaced in it.
                A live module's `state_dict()` or NNX state is loaded into that module.
            step: A number, "latest" or "best".

        Returns:
            The step that was loaded.
        """
        comm = Communicator("Checkpointer.restore", alone=self._local)
        with together(comm):
            _check_parts(parts, MutableMapping)
        failures: dict[int, CheckpointError] = {}
        steps = self._steps_of_all(comm, step)
        while True:
            with together(comm):
                chosen = self._chosen(step, steps, failures)
            try:
                self._restore(comm, parts, chosen)
                break
            except (DamagedError, MissingError) as error:
                # A job that is running may have deleted it, and then has saved another.
                steps = self._steps_of_all(comm, step)
                if chosen in steps:
                    self._damaged.add(chosen)
                    failures[chosen] = error
        if failures:
            causes = "; ".join(map(str, failures.values()))
            warn_caller(f"restored the older step {chosen}: {causes}")
        self._held_step = chosen
        if step != "best":  # which a run looks at on its way
            self._claim.release()
        return chosen

    def steps(self) -> list[int]:
        """List the checkpoints.

        Returns:
            Their steps, in ascending order.
        """
        self.wait()
        steps = self._folder.steps()
        if not steps:
            self._folder.tell_of_other_tools()
        return steps

    def best_step(self) -> int | None:
        """Find the best checkpoint, without loading any.

        Returns:
            Its step, or None if none has a value for the metric `best`.
        """
        steps, before = self.steps(), None
        ranking = self._ranking()
        while steps != before:  # a job that is running may delete one, and save a better
            metrics, errors = read_metrics(self._folder, steps)
            before, steps = steps, self.steps() if errors else steps
        for step, error in errors.items():
            if not isinstance(error, DamagedError):
                raise error
            warn_caller(f"step {step} may have been the best: {error}")
        return ranking.best_of(metrics)

    def metrics(self, step: int | Literal["latest", "best"] = "latest") -> dict[str, float]:
        """Read the metrics that a checkpoint was saved with, without loading it.

        Args:
            step: A number, "latest" or "best".

        Returns:
            Those that are single numbers, by name.
        """
        while True:
            chosen = self._chosen(step, self.steps(), {})
            try:
                return self._folder.metrics(chosen)
            except MissingError:
                if chosen in self.steps():  # else a job that is running has deleted it
                    raise

    def wait(self) -> None:
        """Wait for a background write, and raise `CheckpointError` if it failed."""
        if self._background is not None:
            self._background.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()

    # Writing

    def _begin(self, draft: Draft, step: int, scores: dict[str, float]) -> None:
        took_over = self._claim.take_or_check()
        with suppress(DamagedError, MissingError):
            # Another run's metrics describe other weights.
            if not scores and (step == self._held_step or draft.repeats_the_file()):
                scores = self._folder.metrics(step)
        self._retention = retention_for(self._folder, step, self._given_ranking())
        draft.add("metrics", scores)
        draft.add("retention", self._retention.as_record())
        with suppress(OSError, CheckpointError):  # `_tidy` tries again, and warns
            self._make_room(step, took_over)
        self._folder.expect_leftovers(step)

    def _make_room(self, step: int, took_over: bool) -> None:
        """Do the tidying that a killed job left undone, or the disk may be too full to save."""
        if not took_over:
            self._folder.sweep(up_to=step)
            return
        self._folder.sweep_all()
        if self._held_step is not None and self._held_step <= step:  # it is known to be intact
            self._prune(self._held_step)

    def _later_steps(self, step: int) -> list[int]:
        moved_on = self._last_saved is not None and step >= self._last_saved
        self._last_saved = step
        return [] if moved_on else [s for s in self._folder.steps(step) if s not in self._damaged]

    def _write(self, saving: Saving, step: int, is_main: bool) -> None:
        try:
            saving.write(tidy=lambda: self._tidy(step, saving.subfolder))
        except CheckpointError as error:
            if is_main and isinstance(error.__cause__, FileNotFoundError):
                self._claim.explain_loss(error)
            raise

    def _tidy(self, step: int, subfolder: Location | None) -> None:
        """Delete what is no longer needed, up to the step that has just become durable."""
        self._damaged.discard(step)
        self._held_step = step
        self._claim.check()
        try:
            self._folder.remove_subfolders(step, but=subfolder)
            self._prune(step)
            self._folder.sweep(up_to=step)
        except (OSError, CheckpointError) as error:
            warn_caller(
                f"step {step} is saved, but an old checkpoint could not be deleted: {error}"
            )

    def _prune(self, newest: int) -> None:
        if self._keep is None:
            return
        steps = [step for step in self._folder.steps() if step <= newest]
        intact = [step for step in steps if step not in self._damaged]
        kept: set[int | None] = {*intact[-self._keep :], *self._retention.pinned.values()}
        if ranking := self._retention.ranking:
            metrics, errors = read_metrics(self._folder, intact)
            kept |= {ranking.best_of(metrics), *unread(errors)}
        for step in steps:
            if step not in kept:
                self._folder.delete(step)

    # Reading

    def _given_ranking(self) -> Ranking | None:
        return None if self._best is None else Ranking(self._best, str(self._mode))

    def _ranking(self) -> Ranking:
        if ranking := self._given_ranking() or remembered(self._folder)[0].ranking:
            return ranking
        raise ValueError(
            f"no step in {self._folder} records what is best: give the Checkpointer best= and mode="
        )

    def _steps_of_all(self, comm: Communicator, wanted: object) -> list[int]:
        for _ in range(_LOOKS):
            with together(comm):
                steps = self.steps()
            if comm.size == 1 or all(other == steps for other in comm.gather(steps)):
                break
        comm.meet({"step": str(wanted), "what the folder has": str(steps)})
        return steps

    def _chosen(self, wanted: Any, steps: list[int], failures: dict[int, CheckpointError]) -> int:
        """The step that `wanted` stands for. Only the latest makes way for an older one."""
        if not steps:
            raise MissingError(f"there is no checkpoint in {self._folder}")
        if wanted == "latest":
            if untried := [step for step in steps if step not in failures]:
                return untried[-1]
            heading = f"no checkpoint in {self._folder} is intact"
            raise DamagedError("\n  ".join([heading, *map(str, failures.values())]))
        if failures:
            raise next(iter(failures.values()))
        if wanted == "best":
            if (best := self.best_step()) is not None:
                return best
            metric = self._ranking().metric
            raise MissingError(f"no checkpoint in {self._folder} has a value for {metric!r}")
        if (step := _step_number(wanted)) not in steps:
            raise MissingError(f"there is no step {step} in {self._folder}, only {steps}")
        return step

    def _restore(self, comm: Communicator, parts: MutableMapping[str, Any], step: int) -> None:
        comm.meet({"step": str(step)})
        refilled: set[int] = set()
        for name, new in resume(comm, self._folder.file(step), dict(parts)).items():
            old = parts[name]
            # Two parts that start as one dict, as weights and their average may, must part ways.
            if id(old) not in refilled and load_in_place(old, new):
                refilled.add(id(old))
            else:
                parts[name] = new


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
