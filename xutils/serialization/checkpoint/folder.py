"""The layout of a run's folder. Another job may change it at any time."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from xutils._util import warn_caller
from xutils.serialization.format import CheckpointError, last_numbered, open_reader, wrap_os_errors
from xutils.serialization.location import Location
from xutils.serialization.tree import decode

Parsed = TypeVar("Parsed")

# Each step has a folder, which also holds other processes' files. This file marks it complete.
MAIN_FILE = "state.safetensors"
SUBFOLDER_PREFIX = "processes-"
_STEP_FOLDER = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,})")
_SUBFOLDER = re.compile(SUBFOLDER_PREFIX + "[0-9a-f]{12}")

_MARKERS_OF_OTHER_TOOLS = {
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
        """List the complete steps that are greater than `above`."""
        with wrap_os_errors("list", self.location):
            started, before = self.started(), None
            # Another job may save a step and delete a listed one meanwhile, so list until stable.
            while started != before:
                asked = [step for step in started if step > above]
                complete = [step for step in asked if self.file(step).is_file()]
                before, started = started, started if complete == asked else self.started()
            return complete

    def metrics(self, step: int) -> dict[str, float]:
        with open_reader(self.file(step), header_only=True) as reader, reader.parsing():
            return {name: float(value) for name, value in decode(reader, "metrics").items()}

    def retention(self, step: int, parse: Callable[[Any], Parsed]) -> Parsed | None:
        """Parse the step's retention record. Steps saved by earlier releases have none."""
        with open_reader(self.file(step), header_only=True) as reader, reader.parsing():
            return parse(decode(reader, "retention")) if "retention" in reader.fields else None

    def delete(self, step: int) -> None:
        folder = self.file(step).parent
        if not folder.is_link():
            self.file(step).remove_file()  # first, so that a half-deleted step is incomplete
            folder.remove_folder()

    def remove_subfolders(self, step: int, keep: Location | None = None) -> None:
        folder = self.file(step).parent
        for name in filter(_SUBFOLDER.fullmatch, folder.names()):
            if folder / name != keep:
                (folder / name).remove_folder()

    def mark_unswept(self, step: int) -> None:
        self._swept.discard(step)

    def sweep(self, up_to: int | None) -> None:
        """Delete what failed and killed saves left in the steps up to `up_to`.

        Each step is swept once, to save requests to a bucket. With None, all steps are swept
        again, as is needed after another job has used the folder.
        """
        for step in self.started():
            if up_to is None or (step <= up_to and step not in self._swept):
                self._sweep(step)

    def check_for_other_tools(self) -> None:
        """Raise or warn if the folder has another tool's checkpoints.

        Without this check, a run that changes to a Checkpointer would silently start from scratch.
        """
        cure = (
            "which a Checkpointer does not read: start from one with load_weights, and give the "
            "Checkpointer a folder of its own"
        )
        with wrap_os_errors("list", self.location):
            names = sorted(self.location.names())
            numbered = [
                n for n in names if re.fullmatch(_NUMBERED, n) and not _STEP_FOLDER.fullmatch(n)
            ]
            contents = {name: (self.location / name).names() for name in numbered}
        for tool, markers in _MARKERS_OF_OTHER_TOOLS.items():
            if found := [name for name in numbered if contents[name] & markers]:
                raise CheckpointError(
                    f"{self} has the steps {last_numbered(found, 3)} of {tool}, {cure}"
                )
        # Only warn: these files may be the pretrained weights that the run starts from.
        if found := list(filter(_NUMBERED_FILE.fullmatch, names)):
            warn_caller(
                f"{self} has no step, but the torch or Flax files {last_numbered(found, 3)}, {cure}"
            )

    def started(self) -> list[int]:
        """List the steps that have a folder, complete or not."""
        with wrap_os_errors("list", self.location):
            matches = map(_STEP_FOLDER.fullmatch, self.location.names())
        return sorted(int(match[1]) for match in matches if match)

    def _sweep(self, step: int) -> None:
        folder = self.file(step).parent
        folder.remove_unfinished()
        if not self.file(step).is_file():
            self.remove_subfolders(step)
            folder.remove_if_empty()
        elif any(map(_SUBFOLDER.fullmatch, folder.names())):
            with suppress(CheckpointError):  # if the header is unreadable, keep every subfolder
                self.remove_subfolders(step, keep=self._subfolder_of(step))
        self._swept.add(step)

    def _subfolder_of(self, step: int) -> Location | None:
        with open_reader(self.file(step), header_only=True) as reader, reader.parsing():
            if "processes" not in reader.fields:
                return None
            return self.file(step).parent / str(decode(reader, "processes")["folder"])
