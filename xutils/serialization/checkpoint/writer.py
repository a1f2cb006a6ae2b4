"""The work around each save: claiming the folder, recording what to keep, and pruning."""

from contextlib import suppress

from xutils._util import warn_caller
from xutils.serialization.checkpoint.claim import Claim
from xutils.serialization.checkpoint.folder import StepFolder
from xutils.serialization.checkpoint.retention import Ranking, Retention, retention_for
from xutils.serialization.checkpoint.saving import PendingSave
from xutils.serialization.format import CheckpointError, DamagedError, MissingError
from xutils.serialization.location import Location
from xutils.serialization.tree import Draft


class StepWriter:
    """Adds steps to a run's folder, and deletes old ones. Only process 0 calls `prepare`."""

    def __init__(self, folder: StepFolder, keep: int | None, ranking: Ranking | None) -> None:
        self._folder, self._keep, self._ranking = folder, keep, ranking
        self.claim = Claim(folder.location)
        self.damaged: set[int] = set()
        self.current_step: int | None = None  # the step that this run saved or restored last
        self._last_saved: int | None = None
        self._retention = Retention()  # for the save in progress

    def prepare(self, draft: Draft, step: int, scores: dict[str, float]) -> None:
        """Claim the folder, add the metrics and the retention record to `draft`, and make room."""
        took_over = self.claim.take_or_check()
        with suppress(DamagedError, MissingError):
            # Keep the step's old metrics only if they describe these weights.
            if not scores and (step == self.current_step or draft.matches_existing_file()):
                scores = self._folder.metrics(step)
        self._retention = retention_for(self._folder, step, self._ranking)
        draft.add("metrics", scores)
        draft.add("retention", self._retention.as_record())
        with suppress(OSError, CheckpointError):  # `_clean_up` tries again, and warns
            self._make_room(step, took_over)
        self._folder.mark_unswept(step)

    def later_steps(self, step: int) -> list[int]:
        """List the intact steps above `step`, on a first save or after the run has gone back."""
        moved_on = self._last_saved is not None and step >= self._last_saved
        self._last_saved = step
        return [] if moved_on else [s for s in self._folder.steps(step) if s not in self.damaged]

    def write(self, saving: PendingSave, step: int, is_main: bool) -> None:
        try:
            saving.write(clean_up=lambda: self._clean_up(step, saving.subfolder))
        except CheckpointError as error:
            if is_main and isinstance(error.__cause__, FileNotFoundError):
                self.claim.explain_missing_file(error)
            raise

    def _make_room(self, step: int, took_over: bool) -> None:
        """Finish the cleanup that a killed job left undone, or the disk may be too full to save."""
        self._folder.sweep(up_to=None if took_over else step)
        # The current step is known to be intact, so older steps can go before the new one exists.
        if took_over and self.current_step is not None and self.current_step <= step:
            self._prune(self.current_step)

    def _clean_up(self, step: int, subfolder: Location | None) -> None:
        """Delete what is obsolete once `step` is durable. Later steps are left alone."""
        self.damaged.discard(step)
        self.current_step = step
        self.claim.check()
        try:
            self._folder.remove_subfolders(step, keep=subfolder)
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
        intact = [step for step in steps if step not in self.damaged]
        kept = {*intact[-self._keep :], *self._retention.protected_steps(self._folder, intact)}
        for step in steps:
            if step not in kept:
                self._folder.delete(step)
