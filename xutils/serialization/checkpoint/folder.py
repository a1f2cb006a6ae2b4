"""The layout of a run's folder. Another job may change it at any time."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from xutils._util import warn_caller
from xutils.serialization.format import CheckpointError, failing_to, last_numbered, reading
from xutils.serialization.location import Location
from xutils.serialization.tree import decode

Parsed = TypeVar("Parsed")

# A step has a folder, with room for other processes' files. It counts once this file is there.
MAIN_FILE = "state.safetensors"
SUBFOLDER_PREFIX = "processes-"
_STEP_FOLDER = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})")
_SUBFOLDER = re.compile(SUBFOLDER_PREFIX + "[0-9a-f]{12}")

_MARKS_OF_OTHER_TOOLS = {
    "Orbax": {"_CHECKPOINT_METADATA", "_METADATA", "commit_success.txt"},
    "Hugging Face's Trainer": {"trainer_state.json"},
    "torch.distributed.checkpoint": {".metadata"},
}
_NUMBERED = r"(.*[-_=.]|.*(epoch|step|iter|ckpt|checkpoint))?\d+"  # but not resnet18
_NUMBERED_FILE = re.compile(rf"checkpoint_\d+|{_NUMBERED}\.(ckpt|pth?|msgpack)|last\.ckpt")


class StepFolder:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._swept: set[int] = set()

    def __str__(self) -> str:
        return str(self.location)

    def file(self, step: int) -> Location:
        return self.location / f"step-{step:08d}" / MAIN_FILE

    def steps(self, above: int = -1) -> list[int]:
        """Those that are complete."""
        with failing_to("list", self.location):
            started, before = self.started(), None
            # While we look, another job may save a step and delete the one that we have listed.
            while started != before:
                asked = [step for step in started if step > above]
                complete = [step for step in asked if self.file(step).is_file()]
                before, started = started, started if complete == asked else self.started()
            return complete

    def metrics(self, step: int) -> dict[str, float]:
        with reading(self.file(step), header_only=True) as reader, reader.parsing():
            return {name: float(value) for name, value in decode(reader, "metrics").items()}

    def retention(self, step: int, parse: Callable[[Any], Parsed]) -> Parsed | None:
        """What the step says is to be kept. Steps of earlier releases say nothing."""
        with reading(self.file(step), header_only=True) as reader, reader.parsing():
            return parse(decode(reader, "retention")) if "retention" in reader.fields else None

    def delete(self, step: int) -> None:
        folder = self.file(step).parent
        if not folder.is_link():
            self.file(step).remove_file()  # first, so that half a checkpoint never counts
            folder.remove_folder()

    def remove_subfolders(self, step: int, but: Location | None = None) -> None:
        folder = self.file(step).parent
        for name in filter(_SUBFOLDER.fullmatch, folder.names()):
            if folder / name != but:
                (folder / name).remove_folder()

    def expect_leftovers(self, step: int) -> None:
        self._swept.discard(step)

    def sweep(self, up_to: int) -> None:
        """Delete what failed and killed saves left. Each look at a bucket is a request."""
        for step in self.started():
            if step <= up_to and step not in self._swept:
                self._sweep(step)

    def sweep_all(self) -> None:
        """After another job, which may have been killed at any step."""
        for step in self.started():
            self._sweep(step)

    def tell_of_other_tools(self) -> None:
        """Where there is no step of ours: a run with another tool's must not start again."""
        cure = (
            "which a Checkpointer does not read: start from one with load_weights, and give the "
            "Checkpointer a folder of its own"
        )
        with failing_to("list", self.location):
            names = sorted(self.location.names())
            numbered = [
                n for n in names if re.fullmatch(_NUMBERED, n) and not _STEP_FOLDER.fullmatch(n)
            ]
            contents = {name: (self.location / name).names() for name in numbered}
        for tool, marks in _MARKS_OF_OTHER_TOOLS.items():
            if found := [name for name in numbered if contents[name] & marks]:
                raise CheckpointError(
                    f"{self} has the steps {last_numbered(found, 3)} of {tool}, {cure}"
                )
        # These may as well be the weights that the run starts from.
        if found := list(filter(_NUMBERED_FILE.fullmatch, names)):
            warn_caller(
                f"{self} has no step, but the torch or Flax files {last_numbered(found, 3)}, {cure}"
            )

    def started(self) -> list[int]:
        """The steps that have a folder, complete or not."""
        with failing_to("list", self.location):
            matches = map(_STEP_FOLDER.fullmatch, self.location.names())
        return sorted(int(match[1]) for match in matches if match)

    def _sweep(self, step: int) -> None:
        folder = self.file(step).parent
        folder.remove_unfinished()
        if not self.file(step).is_file():
            self.remove_subfolders(step)
            folder.remove_if_empty()
        elif any(map(_SUBFOLDER.fullmatch, folder.names())):
            with suppress(CheckpointError):  # then any of them may be the step's own
                self.remove_subfolders(step, but=self._subfolder_of(step))
        self._swept.add(step)

    def _subfolder_of(self, step: int) -> Location | None:
        with reading(self.file(step), header_only=True) as reader, reader.parsing():
            if "processes" not in reader.fields:
                return None
            return self.file(step).parent / str(decode(reader, "processes")["folder"])
