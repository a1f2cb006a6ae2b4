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
from xutils._util import PathLike, check_mode, warn_caller, with_plain_names
from xutils.serialization.checkpoint.background import Background
from xutils.serialization.checkpoint.coordination import fail_together
from xutils.serialization.checkpoint.folder import StepFolder
from xutils.serialization.checkpoint.resuming import resume
from xutils.serialization.checkpoint.retention import Ranking, read_metrics, recorded_retention
from xutils.serialization.checkpoint.saving import PendingSave
from xutils.serialization.checkpoint.writer import StepWriter
from xutils.serialization.format import CheckpointError, DamagedError, MissingError
from xutils.serialization.location import StorageOptions, locate
from xutils.serialization.tree import Draft, is_array, load_in_place

_MAX_LISTINGS = 5  # attempts for all processes to list the same steps while another job saves


class Checkpointer:
    """Saves the parts of a run under step numbers, and restores them.

    With several processes, all of them call `save` and `restore`, on one shared folder.

    Args:
        folder: Where the checkpoints are: a path or a URL.
        keep: How many of the latest checkpoints to keep. By default, all are kept.
        best: The name of a metric. The checkpoint with its best value is kept too. The default is
            the metric that the folder was last saved with. If you change the metric, the best
            checkpoint by the former metric also stays.
        mode: "min" or "max": whether a lower or a higher value of `best` is better. It is an
            error if `save` gets a `Report` whose metric says the opposite.
        background: Whether `save` returns after taking a snapshot, and writes in a thread.
        local: Whether to ignore the other processes, and save and restore on this one alone.
        storage_options: What fsspec needs for a URL, such as an endpoint and keys.

    Notes:
        A checkpoint is written under a temporary name, synced and renamed. Old checkpoints are
        deleted only after that. The next job deletes what a killed job left behind before it
        writes. Saving also works on mounts that refuse `chmod` or lack `fsync`.

        NaN is never the best value, and a tie goes to the earlier step. `best="acc"` also finds the
        `acc/value` of a `Bootstrap` and the `acc/mean` of an `Interval`. Each step records `best`
        and `mode`, but not `keep`. Steps from early releases record no ranking, and may have been
        kept for any of their metrics. Among those steps, the highest and the lowest in each metric
        stay until you delete them. Passing `best` and `mode` settles the ranking for that metric.

        Only one background write runs at a time, and every method first waits for it. A failed
        write raises `CheckpointError` at the next call. If no call follows, the error is printed
        when Python exits, and the exit status is 1.

        If two jobs save into one folder, the job whose first save comes later takes the folder
        over. The other job gets a `CheckpointError` with the new owner's host and process id, and
        deletes no more checkpoints. A write that it had started either fails or completes. To take
        the folder back, that job restores the latest or a numbered step, and saves again. All
        Checkpointers of one process count as one job, but a new Checkpointer takes the folder over
        without checking, so keep one for the whole run. If the saving job deletes the latest or
        best step just as another job is about to read it, the reader looks again.

        At a URL, each file is written to `TMPDIR` and uploaded under a hidden, unique name. Once
        its size is verified, the store copies or renames it to its real name. A step is therefore
        either complete or absent, and a failed save of an existing step leaves the former version
        intact. The next save removes the hidden file of a killed job. Every call clears fsspec's
        cached listings, so it sees at once what another machine has saved or deleted.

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
        self._best, self._mode, self._local = best, mode, local
        self._writer = StepWriter(self._folder, keep, self._given_ranking())
        self._background = Background() if background else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not isinstance(self._folder, StepFolder):  # the oldest pickles store a path
            self._folder = StepFolder(locate(state["_folder"]))
        if "_writer" not in state:  # older pickles store the writer's fields directly
            self._writer = StepWriter(self._folder, state["_keep"], self._given_ranking())
            self._writer.damaged = state["_damaged"]

    def save(
        self, step: int, parts: Mapping[str, Any], *, metrics: Mapping[str, Any] | None = None
    ) -> None:
        """Save a checkpoint, and then drop old ones.

        Saving a step again replaces it. Saving below a later step in the folder gives a warning,
        because the later steps stay and still count as the latest.

        Args:
            step: The step number, from 0.
            parts: A dict of anything that `save` takes.
            metrics: Numbers by name, such as a `Report`. Only a step with metrics can be the best.
                If a step is saved again without metrics, it keeps its old ones, provided that its
                content is unchanged or that it is the step this run last saved or restored.
        """
        comm = Communicator("Checkpointer.save", alone=self._local)
        with fail_together(comm):
            self.wait()
            step, scores = _step_number(step), _scalars(metrics or {})
            _check_parts(parts, Mapping)
            if metrics and self._best is not None:
                _check_best(self._best, self._mode, metrics, scores)
            draft = Draft(self._folder.file(step), takes_shards=not self._local)
            draft.add("tree", dict(parts))
            # If the thread does all the writing, it also prepares the folder and reports errors.
            in_thread = self._background is not None and comm.size == 1 and not draft.sharded
            prepare = partial(self._writer.prepare, draft, step, scores)
            if comm.rank == 0:
                if not in_thread:
                    prepare()
                later = self._writer.later_steps(step)
        comm.meet({"step": str(step), "background": str(self._background is not None)})
        saving = PendingSave(comm, draft, in_background=self._background is not None)
        write = partial(self._writer.write, saving, step, is_main=comm.rank == 0)
        if self._background is None:
            write()
        else:
            self._background.start([prepare, write] if in_thread else [write])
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
                Arrays, numbers and immutable trees (an optax state) are replaced in `parts`.
                A live module's `state_dict()` or NNX state is loaded into that module.
            step: A number, "latest" or "best".

        Returns:
            The step that was loaded.

        Notes:
            A missing checkpoint, or one in a newer format, raises `CheckpointError`. If the latest
            checkpoint is damaged, the newest intact one is loaded with a warning.

            Pass live objects rather than their states. The `state_dict()` of a live torch
            optimizer, scheduler or `GradScaler` raises an error, and so do detached or other views
            of a live torch module's tensors. The `nnx.state` of a live NNX module or optimizer and
            the `state_dict()` of a live torch module are loaded into their owner, unless another
            part already loads it. If another saved part fits the same module, as an EMA does, such
            a state raises an error: pass the module, or `copy_state(model)`.

            An empty dict receives a saved part as it is. An Equinox module keeps its own functions,
            such as its activations, because they are not stored.
        """
        comm = Communicator("Checkpointer.restore", alone=self._local)
        with fail_together(comm):
            _check_parts(parts, MutableMapping)
        failures: dict[int, CheckpointError] = {}
        steps = self._agreed_steps(comm, step)
        while True:
            with fail_together(comm):
                chosen = self._resolve_step(step, steps, failures)
            try:
                self._restore(comm, parts, chosen)
                break
            except (DamagedError, MissingError) as error:
                # A running job may have pruned this step after saving a newer one.
                steps = self._agreed_steps(comm, step)
                if chosen in steps:
                    self._writer.damaged.add(chosen)
                    failures[chosen] = error
        if failures:
            causes = "; ".join(map(str, failures.values()))
            warn_caller(f"restored the older step {chosen}: {causes}")
        self._writer.current_step = chosen
        if step != "best":  # a run may load its best step without resuming from it
            self._writer.claim.release()
        return chosen

    def steps(self) -> list[int]:
        """List the checkpoints.

        If the folder has only steps of Orbax, Hugging Face's Trainer or
        `torch.distributed.checkpoint`, this raises a `CheckpointError` that names the tool. If it
        has only numbered files such as `epoch10.pt`, this warns.

        Returns:
            Their steps, in ascending order.
        """
        self.wait()
        steps = self._folder.steps()
        if not steps:
            self._folder.check_for_other_tools()
        return steps

    def best_step(self) -> int | None:
        """Find the best checkpoint, without loading any.

        Returns:
            Its step, or None if none has a value for the metric `best`.
        """
        steps, before = self.steps(), None
        ranking = self._ranking()
        while steps != before:  # a running job may delete a step and save a better one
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
            The metrics that are scalars, by name.
        """
        while True:
            chosen = self._resolve_step(step, self.steps(), {})
            try:
                return with_plain_names(self._folder.metrics(chosen))
            except MissingError:
                if chosen in self.steps():  # otherwise a running job has just deleted the step
                    raise

    def wait(self) -> None:
        """Wait for a background write, and raise `CheckpointError` if it failed."""
        if self._background is not None:
            self._background.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()

    def _given_ranking(self) -> Ranking | None:
        return None if self._best is None else Ranking(self._best, str(self._mode))

    def _ranking(self) -> Ranking:
        if ranking := self._given_ranking() or recorded_retention(self._folder)[0].ranking:
            return ranking
        raise ValueError(
            f"no step in {self._folder} records a best metric: pass best= and mode= to Checkpointer"
        )

    def _agreed_steps(self, comm: Communicator, wanted: object) -> list[int]:
        for _ in range(_MAX_LISTINGS):
            with fail_together(comm):
                steps = self.steps()
            if comm.size == 1 or all(other == steps for other in comm.gather(steps)):
                break
        comm.meet({"step": str(wanted), "what the folder has": str(steps)})
        return steps

    def _resolve_step(
        self, wanted: Any, steps: list[int], failures: Mapping[int, Exception]
    ) -> int:
        """Resolve `wanted` to a step. Only "latest" falls back to an older step after a failure."""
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
            # Two parts that start as one dict, such as weights and their EMA, must be separated.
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


def _check_best(best: str, mode: object, metrics: Any, scores: Mapping[str, float]) -> None:
    if best not in with_plain_names(scores):
        raise ValueError(f"metrics has no number {best!r}, only {sorted(scores)}")
    if hasattr(metrics, "higher_is_better"):  # a Report
        is_higher = metrics.higher_is_better(best)
        check_mode(best, is_higher, mode, "the Checkpointer", 'give it mode="{}"')


def _scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Pick the scalars among `metrics`. Per-class results cannot rank checkpoints."""
    return {
        name: float(value.item() if is_array(value) else value)
        for name, value in metrics.items()
        if isinstance(value, numbers.Real) or (is_array(value) and math.prod(value.shape) == 1)
    }
