"""A history of metrics as JSON Lines, which only ever loses the line being written."""

import json
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xutils._util import append_line, atomic_write, by_flat_name, numbered_lines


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


class Repeats:
    """Notices that a run has gone back, by a name that it records again at a step."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._steps: dict[str, set[int]] = {}
        self._last: dict[str, int] = {}
        for entry in filter(None, map(_parse, _lines(path))):
            if isinstance(step := entry.pop("step", None), int):
                for name in entry:
                    self._steps.setdefault(name, set()).add(step)

    def make_way(self, names: Collection[str], step: int) -> set[str]:
        """Set aside the values from `step` on of those `names` that repeat, and return those.

        Other names stay, as when a script adds test results to a finished run. So do several
        values that one run records at a step in a row.
        """
        repeated = {
            name
            for name in names
            if step in self._steps.get(name, ()) and self._last.get(name) != step
        }
        if repeated:
            _set_aside(self._path, repeated, step)
        for name in repeated:
            self._steps[name] = {each for each in self._steps[name] if each < step}
        for name in names:
            self._steps.setdefault(name, set()).add(step)
            self._last[name] = step
        return repeated


def _set_aside(path: Path, names: set[str], first_step: int) -> None:
    kept, replaced = [], []
    for line in _lines(path):
        entry = _parse(line) or {}
        step = entry.get("step")
        if not (isinstance(step, int) and step >= first_step and names & entry.keys()):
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


def cells_of(entry: Mapping[str, Any]) -> dict[str, float | str]:
    """An entry's single numbers and texts, which are what a table or a plot takes."""
    flat = by_flat_name({name: _series(value) for name, value in entry.items()})
    return {name: value for name, value in flat.items() if isinstance(value, (int, float, str))}


def _series(value: Any) -> Any:
    """A curve for each class; a confusion matrix would make thousands."""
    is_row = isinstance(value, list) and all(isinstance(item, (int, float)) for item in value)
    return dict(enumerate(value)) if is_row else value


def _parse(line: str) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError:
        return None
    return entry if isinstance(entry, dict) else None
