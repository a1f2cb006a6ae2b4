"""A history of metrics as JSON Lines. A crash loses at most the line being written."""

import json
import math
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xutils._util import append_line, atomic_write, flatten_names, numbered_lines


def read_history(path: Path) -> list[dict[str, Any]]:
    entries = []
    for number, line in numbered_lines(path) if path.exists() else []:
        entry = _parse(line)
        if entry is not None:
            entries.append(entry)
        # A power cut may leave zeros where the data should have been.
        elif line.startswith(("{", "\0")):
            warnings.warn(f"{path}, line {number}: skipped a half-written entry", stacklevel=3)
        else:
            raise ValueError(
                f"{path}, line {number}: expected one JSON object on each line, "
                f"got {line[:40]!r}; correct or remove that line"
            )
    return entries


def drop_entries_after(path: Path, step: int) -> None:
    lines = _lines(path)
    kept = [line for line in lines if (_parse(line) or {}).get("step", step) <= step]
    if kept != lines:
        _rewrite(path, kept)


class ResumeDetector:
    """Detects that a run resumed from an earlier step, because it records a name there again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._steps: dict[str, set[int]] = {}
        self._last: dict[str, int] = {}
        self._repeated: set[str] = set()  # names whose latest value replaced an earlier value
        self._behind: dict[str, int] = {}  # names not recorded since a resume, and the resumed step
        for entry in filter(None, map(_parse, _lines(path))):
            if isinstance(step := entry.pop("step", None), int):
                for name in entry:
                    self._steps.setdefault(name, set()).add(step)

    def replace_repeats(self, names: Collection[str], step: int) -> set[str]:
        """Move the values that `names` already have at `step` to the `.replaced.jsonl` file.

        A single repeat may be a baseline that every start records, so it replaces only one value.
        A second repeat in a row shows that the run has resumed, so the later values move too.
        Consecutive values that one run records at the same step are all kept.

        Returns:
            The names whose later values were moved.
        """
        repeated = {
            name
            for name in names
            if step in self._steps.get(name, ()) and self._last.get(name) != step
        }
        if any(name in self._repeated and self._last[name] < step for name in repeated):
            self._behind = dict.fromkeys(self._steps, step)
        resumed = {name for name in repeated if self._behind.get(name, math.inf) <= step}
        _set_aside(self._path, repeated - resumed, step, step)
        _set_aside(self._path, resumed, step, math.inf)
        for name in resumed:
            self._steps[name] = {old for old in self._steps[name] if old < step}
        for name in names:
            self._steps.setdefault(name, set()).add(step)
            self._last[name] = step
            self._behind.pop(name, None)
        self._repeated = (self._repeated - set(names)) | (repeated - resumed)
        return resumed


def _set_aside(path: Path, names: set[str], first_step: int, last_step: float) -> None:
    kept, replaced = [], []
    for line in _lines(path) if names else ():
        entry = _parse(line) or {}
        step = entry.get("step")
        if not (isinstance(step, int) and first_step <= step <= last_step and names & entry.keys()):
            kept.append(line)
            continue
        gone = {name: entry.pop(name) for name in list(entry) if name in names}
        replaced.append(json.dumps({"step": step, **gone}))
        if len(entry) > 1:
            kept.append(json.dumps(entry))
    if replaced:
        append_line(path.with_suffix(".replaced.jsonl"), "\n".join(replaced), durable=True)
        _rewrite(path, kept)


def _lines(path: Path) -> list[str]:
    return [line for _, line in numbered_lines(path)] if path.exists() else []


def _rewrite(path: Path, lines: list[str]) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def scalars_of(entry: Mapping[str, Any]) -> dict[str, float | str]:
    """Flatten an entry to the scalars and strings that a table or a plot can show."""
    flat = flatten_names({name: _series(value) for name, value in entry.items()})
    return {name: value for name, value in flat.items() if isinstance(value, (int, float, str))}


def _series(value: Any) -> Any:
    """Split a list of numbers by index. Leave a matrix whole: it would give thousands of curves."""
    is_row = isinstance(value, list) and all(isinstance(item, (int, float)) for item in value)
    return dict(enumerate(value)) if is_row else value


def _parse(line: str) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError:
        return None
    return entry if isinstance(entry, dict) else None
